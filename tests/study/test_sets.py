from collections import Counter

import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_training
from gbmcore.study.cohort import images, patients, sets
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from tests.errors import raises_code


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    study = create_study_with_images(directory, dict.fromkeys("ABCDEF", 2), site="North", gbm_class="normal")
    enrol_patients(study, *(Enrolment(patient_id, site="South", gbm_class="thin") for patient_id in "EF"))
    return study


def get_held_out_ids(study):
    return "".join(
        row[0] for row in fetch_rows(study, "SELECT patient_id FROM study_patients WHERE held_out ORDER BY 1")
    )


def count_core_images(study):
    return Counter(row[0] for row in fetch_rows(study, "SELECT patient_id FROM study_images WHERE core"))


@pytest.mark.slow
def test_core_set_is_seeded_and_spread_over_training_patients(study):
    sets.hold_out_patients(study, ["A"])
    first = sets.choose_core_set(study, 5, seed=1)
    assert len({tuple(sets.choose_core_set(study, 5, seed=seed)) for seed in range(2, 6)}) > 1
    assert sets.choose_core_set(study, 5, seed=1) == first
    assert count_core_images(study) == Counter("BCDEF")
    with raises_code("invalid_core_count", match="between 0 and 10"):
        sets.choose_core_set(study, 11, seed=1)


def test_resampling_keeps_annotated_core_images(study):
    sets.set_core(study, [1, 2, 3])
    with study.transaction() as sql:
        for image_id in (1, 2):
            sql.insert("masks", image_id=image_id, origin="drawn", mask_file="x", membrane_px=1)
    assert sets.choose_core_set(study, 1, seed=0) == [1, 2]


def test_held_out_set_is_grouped_by_patient_and_stratified_by_class(study):
    for seed in range(3):
        selected_ids = sets.choose_held_out(study, 5, seed=seed)
        assert (len(selected_ids), len(set(selected_ids) & set("EF"))) == (3, 1)
        assert get_held_out_ids(study) == "".join(selected_ids)


def test_no_image_is_both_core_and_held_out(study):
    sets.set_core(study, [1, 3, 5, 9])
    assert sets.choose_held_out(study, 4, seed=0) == ["D", "F"]
    with raises_code("held_out_image", match=": D"):
        sets.set_core(study, [7])
    sets.hold_out_site(study, "South")
    assert count_core_images(study) == Counter("ABC")


@pytest.mark.parametrize("state", ["running", "done"])
def test_training_patient_cannot_be_held_out(study, state):
    sets.hold_out_site(study, "South")
    record_training(study, ["A"], state=state)
    for attempt in (
        lambda: sets.hold_out_patients(study, ["B", "A"]),
        lambda: sets.hold_out_site(study, "North"),
        lambda: enrol_patients(study, Enrolment("A", site="south")),
    ):
        with raises_code("trained_patient"):
            attempt()
    with raises_code("trained_image_to_held_out"):
        images.move_image(study, 1, "E")
    images.move_image(study, 1, "B")
    with raises_code("trained_patient"):
        sets.hold_out_patients(study, ["B"])
    assert sets.choose_held_out(study, 4, seed=0) == ["C", "D"]


def test_site_of_a_withdrawn_training_patient_cannot_be_held_out(study):
    record_training(study, ["E"])
    patients.withdraw_patient(study, "E", "Moved away")
    with raises_code("trained_patient"):
        sets.hold_out_site(study, "South")


def test_tested_patient_stays_held_out(study):
    sets.hold_out_patients(study, ["A"])
    sets.hold_out_site(study, "South")
    record_training(study, ["B"])
    for attempt in (
        lambda: sets.hold_out_patients(study, ["A"], held_out=False),
        lambda: sets.hold_out_site(study, "South", held_out=False),
    ):
        with raises_code("tested_patient"):
            attempt()
    with raises_code("test_image_to_training"):
        images.move_image(study, 1, "B")
    patients.update_patient(study, "E", site="North")
    assert sets.choose_held_out(study, 0, seed=0) == ["A", "E"]
    assert get_held_out_ids(study) == "AEF"


def test_holding_out_is_reversible_until_the_next_training(study):
    record_training(study, ["B"])
    sets.hold_out_patients(study, ["A"])
    record_training(study, ["B"], state="cancelled")
    sets.hold_out_patients(study, ["A"], held_out=False)
    assert get_held_out_ids(study) == ""


def test_a_held_out_site_covers_its_future_patients(study):
    sets.hold_out_site(study, "South")
    enrol_patients(study, Enrolment("G", site="SOUTH "))
    assert get_held_out_ids(study) == "EFG"
