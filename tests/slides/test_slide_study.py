"""Slides in a study: labels, review, rounds, the report, the analysis and erasure."""

import io
import json

import pytest
import shapely
from pypdf import PdfReader

from benchmarks.support import slides as phantom
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.slides import add_phantom, create_disc, write_color_model
from benchmarks.support.users import create_user_study
from gbmcore.biopsy.assessment import Assessment
from gbmcore.biopsy.slides import UNCHECKED_COUNTS
from gbmcore.reports.dictionary import build_data_dictionary
from gbmcore.stored_keys import convert_to_stored, parse_stored
from gbmcore.structures.glomeruli.labels import LabelKind, LabelOrigin
from gbmcore.study.backup import check
from gbmcore.study.cases import editing, signing
from gbmcore.study.cases.case import get_case
from gbmcore.study.cases.states import CaseState, list_cases
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.jobs.slide_training import start_slide_training
from gbmcore.study.results.live import get_live_analysis
from gbmcore.study.results.tables import Selection
from gbmcore.study.review.models import list_models
from gbmcore.study.roles import Role
from gbmcore.study.slides import exchange, intake, models
from gbmcore.study.slides.labelling import LabelChange, change_labels, open_slide_review
from gbmcore.study.slides.readings import get_slide_reading, save_slide_reading
from gbmcore.study.slides.state import get_figures
from tests.errors import raises_code
from tests.pages import run_page

pytestmark = pytest.mark.slow

TISSUE_TOLERANCE = 0.01  # relative; the tissue's boundary is traced in cells of 32 µm
CORTEX = LabelChange("cortex", LabelKind.CORTEX, geometry=phantom.TISSUE)
COMPLETE = LabelChange("complete", LabelKind.GLOMERULI_REGION)
TRUE_OUTLINES = [
    *(
        LabelChange(str(each), LabelKind.GLOMERULUS, geometry=create_disc(each))
        for each in phantom.OPEN_CENTERS
    ),
    LabelChange("sclerotic", LabelKind.SCLEROTIC, geometry=create_disc(phantom.SCLEROTIC_CENTERS[0])),
]


def get_values(study, index=0):
    figures = get_figures(intake.list_slides(study)[index])
    return figures.glomerulus_count, figures.sclerotic_count, figures.ifta_fraction


def judge(study, center, kind):
    detections = open_slide_review(study, 1).labelled.detections
    polygon = next(each.polygon for each in detections if each.polygon.contains(shapely.Point(center)))
    change_labels(study, 1, [LabelChange(f"verdict {center}", kind, LabelOrigin.REVIEWED, polygon)])


def test_outlines_give_figures_only_once_they_are_complete(ann):
    change_labels(ann, 1, [*TRUE_OUTLINES, LabelChange("ifta", LabelKind.IFTA, geometry=phantom.IFTA)])
    assert get_values(ann) == (None, None, None)
    change_labels(ann, 1, [CORTEX, COMPLETE, LabelChange("all ifta", LabelKind.IFTA_REGION)])
    assert get_values(ann) == (4, 1, pytest.approx(0.2, TISSUE_TOLERANCE))
    change_labels(
        ann,
        1,
        [
            LabelChange("sclerotic"),
            LabelChange("erased", LabelKind.NOT_IFTA, geometry=shapely.box(0, 0, 216, 600)),
        ],
    )
    assert get_values(ann) == (3, 0, pytest.approx(0.1, TISSUE_TOLERANCE))


def test_glass_in_a_loose_outline_is_not_cortex_and_undo_keeps_the_order_of_strokes(ann):
    added = LabelChange("added", LabelKind.IFTA, geometry=phantom.IFTA)
    erased = LabelChange("erased", LabelKind.NOT_IFTA, geometry=shapely.box(0, 0, 216, 600))
    loose = LabelChange("cortex", LabelKind.CORTEX, geometry=phantom.TISSUE.buffer(75))
    change_labels(
        ann, 1, [loose, added, erased, LabelChange("all", LabelKind.IFTA_REGION), LabelChange("added"), added]
    )
    assert get_values(ann)[2] == pytest.approx(0.1, abs=0.012)


