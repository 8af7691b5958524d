"""The findings in the results and output files of `measure_files`."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from benchmarks.support.image_files import create_texture, write_calibrated_tiff
from gbmcore.batch.measure_file import MEASURE_FIELDS
from gbmcore.batch.runner import measure_files
from gbmcore.imaging import read_segmentation
from gbmcore.imaging.barrier import DepositSite
from gbmcore.imaging.mask_chunks import BARRIER_CHUNK
from gbmcore.imaging.masks import encode_segmentation_png
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.morphometry.overlay import SLIT_COLOR
from tests.errors import raises_code
from tests.walls import create_straight_wall

SLIT_COLS = range(25, 1000, 50)


def write_wall(directory, *, is_under_deposits=False):
    """Write a micrograph and its labelled mask, whose left 30% has deposits, and return their paths."""
    wall = replace(create_straight_wall(slit_cols=SLIT_COLS), relative_error=0.1)
    cols = slice(None if is_under_deposits else 300)
    wall.barrier.deposits[85:100, cols] = DepositSite.SUBEPITHELIAL
    wall.exclusions[85:115, cols] = ExclusionReason.PREDICTED_DEPOSIT
    (directory / "labels.png").write_bytes(encode_segmentation_png(wall))
    return write_calibrated_tiff(
        directory / "a.tif", create_texture(shape=wall.mask.shape), 10
    ), directory / "labels.png"


def get_fields(result):
    return {name: getattr(result, name) for name in (*MEASURE_FIELDS, "findings")}


def test_outputs_hold_the_findings_and_give_the_same_numbers_again(tmp_path):
    image, mask = write_wall(tmp_path)
    (result,) = measure_files(image, mask=mask, out=tmp_path / "out", csv=tmp_path / "table.csv")
    assert (result.status, result.slit_count, result.mesangial_deposits) == ("ok", 20, False)
    assert (result.median_low_nm, result.median_high_nm) == pytest.approx((300 / 1.1, 330), rel=0.01)
    assert pd.read_csv(tmp_path / "table.csv")["deposit_fraction"].item() == pytest.approx(0.3, abs=0.01)
    slits = pd.read_csv(tmp_path / "out" / "a.slits.csv").sort_values("col")
    assert slits.to_dict("list") == {"row": [84.5] * 20, "col": list(SLIT_COLS)}
    assert tuple(np.asarray(Image.open(result.outputs.overlay))[84, 525]) == SLIT_COLOR
    (remeasured,) = measure_files(image, mask=result.outputs.mask)
    (reused,) = measure_files(image, mask=mask, out=tmp_path / "out")
    assert reused.reused
    assert get_fields(remeasured) == get_fields(reused) == get_fields(result)


def test_every_field_is_in_the_reference():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in MEASURE_FIELDS if f"`{name}`" not in reference] == []


def test_status_describes_the_thickness_and_findings_are_reported_without_it(tmp_path):
    image, mask = write_wall(tmp_path, is_under_deposits=True)
    (result,) = measure_files(image, mask=mask)
    assert (result.status, result.reason_code) == ("not_measurable", "wall_under_deposits")
    assert (result.median_nm, result.median_low_nm, result.deposit_fraction) == (None, None, 1)


@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_slits_file_that_a_user_wrote_is_never_overwritten(tmp_path, has_earlier_run):
    image, mask = write_wall(tmp_path)
    if has_earlier_run:
        list(measure_files(image, mask=mask, out=tmp_path))
    (tmp_path / "a.slits.csv").write_text("row,col\n1,2\n")
    (result,) = measure_files(image, mask=mask, out=tmp_path)
    assert result.outputs.slits.name == "a~2.slits.csv"
    assert (tmp_path / "a.slits.csv").read_text() == "row,col\n1,2\n"


@pytest.mark.parametrize(
    "content",
    [
        b'{"relative_error": -1}\n',
        b'{"relative_error": "x"}\n',
        b'{"relative_error": null}\n' + bytes(150),
        b'{"relative_error": null}\n' + bytes(200) + np.array([np.nan, 1]).tobytes(),
    ],
    ids=["negative error", "text error", "truncated labels", "NaN slit"],
)
def test_damaged_barrier_chunk_is_refused(tmp_path, content):
    chunks = PngInfo()
    chunks.add(BARRIER_CHUNK, zlib.compress(content))
    Image.fromarray(np.eye(10, dtype=np.uint8) * 255).save(tmp_path / "mask.png", pnginfo=chunks)
    with raises_code("corrupt_file"):
        read_segmentation(tmp_path / "mask.png", (10, 10))
