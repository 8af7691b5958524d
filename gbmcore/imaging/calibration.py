"""The pixel size, and the rule that selects the scale of a measurement."""

import math
from dataclasses import dataclass

from gbmcore.errors import InvalidInputError, UncalibratedError

# Below the range a whole image is narrower than one membrane; above it a thin membrane is under 3 px.
PLAUSIBLE_NM_PER_PX = (0.2, 60.0)
# A scale bar is measured to 1 or 2 px in a few hundred, and users round the values that they type.
SCALE_TOLERANCE = 0.02


@dataclass(frozen=True)
class PixelSize:
    """The side length of one square pixel on the specimen."""

    nm_per_px: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.nm_per_px) and self.nm_per_px > 0):
            raise InvalidInputError(
                f"A scale must be a positive number of nm per pixel, not {self.nm_per_px}.",
                code="invalid_scale",
            )

    def __str__(self) -> str:
        return f"{self.nm_per_px:.6g} nm/px"

    @classmethod
    def from_bar(cls, *, length_nm: float, length_px: float) -> PixelSize:
        """Return the scale of a scale bar that is labeled `length_nm` and is `length_px` long."""
        if not length_px > 0:
            raise InvalidInputError(
                "The scale bar has no length on the image. Measure it from end to end.",
                code="empty_scale_bar",
            )
        return cls(length_nm / length_px)

    def is_close_to(self, other: PixelSize) -> bool:
        return math.isclose(self.nm_per_px, other.nm_per_px, rel_tol=SCALE_TOLERANCE)

    @property
    def doubt(self) -> str | None:
        """The reason that this scale is implausible for a micrograph of a glomerulus, or None."""
        minimum, maximum = PLAUSIBLE_NM_PER_PX
        if minimum <= self.nm_per_px <= maximum:
            return None
        return f"{self} is implausible for this work, which expects {minimum:g} to {maximum:g} nm/px."


def resolve_scale(
    stated: PixelSize | None,
    doubt: str | None = None,
    *,
    given: PixelSize | None = None,
    override: bool = False,
) -> PixelSize:
    """Return the scale to measure with, from the file's `stated` scale and the user's `given` one.

    `given` supplies a missing scale, and confirms one with a `doubt` by repeating it. It replaces a different
    scale, or is accepted although implausible, only with `override`. Otherwise raise UncalibratedError:
    `scale_missing`, `scale_doubtful`, `scale_implausible` or `scale_conflict`.
    """
    if given is None:
        if stated is None:
            raise UncalibratedError(
                doubt or "The file states no scale. Measure its scale bar, or give nm per pixel.",
                code="scale_missing",
            )
        if doubt:
            raise UncalibratedError(f"{doubt} Confirm the scale by giving it.", code="scale_doubtful")
        return stated
    if override:
        return given
    if stated is None:
        if given.doubt:
            raise UncalibratedError(
                f"{given.doubt} Check its unit, or override to use it.", code="scale_implausible"
            )
        return given
    if not stated.is_close_to(given):
        raise UncalibratedError(
            f"The file states {stated}, but {given} was given. Override to use the given scale.",
            code="scale_conflict",
        )
    return stated
