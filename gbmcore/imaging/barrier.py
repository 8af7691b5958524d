"""The labels of the filtration barrier besides its membrane: slits, deposits and properties of the wall."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag

import numpy as np


class DepositSite(IntEnum):
    """Where an electron-dense deposit lies. The values are stored in files; 0 means no deposit."""

    SUBEPITHELIAL = 1
    INTRAMEMBRANOUS = 2
    SUBENDOTHELIAL = 3
    MESANGIAL = 4


class WallFlag(IntFlag):
    """Properties of a pixel in or beside the capillary wall. The values are stored in files."""

    LUMINAL_SIDE = 1  # outside the membrane, on the endothelium's side; valid within 500 nm of the membrane
    LAMELLATED = 2  # valid on the membrane
    SLITS_UNRESOLVED = 4  # valid on the membrane: its stretch is too oblique, blurred or coarse to show slits
    LAMELLATION_UNKNOWN = 8  # the model cannot detect lamellation, so the absence of LAMELLATED means nothing


@dataclass(frozen=True, eq=False)
class BarrierLabels:
    """Filtration slits, deposits and wall flags, in the pixels of the image that they label."""

    slits: np.ndarray  # N×2 float (row, col), on the membrane's epithelial edge
    deposits: np.ndarray  # a uint8 image of DepositSite values
    flags: np.ndarray  # a uint8 image of WallFlag bits

    def select_flagged(self, flag: WallFlag) -> np.ndarray:
        """Return a boolean image of the pixels that have `flag`."""
        return (self.flags & np.uint8(flag)) > 0
