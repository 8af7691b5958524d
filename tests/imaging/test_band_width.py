import numpy as np
import pytest

from gbmcore.imaging.band_width import (
    estimate_distance_width_px,
    estimate_local_widths_px,
    estimate_perimeter_width_px,
)
from gbmcore.simulation.phantoms import ring


@pytest.mark.parametrize("width_px", [12, 40])
def test_each_estimator_recovers_the_width_of_a_ring(width_px):
    mask = ring(radius_px=150, width_px=width_px)
    assert estimate_distance_width_px(mask) == pytest.approx(width_px, rel=0.03, abs=0.5)
    assert estimate_perimeter_width_px(mask) == pytest.approx(width_px, rel=0.07)
    assert np.median(estimate_local_widths_px(mask)) == pytest.approx(width_px, abs=1.5)


def test_an_empty_mask_has_zero_width():
    empty = np.zeros((20, 20), bool)
    assert estimate_distance_width_px(empty) == estimate_perimeter_width_px(empty) == 0
