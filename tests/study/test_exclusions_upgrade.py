"""A study of format 1 gets back the exclusions that accepting or correcting a prediction dropped."""

import zipfile
from pathlib import Path

import duckdb
import pytest

from benchmarks.support.band_study import create_band_mask, get_best_measurement, sign_in_reader
from gbmcore.imaging import encode_mask_png
from gbmcore.store.files import FileStore
from gbmcore.study.annotation.masks import open_drawing
from gbmcore.study.backup import check
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.scheduler import catch_up

FIXTURE = Path(__file__).parents[1] / "fixtures" / "study-format-1.zip"
REFUSAL = "The model is too unsure of the membrane in this image. Draw or review the mask."
PATCH_LENGTH_NM = 2560


def open_upgraded_study(directory, *, refusal=None):
    """Image 1 is accepted, image 2 has a draft and an undecided rejection, and image 3 is corrected.

    Every prediction excludes patch 0 as format 1 stored that.
    """
    with zipfile.ZipFile(FIXTURE) as archive:
        archive.extractall(directory)
    low_confidence = create_band_mask()
    low_confidence[:, 256:] = False
    unsure_file = FileStore(directory / "files").put(encode_mask_png(low_confidence), ".png")
    with duckdb.connect(directory / "study.duckdb") as connection:
        connection.execute(
            "UPDATE masks SET unsure_file = ?, refusal = ? WHERE origin = 'predicted'", [unsure_file, refusal]
        )
        connection.execute(
            """
            UPDATE masks SET origin = 'corrected', independent = false WHERE origin = 'drawn';
            UPDATE drafts SET from_prediction = true;
            INSERT INTO verdicts (round, image_id, patch, reader, verdict, adjudication)
                VALUES (1, 2, 1, 'ann', 'reject', false);
            UPDATE reviews SET readers = 2, started_by = ['ann'] WHERE round = 1 AND image_id = 2;
            INSERT INTO assignments (image_id, reader, task)
                VALUES (2, 'ann', 'review'), (2, 'bob', 'review');
            DELETE FROM measurements;
            """
        )
    study = open_study(directory)
    catch_up(study)
    return study


@pytest.mark.slow
def test_accepted_corrected_and_drafted_masks_get_their_exclusions_back(tmp_path):
    study = open_upgraded_study(tmp_path)
    results = [get_best_measurement(study, image_id) for image_id in (1, 2, 3)]
    assert [result["median_nm"] for result in results] == pytest.approx([400, 300, 200], rel=0.01)
    # The frame takes about one band width off the end.
    assert [result["length_nm"] for result in results] == pytest.approx(
        [2 * PATCH_LENGTH_NM, PATCH_LENGTH_NM, 2 * PATCH_LENGTH_NM], abs=500
    )
    assert list(open_drawing(sign_in_reader(study, "bob"), 2).segmentation.exclusions[110, [100, 400]]) == [
        255,
        0,
    ]
    assert check(study) == []


@pytest.mark.slow
def test_accepted_and_corrected_masks_get_their_refusal_back(tmp_path):
    study = open_upgraded_study(tmp_path, refusal=REFUSAL)
    assert [get_best_measurement(study, image_id)["reason_code"] for image_id in (1, 2, 3)] == [
        "low_confidence"
    ] * 3
