"""Calibration of a trained model's boundary to a laboratory's labels."""

from dataclasses import replace

import numpy as np
import pytest

from gbmcore.imaging import Box
from gbmcore.morphometry import thickness_profile
from gbmcore.segmentation import TrainingExample, load_model, predict
from gbmcore.segmentation.model import Model, open_session
from gbmcore.segmentation.training.device import detect_device
from gbmcore.structures.gbm.boundary_calibration import (
    BoundaryOffset,
    compare_with_labels,
    offset_mask_boundary,
    remove_boundary_offset,
)
from tests.segmentation.test_training import SCALE, create_example


@pytest.mark.parametrize("width_change_px", [-5, 1.5, 6])
def test_offsetting_a_ring_changes_its_width_by_the_offset(width_change_px):
    distance_px = np.abs(np.hypot(*(np.indices((300, 300)) - 150.3)) - 100)
    area_px = offset_mask_boundary(distance_px < 10, width_change_px).sum()
    assert area_px / (2 * np.pi * 100) == pytest.approx(20 + width_change_px, abs=0.3)


def narrow_mask(nm, example):
    return replace(example, mask=offset_mask_boundary(example.mask, -nm / SCALE.nm_per_px))


def prepare_training(examples):
    device = detect_device()
    from gbmcore.structures.gbm.fast_recipe import FastTraining

    return FastTraining(examples, [], device)


def calibrate_model(examples):
    """Return the fast recipe's model without any optimizer step, so that only its calibration differs."""
    graph, settings = prepare_training(examples).export_model()
    return Model("", settings, open_session(graph.SerializeToString()))


def create_accepted_example(seed):
    """Return a field labelled with the starter's own mask, from which an offset is measured."""
    example = create_example(seed)
    return replace(example, mask=predict(load_model(), example.pixels, SCALE).mask)


def measure_median_nm(mask):
    return thickness_profile(mask, SCALE).median_nm


@pytest.mark.parametrize(("nm", "fraction"), [(90, 0), (-60, 0), (0, 0.25)])
@pytest.mark.slow
def test_the_offset_transfers_to_thinner_and_thicker_membranes(nm, fraction):
    def create_labelled(seed, thickness_nm):
        return narrow_mask(nm + fraction * thickness_nm, create_example(seed, thickness_nm=thickness_nm))

    model = calibrate_model([create_labelled(*each) for each in enumerate((260, 340, 420, 520), 1)])
    for held_out in (create_labelled(5, 210), create_labelled(6, 750)):
        predicted = predict(model, held_out.pixels, SCALE).mask
        assert measure_median_nm(predicted) == pytest.approx(measure_median_nm(held_out.mask), rel=0.08)


def test_removing_the_offset_leaves_only_an_accepted_boundary_unlabelled():
    rows = np.indices((200, 200))[0]
    narrow, expected = (np.abs(rows - 99.5) < half_px for half_px in (7, 10))
    example = TrainingExample(np.zeros(rows.shape, np.uint8), narrow, np.ones_like(narrow), SCALE)
    for offset in (BoundaryOffset(nm=-90), BoundaryOffset(fraction=-0.29)):
        assert np.array_equal(remove_boundary_offset(example, offset).mask, expected)
        reviewed = remove_boundary_offset(replace(example, drawn=False, fixed=(Box(0, 0, 200, 80),)), offset)
        assert np.array_equal(reviewed.mask, expected)
        assert reviewed.labelled[:, :80].all()
        assert np.array_equal(~reviewed.labelled[:, 80:], (expected & ~narrow)[:, 80:])
        assert not remove_boundary_offset(replace(example, mask=np.zeros_like(narrow)), offset).mask.any()


@pytest.mark.slow
def test_accepted_patches_do_not_hide_the_offset_of_drawn_masks():
    drawn = [narrow_mask(90, create_accepted_example(seed)) for seed in (1, 2)]
    accepted = [replace(create_accepted_example(seed), drawn=False) for seed in (3, 4, 5)]
    assert prepare_training(drawn + accepted).offset.nm == pytest.approx(-90, abs=20)
    assert prepare_training(accepted).offset.nm == pytest.approx(0, abs=5)


@pytest.mark.slow
def test_fast_adopts_the_width_of_several_masks_but_not_of_a_single_one():
    narrowed = [narrow_mask(26, create_accepted_example(seed)) for seed in range(1, 6)]
    starter_difference_nm = compare_with_labels(load_model(), narrowed).width_difference_nm
    assert -35 < starter_difference_nm < -17  # about a pixel off each side
    for count, expected_nm in ((1, starter_difference_nm), (5, 0)):
        assert compare_with_labels(
            calibrate_model(narrowed[:count]), narrowed
        ).width_difference_nm == pytest.approx(expected_nm, abs=7)


@pytest.mark.slow
def test_a_few_wide_segments_cause_no_offset():
    pixels = create_example(1, shape=(768, 768)).pixels
    predicted = predict(load_model(), pixels, SCALE).mask
    columns = np.indices(predicted.shape)[1]
    is_widened = columns < np.quantile(columns[predicted], 0.35)
    drawn = TrainingExample(
        pixels,
        np.where(is_widened, offset_mask_boundary(predicted, 10), predicted),
        np.ones_like(predicted),
        SCALE,
    )
    assert (
        thickness_profile(drawn.mask, SCALE).median_nm > 1.03 * thickness_profile(predicted, SCALE).median_nm
    )
    assert compare_with_labels(load_model(), [drawn]).width_difference_nm == pytest.approx(0, abs=3.5)