def test_a_click_beside_a_small_glomerulus_adds_another(ann):
    small = LabelChange("small", LabelKind.SCLEROTIC, geometry=create_disc((600, 300), 18))
    click = LabelChange("click", LabelKind.GLOMERULUS, LabelOrigin.CLICKED, create_disc((636, 300), 40))
    change_labels(ann, 1, [small, click, COMPLETE])
    assert get_values(ann)[:2] == (2, 1)


def test_a_biopsy_with_only_a_slide_is_a_case_and_a_typed_total_keeps_the_caution(analyzed_study, ann):
    assert [each.row["patient_id"] for each in list_cases(ann)] == ["A"]
    editing.set_slide_figure(ann, 1, "slide_glomerulus_count", "5")
    assert UNCHECKED_COUNTS in signing.preview_paragraph(ann, get_case(ann, 1))


def test_two_readers_outlines_of_one_glomerulus_count_once(study, ann):
    change_labels(ann, 1, [*TRUE_OUTLINES, COMPLETE])
    other = LabelChange("other", LabelKind.SCLEROTIC, geometry=create_disc((505, 195)))
    change_labels(create_user_study(study, Role.PATHOLOGIST, name="bob"), 1, [other])
    assert get_values(study)[:2] == (4, 2)


def test_only_the_cortex_counts_and_ifta_needs_it(analyzed_study, ann):
    assert get_values(ann) == (4, 1, None)
    change_labels(ann, 1, [LabelChange("cortex", LabelKind.CORTEX, geometry=shapely.box(96, 96, 816, 496))])
    assert get_values(ann) == (2, 0, pytest.approx(1 / 3, abs=0.02))


def test_verdicts_replace_detections_and_hold_in_the_next_round(analyzed_study, ann, tmp_path):
    judge(ann, phantom.OPEN_CENTERS[0], LabelKind.NOT_GLOMERULUS)
    judge(ann, phantom.OPEN_CENTERS[1], LabelKind.SCLEROTIC)
    judge(ann, phantom.OPEN_CENTERS[2], LabelKind.GLOMERULUS)
    change_labels(
        ann, 1, [LabelChange("missed", LabelKind.GLOMERULUS, LabelOrigin.CLICKED, create_disc((1150, 170)))]
    )
    assert get_values(ann)[:2] == (4, 2)
    model_id = models.import_slide_model(
        analyzed_study, write_color_model(tmp_path / "b.onnx", tile_px=512), "Next"
    )
    assert (
        models.open_slide_round(analyzed_study, model_id)
        == models.open_slide_round(analyzed_study, model_id)
        == 2
    )
    catch_up(analyzed_study)
    assert get_values(ann)[:2] == (4, 2)
    progress = models.list_slide_rounds(analyzed_study)[-1]
    assert [progress[f"{name}_count"] for name in ("detection", "unjudged", "judged", "confirmed")] == [
        4,
        1,
        3,
        1,
    ]
    assert list_models(analyzed_study) == []


