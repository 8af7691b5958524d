"""Loading a slide's labels and prediction, and storing the figures that follow from them."""

import json
from functools import lru_cache

import shapely

from gbmcore.imaging import PixelSize
from gbmcore.imaging.slide import NM2_PER_MM2
from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.statistics.light_microscopy import SlideFigures
from gbmcore.store import slide_rounds, slides
from gbmcore.store.files import FileStore
from gbmcore.store.sql import Sql
from gbmcore.stored_keys import convert_to_stored
from gbmcore.structures.glomeruli.analysis import SlideAnalysis
from gbmcore.structures.glomeruli.labels import LabelKind, LabelledSlide, LabelOrigin, SlideLabel
from gbmcore.structures.glomeruli.objects import SlideObject
from gbmcore.study.handle import Study

MAX_CACHED_ANALYSES = 8
WKT_DECIMALS = 1


def encode_analysis(analysis: SlideAnalysis) -> bytes:
    """Return the content of an `analysis_file`."""
    objects = [
        [each.class_name, shapely.to_wkt(each.polygon, WKT_DECIMALS), each.confidence]
        for each in analysis.objects
    ]
    document = {
        "classes": analysis.classes,
        "nm_per_px": analysis.pixel_size.nm_per_px,
        "tissue": shapely.to_wkt(analysis.tissue, WKT_DECIMALS),
        "objects": objects,
    }
    return json.dumps(document).encode()


@lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _load_analysis(files: FileStore, analysis_file: str) -> SlideAnalysis:
    document = json.loads(files.read(analysis_file))
    return SlideAnalysis(
        tuple(map(SlideClass, document["classes"])),
        tuple(
            SlideObject(SlideClass(name), shapely.from_wkt(text), confidence)
            for name, text, confidence in document["objects"]
        ),
        shapely.from_wkt(document["tissue"]),
        PixelSize(document["nm_per_px"]),
    )


def fetch_labels(sql: Sql, slide_id: int) -> list[SlideLabel]:
    return [
        SlideLabel(
            row["label_key"],
            LabelKind(row["kind"]),
            LabelOrigin(row["origin"]),
            shapely.from_wkb(row["geometry_wkb"]),
            row["independent"],
        )
        for row in slides.fetch_labels(sql, slide_id)
    ]


def load_labelled_slide(
    study: Study, slide_id: int, shape: tuple[int, int]
) -> tuple[LabelledSlide, int | None]:
    """Return the slide with its labels and newest prediction, and the round of that prediction."""
    with study.read_transaction() as sql:
        labels, prediction = fetch_labels(sql, slide_id), slide_rounds.fetch_newest_prediction(sql, slide_id)
        tissue = shapely.from_wkb(slides.fetch_tissue_wkb(sql, slide_id))
    if prediction is None or prediction["analysis_file"] is None:
        return LabelledSlide(shape, labels, tissue=tissue), None
    analysis = _load_analysis(
        study.lift_confinement().files, prediction["analysis_file"]
    )  # the row was confined
    return LabelledSlide(shape, labels, analysis, tissue), prediction["round"]


def refresh_figures(study: Study, slide_id: int, shape: tuple[int, int], nm_per_px: float) -> None:
    """Rewrite the slide's derived rows. Call this in the transaction that changes what they depend on."""
    with study.transaction() as sql:
        labelled, round_number = load_labelled_slide(study, slide_id, shape)
        pixel_size = PixelSize(nm_per_px)
        rows = [
            {
                "source": source,
                "round": round_number,
                **convert_to_stored(figures),
                "is_count_checked": source == "best" and labelled.is_complete(LabelKind.GLOMERULI_REGION),
                "is_ifta_checked": source == "best" and labelled.is_complete(LabelKind.IFTA_REGION),
            }
            for source, figures in (
                ("best", labelled.compute_best_figures(pixel_size)),
                ("automatic", labelled.compute_automatic_figures(pixel_size)),
            )
        ]
        slide_rounds.replace_figures(sql, slide_id, rows)
        if round_number is not None:
            scores, marks = labelled.score_glomeruli(), labelled.judging_marks
            intersection_px2, union_px2 = labelled.compute_ifta_overlap()
            slide_rounds.replace_scores(
                sql,
                slide_id,
                round_number,
                detection_count=len(labelled.detections),
                unjudged_count=len(labelled.unjudged_detections),
                judged_count=len(marks),
                confirmed_count=sum(
                    labelled.detections[index].class_name == mark.kind for index, mark in marks.items()
                ),
                matched_count=scores.matched_count,
                false_count=scores.false_count,
                missed_count=scores.missed_count,
                ifta_intersection_mm2=intersection_px2 * nm_per_px**2 / NM2_PER_MM2,
                ifta_union_mm2=union_px2 * nm_per_px**2 / NM2_PER_MM2,
            )


def get_shape(row: slides.SlideRow) -> tuple[int, int]:
    return row["height_px"], row["width_px"]


def get_figures(row: slides.SlideRow) -> SlideFigures:
    return SlideFigures(
        row["glomerulus_count"], row["sclerotic_count"], row["ifta_area_mm2"], row["reference_area_mm2"]
    )


def audit_slide(study: Study, action: str, row: slides.SlideRow, **values: object) -> None:
    study.audit(
        action, patient_id=row["patient_id"], subject=slides.format_slide_label(row["slide_id"]), **values
    )


def record_sighting(study: Study, slide_id: int, kind: slides.SightingKind) -> None:
    """Record that the user is shown `kind` for the slide. Call this before displaying it."""
    with study.read_transaction() as sql:
        is_known = kind in slides.fetch_sightings(sql, slide_id, study.user.name)
    if not is_known:
        with study.transaction(quiet=True) as sql:
            slides.insert_sighting(sql, slide_id, study.user.name, kind)
