"""Incremental edits to a draft."""

import numpy as np
import pytest

from benchmarks.support.band_study import create_band_mask, sign_in_reader
from gbmcore.imaging.rle import apply_rle, encode_rle
from gbmcore.study.annotation import drafts, masks
from gbmcore.study.annotation.drafts import DraftChange, change_draft
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.annotation.regions import Region
from tests.errors import raises_code

FOLD = Region("fold", ((0, 0), (0, 9), (9, 9)))


@pytest.fixture
def ann(study):
    return sign_in_reader(study, "ann")


def test_runs_are_in_row_major_order():
    mask = np.array([[1, 0, 1], [1, 0, 1]], bool)
    assert encode_rle(mask) == [0, 1, 2, 2, 5, 1]
    assert np.array_equal(apply_rle(np.zeros_like(mask), encode_rle(mask)), mask)


@pytest.mark.parametrize("runs", [[0], [5, 2], [-1, 1], [0, 0], [0, 3, 1, 1]])
def test_invalid_runs_are_rejected(runs):
    with raises_code("invalid_rle" if len(runs) % 2 else "rle_out_of_bounds"):
        apply_rle(np.zeros((2, 3), bool), runs)


@pytest.mark.slow
def test_first_edit_is_based_on_the_displayed_version(ann):
    bob = sign_in_reader(ann, "bob")
    first = masks.save_mask(ann, 1, create_band_mask(), base_id=None)
    second = masks.save_mask(ann, 1, create_band_mask(top=200), base_id=first, regions=[FOLD])
    change_draft(bob, 1, [DraftChange(True, encode_rle(create_band_mask(top=300)))], base_id=first)
    assert np.array_equal(masks.open_drawing(bob, 1).mask, create_band_mask() | create_band_mask(top=300))
    with raises_code("mask_version_conflict", match="ann saved"):
        drafts.save_version(bob, 1)
    drafts.rebase_draft(bob, 1, second, merge=True)
    merged = masks.load_mask(bob, drafts.save_version(bob, 1))
    assert np.array_equal(merged.mask, create_band_mask(top=200) | create_band_mask(top=300))
    assert merged.regions == (FOLD,)


def test_a_start_from_the_prediction_is_recorded_and_never_replaces_a_draft(ann):
    change_draft(ann, 1, [DraftChange(True, region=FOLD)], base_id=None)
    with raises_code("draft_exists"):
        drafts.start_from_prediction(ann, 1)
    with raises_code("draft_exists"):
        drafts.import_mask(ann, 1, create_band_mask(), base_id=None)
    first = drafts.save_version(ann, 1)
    drafts.start_from_prediction(ann, 1)
    change_draft(ann, 1, [DraftChange(True, [0, 5])], base_id=first)
    drafts.save_version(ann, 1)
    assert [(version.origin, version.independent) for version in masks.list_versions(ann, 1)] == [
        ("corrected", False),
        ("drawn", True),
    ]
    with raises_code("unknown_mask_version"):
        drafts.start_from_version(ann, 2, first)


def test_an_edit_is_applied_once_and_a_failed_one_is_not_acknowledged(ann):
    applied = []
    apply_once(ann, "tab", {1: "a", 2: "b"}, applied.extend)
    with raises_code("invalid_rle"):
        apply_once(
            ann, "tab", {3: "c"}, lambda _: change_draft(ann, 1, [DraftChange(True, [0])], base_id=None)
        )
    apply_once(ann, "tab", {2: "b", 3: "c"}, applied.extend)
    apply_once(ann, "tab", {1: "a"}, applied.extend)
    apply_once(ann, "other tab", {1: "d"}, applied.extend)
    assert applied == ["a", "b", "c", "d"]
