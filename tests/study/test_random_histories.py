"""A stateful property-based test of the study against a reference model."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from benchmarks.support.band_study import (
    BAND_PX,
    NM_PER_PX,
    add_band,
    copy_study,
    create_band_mask,
    create_band_study,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore.errors import ConflictError
from gbmcore.imaging import PixelSize
from gbmcore.study.annotation.masks import open_drawing, save_mask
from gbmcore.study.backup import check
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.patients import withdraw_patient
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images
from gbmcore.study.jobs.training_set import build_training_set
from gbmcore.study.review.outcomes import WHOLE_IMAGE
from gbmcore.study.review.rounds import close_round, list_rounds, open_round
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts

pytestmark = pytest.mark.slow

INDICES = st.integers(0, 99)


class StudyStateMachine(RuleBasedStateMachine):
    def __init__(self, template, temporary_directory):
        super().__init__()
        self.study = copy_study(template, Path(tempfile.mkdtemp(dir=temporary_directory)))
        self.ann = sign_in_reader(self.study, "ann")
        self.patient_by_image = {1: "A", 2: "B", 3: "C"}
        self.scales = dict.fromkeys(self.patient_by_image, NM_PER_PX)
        self.drawn_px, self.held_out, self.withdrawn, self.frozen = {}, set(), set(), {}
        self.round, self.unpredicted = 0, set()

    def select_image(self, index):
        return sorted(self.patient_by_image)[index % len(self.patient_by_image)]

    def fetch_round_contents(self, number):
        return (
            list_rounds(self.study)[number],
            fetch_rows(self.study, "FROM verdicts WHERE round = ? ORDER BY verdict_id", number),
            fetch_rows(
                self.study,
                "SELECT r.* EXCLUDE (mask_id), p.mask_id FROM reviews r "
                "JOIN predictions p USING (round, image_id) WHERE round = ? ORDER BY image_id",
                number,
            ),
            fetch_rows(self.study, "FROM patch_outcomes WHERE round = ? ORDER BY ALL", number),
        )

    @rule(patient_id=st.sampled_from("ABCD"))
    def add_image(self, patient_id):
        if patient_id not in self.withdrawn:
            image_id = add_band(self.study, patient_id, 10 + len(self.scales))
            self.patient_by_image[image_id], self.scales[image_id] = patient_id, NM_PER_PX
            self.unpredicted.add(image_id)

    @rule(index=INDICES, width_px=st.sampled_from([20, 44]))
    def draw_mask(self, index, width_px):
        image_id = self.select_image(index)
        save_mask(
            self.ann, image_id, create_band_mask(width_px), base_id=open_drawing(self.ann, image_id).base_id
        )
        self.drawn_px[image_id] = width_px

    @rule(
        index=INDICES, kinds=st.lists(st.sampled_from(["accept", "reject", "clear"]), min_size=3, max_size=3)
    )
    def give_verdicts(self, index, kinds):
        image_id = self.select_image(index)
        if self.round in self.frozen or image_id in self.unpredicted:
            with pytest.raises(ConflictError):
                submit_verdicts(self.ann, image_id, round=self.round, accept=[0])
        else:
            asked = open_review(self.ann, image_id).asked
            assert (asked == (WHOLE_IMAGE,)) == (self.patient_by_image[image_id] in self.held_out)
            record_verdicts(self.ann, self.round, image_id, list(map(Verdict, asked, kinds, strict=False)))

    @rule()
    def close_or_open_a_round(self):
        if self.round in self.frozen:
            self.round, self.unpredicted = open_round(self.study, 1), set(self.patient_by_image)
        else:
            self.frozen[self.round] = self.fetch_round_contents(close_round(self.study))

    @rule(index=INDICES, nm_per_px=st.sampled_from([8.0, 10.0, 13.0]))
    def change_scale(self, index, nm_per_px):
        set_scale(self.study, [self.select_image(index)], PixelSize(nm_per_px))
        self.scales[self.select_image(index)] = nm_per_px

    @rule(index=INDICES)
    def hold_out_patient(self, index):
        hold_out_patients(self.study, [self.patient_by_image[self.select_image(index)]])
        self.held_out.add(self.patient_by_image[self.select_image(index)])

    @precondition(lambda self: len(set(self.patient_by_image.values())) > 2)
    @rule(index=INDICES)
    def withdraw_one_patient(self, index):
        patient_id = self.patient_by_image[self.select_image(index)]
        withdraw_patient(self.study, patient_id, "Asked to")
        self.withdrawn.add(patient_id)
        self.patient_by_image = {
            image_id: patient for image_id, patient in self.patient_by_image.items() if patient != patient_id
        }

    @rule()
    def run_pending_jobs(self):
        catch_up(self.study)
        self.unpredicted.clear()
        measured = fetch_rows(self.study, "SELECT image_id FROM current_measurements WHERE best ORDER BY 1")
        assert (measured, count_pending_images(self.study)) == (
            [(image_id,) for image_id in sorted(self.patient_by_image)],
            0,
        )

    @invariant()
    def check_training_excludes_held_out_and_withdrawn_patients(self):
        allowed = {
            image_id for image_id, patient in self.patient_by_image.items() if patient not in self.held_out
        }
        used = {source.image_id for source in build_training_set(self.study).sources}
        assert allowed & self.drawn_px.keys() <= used <= allowed

    @invariant()
    def check_closed_rounds_are_unchanged(self):
        assert {number: self.fetch_round_contents(number) for number in self.frozen} == self.frozen

    @invariant()
    def check_current_measurements_are_not_stale(self):
        measurements = fetch_rows(self.study, "SELECT image_id, best, median_nm FROM current_measurements")
        for image_id, best, median_nm in measurements:
            assert image_id in self.patient_by_image
            width_px = self.drawn_px.get(image_id, BAND_PX) if best else BAND_PX
            if median_nm is not None:
                assert median_nm == pytest.approx(width_px * self.scales[image_id], rel=0.01)

    def teardown(self):
        assert check(self.study) == []
        self.study.database.release()


def test_no_history_leaks_a_held_out_patient_changes_a_closed_round_or_shows_a_stale_result(tmp_path):
    template = create_band_study(tmp_path)
    hypothesis_settings = settings(
        max_examples=4,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: StudyStateMachine(template, tmp_path), settings=hypothesis_settings)
