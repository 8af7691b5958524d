import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.morphometry import thickness_profile
from gbmcore.morphometry.overlay import CONTOUR_COLOR, WHITE, render_overlay

PIXELS = np.full((600, 1000), 128, np.uint8)
MASK = np.zeros(PIXELS.shape, bool)
MASK[190:211] = MASK[380:421] = MASK[250:350, :15] = True


def test_the_axis_is_colored_by_thickness_and_excluded_samples_are_marked():
    image = render_overlay(PIXELS, MASK, thickness_profile(MASK, PixelSize(10)), PixelSize(10))
    narrow, wide = image[[200, 400], 500].astype(int)
    assert wide.sum() > narrow.sum() + 100
    assert (image[260:340, :15] == WHITE).all(axis=2).any()
    assert not (image[190:211, 100:900] == WHITE).all(axis=2).any()


def test_the_scale_bar_has_a_round_length():
    # A fifth of the field is 1.6 µm, so the bar is 1 µm.
    image = render_overlay(PIXELS, MASK, None, PixelSize(8))
    assert np.count_nonzero(image[590, :, 0] == 0) == 1000 / 8


def test_without_a_scale_there_is_only_the_contour():
    image = render_overlay(PIXELS, MASK, None, None)
    assert {tuple(color) for color in image[:, 20]} == {(128, 128, 128), CONTOUR_COLOR}