def test_export_imports_into_another_slide_and_again_adds_nothing(analyzed_study, ann):
    change_labels(ann, 1, [CORTEX])
    outlines = exchange.read_outline_file(exchange.export_outlines(ann, 1))
    kinds = {name: exchange.suggest_kind(name) for name in outlines.class_counts}
    assert kinds["proposed_glomerulus"] is None
    kinds |= {name: LabelKind(name.removeprefix("proposed_")) for name in kinds}
    slide_id = add_phantom(analyzed_study, "B", 1)
    for _ in range(2):
        exchange.import_outlines(
            ann, slide_id, outlines, kinds, complete_kinds=[LabelKind.GLOMERULI_REGION, LabelKind.IFTA_REGION]
        )
        assert get_values(ann, 1) == pytest.approx(get_values(ann, 0), TISSUE_TOLERANCE)
    (mark,) = (
        each for each in open_slide_review(ann, slide_id).labelled.marks if each.kind is LabelKind.SCLEROTIC
    )
    change_labels(ann, slide_id, [LabelChange(mark.key)])
    exchange.import_outlines(ann, slide_id, outlines, kinds)
    assert get_values(ann, 1)[:2] == (3, 0)
    with raises_code("glomerulus_too_large"):
        exchange.import_outlines(ann, slide_id, outlines, {"cortex": LabelKind.GLOMERULUS})
    outlines.areas[0].rings[0][:] += 5000
    with raises_code("polygons_outside_image"):
        exchange.import_outlines(ann, slide_id, outlines, kinds)


def test_a_duplicate_is_refused_and_a_damaged_slide_stops_no_other(study, model_path, tmp_path):
    with raises_code("duplicate_slide"):
        intake.upload_slide(study, "copy.TIFF", io.BytesIO((tmp_path / "slide-0.tif").read_bytes()), "A")
    assert len([*study.files.folder.glob("*/*")]) == 1
    add_phantom(study, "B", 1)
    study.files.path(intake.list_slides(study)[0]["slide_file"]).write_bytes(b"II*\0damaged")
    models.import_slide_model(study, model_path, "Colors")
    catch_up(study)
    assert [(bool(row["fault"]), row["glomerulus_count"]) for row in intake.list_slides(study)] == [
        (True, None),
        (False, 4),
    ]


def test_a_corrected_scale_discards_the_prediction_and_keeps_the_labels(analyzed_study, ann):
    change_labels(ann, 1, [CORTEX])
    intake.set_slide_scale(ann, 1, 2500)
    assert get_values(ann) == (None, None, None)
    assert [error.code for error in get_case(ann, 1).blockers] == ["slide_pending", "empty_case"]
    catch_up(analyzed_study)
    assert intake.list_slides(ann)[0]["reference_area_mm2"] == pytest.approx(
        1200 * 400 * 0.0025**2, TISSUE_TOLERANCE
    )


def test_signed_report_has_the_figures_and_a_later_verdict_flags_it(analyzed_study, ann):
    change_labels(ann, 1, [CORTEX])
    editing.set_slide_figure(ann, 1, "ifta_percent", " 35 %")
    signing.sign_case(ann, 1)
    # The interval of 1 in 4 is 0.6% to 80.6%.
    expected = "4 glomeruli, 1 globally sclerotic (25%; 95% interval 1–81%); IFTA in 35% of the cortex."
    assert f"Light microscopy: {expected} {UNCHECKED_COUNTS}" in get_case(ann, 1).reports[0]["paragraph"]
    assert expected in " ".join(
        PdfReader(io.BytesIO(signing.export_signed_pdf(ann, 1, 1))).pages[0].extract_text().split()
    )
    judge(ann, phantom.OPEN_CENTERS[0], LabelKind.GLOMERULUS)
    assert get_case(ann, 1).state is CaseState.SIGNED
    judge(ann, phantom.OPEN_CENTERS[0], LabelKind.SCLEROTIC)
    assert get_case(ann, 1).state is CaseState.NEEDS_AMENDMENT


def test_typed_figures_are_validated_and_reach_the_analysis(study, ann):
    for field, text, code in [
        ("ifta_percent", "10-20", "invalid_slide_figure"),
        ("ifta_percent", "120", "invalid_ifta"),
    ]:
        with raises_code(code):
            editing.set_slide_figure(ann, 1, field, text)
    editing.set_slide_figure(ann, 1, "slide_sclerotic_count", "3")
    assert "invalid_glomerulus_count" in [error.code for error in get_case(ann, 1).blockers]
    editing.set_slide_figure(ann, 1, "slide_glomerulus_count", "12")
    editing.set_slide_figure(ann, 1, "ifta_percent", "12,5")
    assert not get_case(ann, 1).blockers
    row = get_live_analysis(study, Selection(), []).tables["biopsy_slides"].iloc[0]
    assert (row["sclerotic_fraction"], row["ifta_fraction"], row["is_typed"]) == (0.25, 0.125, True)


