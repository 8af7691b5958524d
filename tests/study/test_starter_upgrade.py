"""A study keeps its own copy of the starter when a release ships another."""

from pathlib import Path
from unittest import mock

import pytest

from benchmarks.support.band_study import add_band
from benchmarks.support.enrolment import fetch_rows
from gbmcore.segmentation import STARTER_PATH, load_model
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.scheduler import catch_up
from tests.pages import run_page

pytestmark = pytest.mark.slow

EARLIER_STARTER = Path(__file__).parents[1] / "fixtures" / "model-format-4.onnx"
RESULTS_QUERY = "SELECT image_id, mask_id, median_nm FROM current_measurements WHERE round = 0 ORDER BY ALL"


def test_an_open_round_keeps_its_starter_until_a_coordinator_opens_one_with_the_new(tmp_path):
    study = create_study(tmp_path / "study")
    add_band(study, "A", 0)
    with mock.patch("gbmcore.study.review.models.STARTER_PATH", EARLIER_STARTER):
        catch_up(study)
    [expected] = fetch_rows(study, RESULTS_QUERY)

    add_band(study, "B", 1)
    catch_up(study)
    first, second = fetch_rows(study, RESULTS_QUERY)
    assert first == expected
    assert second[2] == pytest.approx(300, abs=20)

    page = run_page("models", study)
    for label in ("Add the starter", "Open a round with it"):
        next(button for button in page.button if button.label == label).click().run()
    assert fetch_rows(study, "SELECT model_file FROM rounds JOIN models USING (model_id) ORDER BY round") == [
        (f"{load_model(path).digest}.onnx",) for path in (EARLIER_STARTER, STARTER_PATH)
    ]
    assert fetch_rows(study, RESULTS_QUERY) == [first, second]
