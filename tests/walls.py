"""A labelled capillary wall whose findings follow from its geometry."""

from dataclasses import replace

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import BarrierLabels, WallFlag
from gbmcore.imaging.segmentation import Segmentation

SCALE = PixelSize(10)


def create_straight_wall(*, slit_cols=()):
    """Return a wall 10 µm long and 300 nm thick at SCALE, in rows 85 to 114, with its lumen below."""
    mask, flags = np.zeros((200, 1000), bool), np.zeros((200, 1000), np.uint8)
    mask[85:115] = True
    flags[115:] = WallFlag.LUMINAL_SIDE
    slits = np.array([(84.5, col) for col in slit_cols], float).reshape(-1, 2)
    return replace(Segmentation.from_mask(mask), barrier=BarrierLabels(slits, np.zeros_like(flags), flags))
