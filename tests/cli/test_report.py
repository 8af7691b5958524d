"""`gbm report`, and scale bars on the command line."""

import json
import re

import cv2
import pytest
from pypdf import PdfReader
from typer.testing import CliRunner

from benchmarks.support.captions import draw_scale_bar
from benchmarks.support.image_files import write_specimen
from gbmcore import measure_files, write_report
from gbmcore.cli import app
from tests.errors import raises_code


def run_gbm(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def biopsy(tmp_path):
    """Two views of one membrane at 15 nm/px, one with only a scale bar, and a copy of the other."""
    pixels = cv2.imread(write_specimen(tmp_path / "biopsy/G1.tif"), cv2.IMREAD_GRAYSCALE)
    cv2.imwrite(tmp_path / "biopsy/A copy.png", pixels)
    cv2.imwrite(tmp_path / "biopsy/G2.png", draw_scale_bar(pixels[8:-8], "3 µm", 200, background="strip"))
    return tmp_path / "biopsy"


@pytest.mark.slow
def test_a_bar_is_reported_by_inspect_and_used_only_on_request(biopsy):
    inspected, plain, from_bar = (
        json.loads(run_gbm(command, biopsy / "G2.png", "--json", *options).stdout)
        for command, *options in (["inspect"], ["measure"], ["measure", "--scale-from-bar"])
    )
    assert (inspected["nm_per_px"], inspected["scale_bar_nm_per_px"]) == (None, pytest.approx(15))
    assert plain["reason_code"] == "scale_missing"
    assert (from_bar["status"], from_bar["nm_per_px"]) == ("ok", pytest.approx(15))


@pytest.mark.slow
def test_report_pools_each_image_once_and_lists_what_it_left_out(biopsy, tmp_path):
    (biopsy / "broken.tif").write_bytes(b"not an image")
    subject = "--sex", "M", "--age-years", 40, "--preparation", "resin"
    run = run_gbm("report", biopsy, "--out", tmp_path / "new/r.pdf", "--scale-from-bar", *subject)
    assert run.exit_code == 1
    pages = [" ".join(page.extract_text().split()) for page in PdfReader(tmp_path / "new/r.pdf").pages]
    value_nm = int(re.search(r"(\d+) nm · ", pages[0])[1])
    (measured,) = measure_files(biopsy / "G1.tif")
    assert value_nm == pytest.approx(measured.direct_nm, rel=0.05)
    assert f"{value_nm} nm (direct mean" in run.stdout
    for expected in ("Provisional", "230–430 nm", "2 micrographs of 2 glomeruli"):
        assert expected in pages[0]
    assert "A copy.png It is a copy of G1.tif" in " ".join(pages)
    assert "broken.tif It is not an image" in " ".join(pages)


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("a.tif", {}, "invalid_report_path"),
        ("r.pdf", {"age_years": float("nan")}, "invalid_age"),
        ("r.pdf", {"sex": "x"}, "invalid_sex"),
        ("r.pdf", {"preparation": "frozen"}, "invalid_preparation"),
    ],
)
def test_invalid_options_write_nothing(tmp_path, name, options, code):
    (tmp_path / "a.tif").write_bytes(b"original")
    with raises_code(code):
        write_report(tmp_path, tmp_path / name, **options)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"original"]
