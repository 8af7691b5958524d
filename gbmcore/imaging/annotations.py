"""The meaning of the shapes in a QuPath or ImageJ file: membrane, exclusions and caliper lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.mask_classes import ALL_CLASSES, MEMBRANE_NAMES, select_classes
from gbmcore.imaging.polygons import Rings, rasterize_polygons
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation, merge_exclusions
from gbmcore.limits import MAX_ANNOTATION_SHAPES

AREA, LINE = "area", "straight line"
MEMBRANE_CLASS, UNCLASSIFIED = "GBM", "Unclassified"
MAX_LISTED_KINDS = 8

_EXCLUSION_CLASS = re.compile(r"(?:ignored?|excluded?|exclusion)(?![a-z])[\s*:_(-]*(.*?)[)*]*", re.IGNORECASE)
_CALIPER_CLASS = re.compile(r"(?:call?ipers?|line|(?:gbm )?thickness)[ _-]*\d*(?: \((.+)\))?", re.IGNORECASE)
_SCALE_BAR_CLASS = re.compile(r"scale|calib", re.IGNORECASE)
_REASONS = {reason.name.lower(): reason for reason in ExclusionReason}

type Point = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Shape:
    """One object of a file. `kind` is AREA, LINE, or the name of a type that has no meaning here."""

    class_name: str
    kind: str
    rings: Rings = ()  # (x, y) from the top left corner: an area's outlines, or one array of a line's ends


@dataclass(frozen=True)
class Caliper:
    start: Point  # (row, col), with pixel centres at integers
    end: Point
    reader: str | None = None  # if the file names one

    @property
    def class_name(self) -> str:
        return f"Caliper ({self.reader})" if self.reader else "Caliper"


@dataclass(frozen=True, eq=False)
class ShapeSet:
    """The content of one vector file. Only the files that GBM Study writes have a refusal."""

    shapes: Sequence[Shape]
    refusal: str | None = None
    refusal_code: str | None = None


@dataclass(frozen=True, eq=False)
class Annotations:
    """What was drawn on one micrograph. `remarks` name every shape that is in neither of the other fields."""

    segmentation: Segmentation
    calipers: Sequence[Caliper] = ()
    remarks: list[str] = field(default_factory=list)


def iterate_regions(segmentation: Segmentation) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the class name and the pixels of the mask and of each exclusion reason, unless it has none."""
    if segmentation.mask.any():
        yield MEMBRANE_CLASS, segmentation.mask
    for value in np.unique(segmentation.exclusions[segmentation.exclusions > 0]):
        yield f"Excluded ({ExclusionReason(value).name.lower()})", segmentation.exclusions == value


def interpret_shapes(shape_set: ShapeSet, shape: tuple[int, ...], mask_class: str | None) -> Annotations:
    """Rasterize the membrane and the exclusions for a micrograph of `shape`, and collect the calipers."""
    if len(shape_set.shapes) > MAX_ANNOTATION_SHAPES:
        raise InvalidFileError(
            f"It has more than {MAX_ANNOTATION_SHAPES:,} shapes.", code="polygons_too_complex"
        )
    areas: dict[str, list[Rings]] = {}
    for each in shape_set.shapes:
        if each.kind == AREA:
            areas.setdefault(each.class_name, []).append(each.rings)
    reasons = {name: reason for name in areas if (reason := _find_exclusion_reason(name))}
    # QuPath marks with * the classes that are not tissue, such as the Region* that delimits a field.
    candidates = [name for name in areas if name not in reasons and (name[-1] != "*" or name == mask_class)]
    membrane = select_classes(candidates, mask_class)
    mask = rasterize_polygons([rings for name in membrane for rings in areas[name]], shape)
    exclusions = np.zeros(mask.shape, np.uint8)
    for reason in sorted(set(reasons.values())):
        polygons = [rings for name in reasons if reasons[name] == reason for rings in areas[name]]
        exclusions = merge_exclusions(exclusions, rasterize_polygons(polygons, shape) * np.uint8(reason))

    lines = [each for each in shape_set.shapes if each.kind == LINE]
    line_classes = _select_caliper_classes(lines, mask_class, has_areas=bool(candidates))
    used = {(AREA, name) for name in (*membrane, *reasons)} | {(LINE, name) for name in line_classes}
    unused = Counter(key for each in shape_set.shapes if (key := (each.kind, each.class_name)) not in used)
    return Annotations(
        Segmentation(mask, exclusions, shape_set.refusal, shape_set.refusal_code),
        [_convert_to_caliper(each) for each in lines if (LINE, each.class_name) in used],
        [f"Not imported: {_format_counts(unused)}."] if unused else [],
    )


def extract_segmentation(shape_set: ShapeSet, shape: tuple[int, ...], mask_class: str | None) -> Segmentation:
    """Return the segmentation of a file that is given as a mask, and so must not hold only lines."""
    if shape_set.shapes and all(each.kind != AREA for each in shape_set.shapes):
        raise InvalidFileError(
            "It holds only lines or points. Outline the membrane as an area.", code="no_polygons"
        )
    areas = [each for each in shape_set.shapes if each.kind == AREA]
    return interpret_shapes(replace(shape_set, shapes=areas), shape, mask_class).segmentation


def _find_exclusion_reason(class_name: str) -> ExclusionReason | None:
    match = _EXCLUSION_CLASS.fullmatch(class_name.strip())
    return _REASONS.get(match[1].lower().removesuffix(" cut"), ExclusionReason.OTHER) if match else None


def _select_caliper_classes(
    lines: Sequence[Shape], mask_class: str | None, *, has_areas: bool
) -> Sequence[str]:
    """Return the classes of line that measure the membrane: those named so, else the unclassified one."""
    classes = [
        name for name in dict.fromkeys(line.class_name for line in lines) if not _SCALE_BAR_CLASS.search(name)
    ]
    requested = (mask_class or "").strip().casefold()
    named = [
        name
        for name in classes
        if _CALIPER_CLASS.fullmatch(name)
        or name.casefold() in (requested, *MEMBRANE_NAMES)
        or requested == ALL_CLASSES
    ]
    if named or UNCLASSIFIED in classes:
        return named or [UNCLASSIFIED]
    return [] if has_areas else select_classes(classes, mask_class)


def _convert_to_caliper(line: Shape) -> Caliper:
    # ImageJ stores float32, so rounding gives a line the same ends in every format.
    start, end = np.round(line.rings[0][:, ::-1] - 0.5, 3).tolist()
    match = _CALIPER_CLASS.fullmatch(line.class_name)
    return Caliper(tuple(start), tuple(end), match[1] if match else None)


def _format_counts(counts: Counter[tuple[str, str]]) -> str:
    parts = [
        f"{count:,} {kind}{'s' * (count > 1)}" + (f" of class “{name[:60]}”" if name != UNCLASSIFIED else "")
        for (kind, name), count in counts.most_common(MAX_LISTED_KINDS)
    ]
    other_count = counts.total() - sum(count for _, count in counts.most_common(MAX_LISTED_KINDS))
    return ", ".join(parts) + f" and {other_count:,} other shapes" * bool(other_count)
