"""Aligning a mask with its micrograph when either has a TIFF or EXIF orientation tag (274).

Micrographs are read in stored pixel order, as ImageJ, QuPath and napari display them.
"""

import numpy as np

ORIENTATION_TAG = 274
# Tag value: (transpose, row step, column step), applied in that order to stored pixels for display.
_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_INVERSES = {6: 8, 8: 6}  # every other orientation is its own inverse


def align_mask(
    values: np.ndarray, shape: tuple[int, ...], *, mask_orientation: int | None, image_orientation: int | None
) -> np.ndarray:
    """Return a mask's stored `values` in the pixel order of a micrograph of `shape`.

    A tagged mask overlays the micrograph as both are displayed. An untagged mask is in the micrograph's
    stored order, unless only the displayed size fits it. With `image_orientation` None (unknown), the
    micrograph is assumed to have the mask's tag.
    """
    if image_orientation is None:
        return values
    if mask_orientation not in _TRANSFORMS and values.shape[:2] == tuple(shape[:2]):
        return values
    displayed = _apply_orientation(values, mask_orientation)
    return _apply_orientation(displayed, _INVERSES.get(image_orientation, image_orientation))


def _apply_orientation(values: np.ndarray, orientation: int | None) -> np.ndarray:
    transpose, row_step, column_step = _TRANSFORMS.get(orientation or 1, (False, 1, 1))
    return np.ascontiguousarray((values.swapaxes(0, 1) if transpose else values)[::row_step, ::column_step])
