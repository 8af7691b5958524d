"""Two readers sharing the queues of a one-reader study."""

import pytest

from benchmarks.support.band_study import create_band_mask, submit_verdicts
from benchmarks.support.users import create_user_study
from gbmcore.study.annotation.masks import save_draft
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.review.assignments import assign_images
from gbmcore.study.review.queues import claim_review, get_queue
from gbmcore.study.roles import Role


@pytest.fixture
def readers(study):
    return [create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob")]


def test_readers_who_start_together_get_different_images(readers):
    ann, bob = readers
    assert [claim_review(reader, [1, 2, 3]) for reader in (ann, bob, ann)] == [1, 2, 1]
    assert get_queue(bob, "review")[["image_id", "is_taken"]].to_numpy().tolist()[-1] == [1, True]
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    assert claim_review(ann, [2, 3]) == 3
    assert claim_review(bob, [3, 1]) is None


def test_a_claim_ends_with_the_next_claim_or_on_expiry_but_a_verdict_keeps_the_image(study, readers):
    ann, bob = readers
    submit_verdicts(ann, 1, accept=[0])
    claim_review(ann, [2])
    claim_review(ann, [3])
    assert claim_review(bob, [1, 3, 2]) == 2
    with study.transaction() as sql:
        sql.execute("UPDATE review_claims SET expires_at = utc_now() - INTERVAL 1 MINUTE")
    assert claim_review(bob, [1, 3]) == 3


def test_an_image_that_needs_two_readers_is_available_to_both(study, readers):
    assign_images(study, [1], ["ann", "bob"], "review", readers_each=2)
    assert [claim_review(reader, [1, 2]) for reader in readers] == [1, 1]


def test_an_image_with_a_colleagues_draft_is_last_in_the_drawing_queue(study, readers):
    ann, bob = readers
    set_core(study, [1, 2])
    save_draft(ann, 1, create_band_mask(), base_id=None)
    assert [get_queue(reader, "draw").image_id.tolist() for reader in (ann, bob)] == [[1, 2], [2, 1]]
    assert get_queue(bob, "draw").note.tolist() == ["to draw", "with a colleague"]


def test_review_queue_notes_give_the_status_or_the_patch_count(readers):
    ann, bob = readers
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    submit_verdicts(ann, 2, accept=[0])
    notes = [get_queue(reader, "review").set_index("label").note.to_dict() for reader in (ann, bob)]
    assert notes == [
        {"Image 1": "reviewed", "Image 2": "begun", "Image 3": "3 patches"},
        {"Image 2": "with a colleague", "Image 3": "3 patches"},
    ]
