"""Importing QuPath GeoJSON and Aperio XML as a slide's labels, and exporting its outlines."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import shapely

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.imaging.annotations import AREA, Shape
from gbmcore.imaging.aperio import decode_aperio_xml
from gbmcore.imaging.geojson import decode_geojson, is_geojson
from gbmcore.imaging.polygons import MAX_OVERHANG_FRACTION
from gbmcore.limits import MAX_MASK_PAYLOAD_MB
from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.store import slides
from gbmcore.structures.glomeruli.features import create_features, create_polygon_feature
from gbmcore.structures.glomeruli.labels import (
    GLOMERULUS_KINDS,
    MAX_GLOMERULUS_NM,
    LabelKind,
    LabelOrigin,
    decode_rings,
)
from gbmcore.structures.glomeruli.objects import SlideObject, list_polygons
from gbmcore.study.handle import Study
from gbmcore.study.roles import require_roles
from gbmcore.study.slides.intake import SLIDE_ROLES
from gbmcore.study.slides.labelling import LabelChange, store_changes
from gbmcore.study.slides.state import audit_slide, get_shape, load_labelled_slide, record_sighting

AREA_COLOR = (120, 120, 120)
# The first match suggests the kind of a class. A segmentally sclerotic glomerulus counts as open.
_KIND_PATTERNS = {
    r"^proposed": None,
    r"glomeruli region": LabelKind.GLOMERULI_REGION,
    r"ifta region": LabelKind.IFTA_REGION,
    r"\b(non|not|un) ?(globally )?sclero|segmental": LabelKind.GLOMERULUS,
    r"\b(non|not\b|no\b|peri|partial|without|region)|arter|vessel|vascul": None,
    r"sclero|obsole|^gsg?$": LabelKind.SCLEROTIC,
    r"glom|^open$": LabelKind.GLOMERULUS,
    r"ifta|fibros|atroph": LabelKind.IFTA,
    r"cort": LabelKind.CORTEX,
}


@dataclass(frozen=True)
class OutlineFile:
    areas: list[Shape]
    other_count: int  # lines and points, which are not imported

    @property
    def class_counts(self) -> Counter[str]:
        return Counter(shape.class_name for shape in self.areas)


def read_outline_file(content: bytes) -> OutlineFile:
    if len(content) > MAX_MASK_PAYLOAD_MB * 2**20:
        raise InvalidFileError(
            f"The file is larger than the limit of {MAX_MASK_PAYLOAD_MB} MB.", code="mask_too_large"
        )
    shapes = (decode_geojson if is_geojson(content[:64]) else decode_aperio_xml)(content).shapes
    areas = [shape for shape in shapes if shape.kind == AREA]
    if not areas:
        raise InvalidFileError("The file holds no outlined area.", code="no_polygons")
    return OutlineFile(areas, len(shapes) - len(areas))


def suggest_kind(class_name: str) -> LabelKind | None:
    words = re.sub(r"[\W_]+", " ", class_name.casefold()).strip()
    return next((kind for pattern, kind in _KIND_PATTERNS.items() if re.search(pattern, words)), None)


@require_roles(*SLIDE_ROLES)
def import_outlines(
    study: Study,
    slide_id: int,
    outlines: OutlineFile,
    kinds: Mapping[str, LabelKind | None],
    *,
    complete_kinds: Collection[LabelKind] = (),
    is_independent: bool = False,
) -> int:
    """Add the outlines of each class that `kinds` maps to a kind, and return their number.

    Each of the region kinds `complete_kinds` is added over the whole slide. Only outlines that are
    `is_independent` of any model's can score one. A second import changes the kinds of those that
    no reader has edited, and adds nothing.
    """
    with study.read_transaction() as sql:
        row, edited_keys = slides.fetch_slide(sql, slide_id), slides.fetch_edited_keys(sql, slide_id)
    frame = shapely.box(0, 0, row["width_px"], row["height_px"])
    limit = frame.buffer(MAX_OVERHANG_FRACTION * max(get_shape(row)))
    changes = []
    for shape in outlines.areas:
        if kind := kinds.get(shape.class_name):
            outline, *holes = (decode_rings([ring.tolist()]) for ring in shape.rings)
            if not (outline.is_empty or limit.contains(outline)):
                raise InvalidFileError(
                    f"Its outlines lie outside this slide of {row['width_px']:,} × {row['height_px']:,} px, "
                    "so they belong to another.",
                    code="polygons_outside_image",
                )
            geometry = outline - shapely.union_all(holes)
            if (
                kind in GLOMERULUS_KINDS
                and 2 * shapely.minimum_bounding_radius(geometry) * row["nm_per_px"] > MAX_GLOMERULUS_NM
            ):
                raise InvalidInputError(
                    f"An outline of the class “{shape.class_name}” is over {MAX_GLOMERULUS_NM // 1000} µm "
                    "wide, so it is no glomerulus. Check its class, and the slide's scale.",
                    code="glomerulus_too_large",
                )
            # One outline has one key for each group of kinds, so that the same area can be cortex and region.
            group = "object" if kind in GLOMERULUS_KINDS else kind
            key = f"import-{group}-{hashlib.sha256(geometry.wkb).hexdigest()[:24]}"
            changes.append(LabelChange(key, kind, LabelOrigin.IMPORTED, geometry))
    if not changes:
        raise InvalidInputError("Choose what at least one class of the file is.", code="no_class_chosen")
    changes = [change for change in changes if change.key not in edited_keys]
    regions = [LabelChange(f"whole-{kind}", kind, LabelOrigin.IMPORTED, frame) for kind in complete_kinds]
    store_changes(study, slide_id, [*changes, *regions], "import slide labels", is_independent=is_independent)
    return len(changes)


@require_roles(*SLIDE_ROLES)
def export_outlines(study: Study, slide_id: int) -> bytes:
    """Return the slide's current glomeruli, IFTA, cortex and labelled regions as QuPath GeoJSON."""
    with study.transaction(quiet=True) as sql:
        row = slides.fetch_slide(sql, slide_id)
        labelled, _ = load_labelled_slide(study, slide_id, get_shape(row))
        record_sighting(study, slide_id, "prediction" if labelled.analysis else "labels")
        audit_slide(study, "export slide labels", row)
    ifta_region = labelled.unite_labels(LabelKind.IFTA_REGION)
    proposed_ifta = labelled.ifta & labelled.predicted_ifta - ifta_region
    ifta, proposals = (
        [SlideObject(SlideClass.IFTA, polygon) for polygon in list_polygons(area)]
        for area in (labelled.ifta - proposed_ifta, proposed_ifta)
    )
    features = [
        *create_features([*labelled.labelled_glomeruli, *ifta]),
        *create_features([*labelled.unjudged_detections, *proposals], class_prefix="proposed_"),
        *(
            create_polygon_feature(polygon, kind, AREA_COLOR)
            for kind in (LabelKind.CORTEX, LabelKind.GLOMERULI_REGION, LabelKind.IFTA_REGION)
            for polygon in list_polygons(labelled.unite_labels(kind))
        ),
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")).encode()
