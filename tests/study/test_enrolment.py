import json

import cv2
import pytest
import tifffile

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_measurement, write_image
from gbmcore.imaging import Box, PixelSize
from gbmcore.study.cohort import images, patients
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from tests.errors import raises_code


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    return create_study_with_images(directory, {"007": 1, "B": 0}, sex="F", site="Bologna", age_years=34)


def list_stored_files(study):
    return sorted(path for path in study.files.folder.rglob("*") if path.is_file())


def get_scale(study, image_id):
    return images.get_image_record(study, image_id)["nm_per_px"]


@pytest.mark.slow
def test_blank_does_not_overwrite_and_edit_is_audited_with_old_value(study):
    enrol_patients(study, Enrolment("007", sex="", site="BOLOGNA", age_years=35, gbm_class="Thin"))
    query = "SELECT sex, site, age_years, gbm_class FROM study_images"
    assert fetch_rows(study, query) == [("female", "Bologna", 35, "thin")]
    ((old, new),) = fetch_rows(study, "SELECT old_value, new_value FROM audit WHERE action = 'edit biopsy'")
    assert json.loads(old) == {"age_years": 34, "gbm_class": None}
    assert json.loads(new) == {"age_years": 35, "gbm_class": "thin"}


def test_update_clears_a_value(study):
    patients.update_patient(study, "007", age_years=None, site="")
    assert fetch_rows(study, "SELECT sex, site, age_years FROM study_images") == [("female", None, None)]


@pytest.mark.parametrize(
    ("patient_id", "code"),
    [*((text, "similar_patient_id") for text in ("7", "7.0", "b")), (" ", "missing_patient_id")],
)
def test_invalid_id_rolls_back_the_enrolment(study, patient_id, code):
    with raises_code(code):
        enrol_patients(study, Enrolment("C"), Enrolment(patient_id))
    assert patients.list_patients(study).patient_id.tolist() == ["007", "B"]


def test_biopsy_label_is_required_with_two_biopsies(study, tmp_path):
    enrol_patients(study, Enrolment("007", biopsy="2", age_years=40))
    path = write_image(tmp_path / "new.tif", 50)
    with raises_code("ambiguous_biopsy"):
        images.add_micrograph(study, path, "007")
    images.add_micrograph(study, path, "007", biopsy="2")
    assert fetch_rows(study, "SELECT age_years FROM study_images ORDER BY image_id") == [(34,), (40,)]
    with raises_code("biopsy_in_use"):
        patients.remove_biopsy(study, "007", "2")
    images.move_image(study, 2, "B")
    patients.remove_biopsy(study, "007", "2")
    assert patients.list_patients(study).images.tolist() == [1, 1]


def test_duplicate_image_is_detected_across_formats_and_patients(study, tmp_path):
    cv2.imwrite(tmp_path / "copy.png", tifffile.imread(write_image(tmp_path / "1.tif", 1, nm_per_px=10)))
    initial_files = list_stored_files(study)
    added = images.add_micrograph(study, tmp_path / "copy.png", "007", glomerulus=3)
    assert (added.image_id, added.is_new) == (1, False)
    with raises_code("duplicate_image", match="Image 1 of patient 007"):
        images.add_micrograph(study, tmp_path / "copy.png", "B")
    assert fetch_rows(study, "SELECT glomerulus, nm_per_px FROM images") == [("3", pytest.approx(10))]
    assert list_stored_files(study) == initial_files


def test_duplicate_with_conflicting_scale_requires_confirmation(study, tmp_path):
    copy = write_image(tmp_path / "copy.tif", 1, nm_per_px=20)
    assert not images.add_micrograph(study, copy, "007").has_scale
    images.confirm_scale(study, [1])
    images.add_micrograph(study, copy, "007")
    assert get_scale(study, 1) == pytest.approx(10)


def test_reimport_restores_missing_files(study, tmp_path):
    file = images.get_image_record(study, 1)["picture_file"]
    study.files.remove([file])
    images.add_micrograph(study, write_image(tmp_path / "1.tif", 1, nm_per_px=10), "007")
    assert study.files.find_fault(file) is None


