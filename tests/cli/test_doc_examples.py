"""The Python examples of the manual run as written."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.support.image_files import write_specimen
from gbmcore import read_mask, read_micrograph
from gbmcore.imaging import encode_mask_geojson

EXAMPLES = [
    pytest.param(source, id=path.name)
    for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    for source in re.findall(
        r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )
]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Simulated versions of the files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    write_specimen(directory / "micrographs" / "a.tif")
    image = write_specimen(directory / "loop.tif", directory / "loop.png")
    mask = read_mask(directory / "loop.png", read_micrograph(image).pixels.shape)
    (directory / "loop.geojson").write_text(encode_mask_geojson(mask))
    patients = pd.DataFrame({"gbm_class": ["thin", "normal", "thick"] * 10, "external": False})
    for name in ("min_nm", "max_nm", "median_nm", "mean_nm", "sd_nm"):
        patients[name] = np.tile([200, 330, 500], 10) + np.arange(30)
    patients.to_csv(directory / "patients.csv")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("source", EXAMPLES)
def test_the_example_runs_and_prints_its_result(source, example_directory, monkeypatch, capsys):
    monkeypatch.chdir(example_directory)
    exec(source, {})
    assert bool(capsys.readouterr().out) == ("print(" in source)
