import pytest

from benchmarks.support.enrolment import create_study_with_images, record_measurement, write_image
from gbmcore.imaging import PixelSize
from gbmcore.study.cohort import images, patients
from gbmcore.study.data_quality import CHECKS, list_findings


def list_finding_kinds(study):
    findings = list_findings(study)
    assert set(findings.kind) <= set(CHECKS)
    return sorted(zip(findings.kind, findings.patient_id, strict=True))


@pytest.mark.slow
def test_each_finding_is_listed_until_it_is_fixed(tmp_path):
    study = create_study_with_images(
        tmp_path, {"A": 2, "B": 0}, sex="male", age_years=40, preparation="resin", gbm_class="thin"
    )
    patients.update_patient(study, "B", gbm_class=None, age_years=None)
    images.add_micrograph(study, write_image(tmp_path / "bare.tif", 3), "B", glomerulus=1)
    images.add_micrograph(study, write_image(tmp_path / "odd.tif", 4, nm_per_px=80), "B", glomerulus=2)
    record_measurement(study, 1)
    images.set_scale(study, [1], PixelSize(10.1))
    assert list_finding_kinds(study) == [
        ("details", "B"),
        ("doubtful scale", "B"),
        ("few glomeruli", "A"),
        ("no class", "B"),
        ("no scale", "B"),
        ("stale", "A"),
    ]
    details = list_findings(study).set_index("kind").detail
    assert details["details"] == "No age"
    assert details["few glomeruli"] == "Glomerulus not recorded for 2 of 2 images"

    patients.update_patient(study, "B", gbm_class="normal", age_years=8)
    images.set_scale(study, [3], PixelSize(10))
    images.confirm_scale(study, [4])
    images.set_glomerulus(study, 1, "1")
    images.set_glomerulus(study, 2, "1.0")
    record_measurement(study, 1)
    assert list_finding_kinds(study) == [("few glomeruli", "A")]
    images.set_glomerulus(study, 2, "2")
    assert list_finding_kinds(study) == []


def test_two_ids_with_one_hospital_number_are_listed_unless_their_sites_differ(tmp_path):
    study = create_study_with_images(
        tmp_path, {"A": 0, "B": 0, "C": 0}, hospital_number="0048", site="Bologna"
    )
    patients.update_patient(study, "C", site="Parma")
    assert [patient for kind, patient in list_finding_kinds(study) if kind == "duplicate patient"] == [
        "A",
        "B",
    ]