@pytest.mark.parametrize(
    ("stated", "fallback", "expected"),
    [(None, None, None), (None, 5, 5), (8, 8.05, 8), (8, 5, 8), (5000, None, None), (None, 0.015, None)],
)
def test_only_an_undisputed_scale_is_used(study, tmp_path, stated, fallback, expected):
    path = write_image(tmp_path / "new.tif", 50, nm_per_px=stated)
    added = images.add_micrograph(study, path, "B", pixel_size=fallback and PixelSize(fallback))
    assert get_scale(study, added.image_id) == pytest.approx(expected)


def test_original_file_invalidates_a_typed_scale_once(study, tmp_path):
    added = images.add_micrograph(study, write_image(tmp_path / "copy.tif", 50), "B", pixel_size=PixelSize(5))
    original = write_image(tmp_path / "original.tif", 50, nm_per_px=8)
    assert not images.add_micrograph(study, original, "B").has_scale
    images.set_scale(study, [added.image_id], PixelSize(5), override=True)
    images.add_micrograph(study, original, "B")
    assert get_scale(study, added.image_id) == 5
    images.confirm_scale(study, [added.image_id])
    assert get_scale(study, added.image_id) == pytest.approx(8)


def test_implausible_scale_is_used_after_confirmation(study, tmp_path):
    added = images.add_micrograph(study, write_image(tmp_path / "new.tif", 50, nm_per_px=80), "B")
    assert "implausible" in images.get_image_record(study, added.image_id)["scale_doubt"]
    images.confirm_scale(study, [added.image_id])
    assert get_scale(study, added.image_id) == pytest.approx(80)


def test_conflicting_batch_scale_requires_override(study, tmp_path):
    images.add_micrograph(study, write_image(tmp_path / "new.tif", 50), "B")
    assert [row["image_id"] for row in images.list_scale_candidates(study, 1)] == [2]
    with raises_code("scale_conflict", match="Image 1"):
        images.set_scale(study, [1, 2], PixelSize(5))
    assert get_scale(study, 2) is None
    images.set_scale(study, [1, 2], PixelSize(5), override=True)
    assert (get_scale(study, 1), get_scale(study, 2)) == (5, 5)


@pytest.mark.parametrize(
    "correct",
    [
        lambda study: images.set_scale(study, [1], PixelSize(10.1)),
        lambda study: images.confirm_caption(study, 1, Box(80, 0, 96, 128)),
    ],
)
def test_a_correction_makes_a_measurement_stale(study, correct):
    record_measurement(study, 1)
    assert fetch_rows(study, "SELECT image_id FROM current_measurements") == [(1,)]
    correct(study)
    assert fetch_rows(study, "SELECT image_id FROM current_measurements") == []


def test_a_caption_outside_the_image_is_refused(study):
    with raises_code("region_outside_image"):
        images.confirm_caption(study, 1, Box(80, 0, 97, 128))


def test_withdrawal_and_exclusion_require_a_reason_and_are_reversible(study, tmp_path):
    with raises_code("missing_reason"):
        patients.withdraw_patient(study, "007", " ")
    patients.withdraw_patient(study, "007", "Consent withdrawn")
    assert fetch_rows(study, "SELECT image_id FROM study_images") == []
    with raises_code("patient_withdrawn"):
        images.add_micrograph(study, write_image(tmp_path / "new.tif", 50), "007")
    patients.reinstate_patient(study, "007")
    images.exclude_image(study, 1, "Out of focus")
    assert fetch_rows(study, "SELECT image_id FROM study_images") == []
    images.exclude_image(study, 1, None)
    assert fetch_rows(study, "SELECT image_id FROM study_images") == [(1,)]


@pytest.mark.parametrize("text", ["=1+1", "<script>", "**x**", "'); DROP TABLE patients; --", "../../x", "%"])
def test_special_characters_in_ids_notes_and_file_names_are_preserved(study, tmp_path, text):
    path = write_image(tmp_path / "new.tif", 50)
    initial_files = set(tmp_path.iterdir())
    enrol_patients(study, Enrolment(text, notes=text))
    images.add_micrograph(study, path, text, name=text)
    record = patients.get_patient_record(study, text)
    assert (record.patient["notes"], record.images[0]["file_name"]) == (text, text)
    assert patients.list_patients(study, text).patient_id.tolist() == [text]
    assert images.list_images(study, text).file_name.tolist() == [text]
    assert set(tmp_path.iterdir()) == initial_files