def test_an_assessment_that_was_signed_without_the_slide_fields_is_read(ann):
    assessment = get_case(ann, 1).assessment
    stored = json.loads(json.dumps(convert_to_stored(assessment)))
    del stored["slides"], stored["proposals"]["ifta_percent"]
    assert parse_stored(Assessment, stored) == assessment


def test_a_reading_is_blind_only_before_any_sight_of_outlines(analyzed_study, ann):
    save_slide_reading(ann, 1, glomerulus_count=4, sclerotic_count=1)
    open_slide_review(ann, 1)
    save_slide_reading(ann, 1, glomerulus_count=4, sclerotic_count=1)
    assert get_slide_reading(ann, 1)[0]["blind"]
    save_slide_reading(ann, 1, glomerulus_count=5, sclerotic_count=1)
    assert not get_slide_reading(ann, 1)[0]["blind"]


def test_model_is_scored_on_independent_outlines_and_compared_with_readers(analyzed_study, ann):
    study = analyzed_study
    for seed, patient_id in enumerate("BC", start=1):
        add_phantom(study, patient_id, seed, site="North")
    catch_up(study)
    for slide_id, count in enumerate((4, 5, 6), start=1):
        save_slide_reading(ann, slide_id, glomerulus_count=count, sclerotic_count=1)
    change_labels(ann, 2, [*TRUE_OUTLINES[1:], COMPLETE])  # so that one detection is false
    open_slide_review(ann, 3)
    change_labels(ann, 3, [COMPLETE])
    tables = get_live_analysis(study, Selection(), ["slides"], finished=True).tables
    scores = tables["slide_site_scores"].set_index("group").loc["North"]
    assert (scores["slides"], scores["object_f1"]) == (1, pytest.approx(6 / 7))
    agreement = tables["slide_agreement"].set_index("slide_metric").loc["glomerulus_count"]
    assert (agreement["is_model"], agreement["difference"]) == (True, -1)
    slide_tables = {name: table for name, table in tables.items() if "slide" in name}
    assert build_data_dictionary(slide_tables).query("meaning.isna()")["column"].tolist() == []
    for name, query in [
        ("light_microscopy", {}),
        ("slides", {}),
        ("slide_models", {}),
        ("slide_reading", {}),
        ("case", {"biopsy": 1, "view": "slides"}),
    ]:
        assert not run_page(name, study, query=query).error


def test_held_out_slides_are_not_trained_on(study, ann):
    change_labels(ann, 1, [*TRUE_OUTLINES, COMPLETE])
    hold_out_patients(study, ["A"])
    with raises_code("no_training_data"):
        start_slide_training(study)


def test_erasure_follows_a_moved_slide(analyzed_study, ann):
    study = analyzed_study
    change_labels(ann, 1, TRUE_OUTLINES)
    save_slide_reading(ann, 1, glomerulus_count=4)
    enrol_patients(study, Enrolment("B"))
    intake.move_slide(study, 1, "B")
    erase_patient(study, "B", "consent withdrawn")
    for name in (
        "slides",
        "slide_labels",
        "slide_predictions",
        "slide_figures",
        "slide_scores",
        "slide_readings",
    ):
        assert fetch_rows(study, f"FROM {name}") == []
    assert (
        fetch_rows(study, "FROM audit WHERE file_name IS NOT NULL OR subject = 'Slide 1' AND NOT erased")
        == []
    )
    assert [path.suffix for path in study.files.folder.glob("*/*")] == [".onnx"]
    assert check(study) == []
