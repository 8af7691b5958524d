"""A site-confined account gets nothing of another site from any use case, route or page.

Each is called with the other site's ids and records. Its outcome must contain no marker, and must equal its
outcome in the control study, which has no other site: so no count or message depends on the other site.
"""

import asyncio
import importlib
import inspect
import io
import json
import re
import threading
from annotationlib import Format
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np
import pytest
from starlette.requests import Request
from starlette.responses import Response

import gbmcore
from benchmarks.support.band_study import NM_PER_PX, SHAPE, create_band_mask, write_band
from benchmarks.support.enrolment import fetch_rows
from gbmcore.errors import GbmError
from gbmcore.imaging import Box, PixelSize, encode_mask_png
from gbmcore.imaging.annotations import AREA, Shape
from gbmcore.reports.export import create_export_zip
from gbmcore.store.calibrations import ImagingSetup
from gbmcore.structures.glomeruli.labels import LabelKind
from gbmcore.study.annotation.barrier import BarrierBase, BarrierFinding
from gbmcore.study.annotation.barrier_drafts import BarrierChange
from gbmcore.study.annotation.bulk.importer import ImportOptions
from gbmcore.study.annotation.bulk.sources import SourceFile
from gbmcore.study.annotation.drafts import DraftChange
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.cases.case import get_case
from gbmcore.study.cases.processing import start_processing
from gbmcore.study.cohort.calibrations import Calibration
from gbmcore.study.cohort.images import get_image_record
from gbmcore.study.cohort.patients import Enrolment
from gbmcore.study.confinement import SITE_USE_CASES, is_site_use_case
from gbmcore.study.importing.matching import Match
from gbmcore.study.importing.sheets import clinical_records, records
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.results import delivery
from gbmcore.study.results.live import get_live_analysis
from gbmcore.study.results.tables import Selection
from gbmcore.study.results.thickness import get_patient_thickness
from gbmcore.study.review.verdicts import Verdict
from gbmcore.study.slides.exchange import OutlineFile
from gbmcore.study.slides.labelling import LabelChange
from gbmcore.web.application import create_routes
from gbmcore.web.auth import sign_in
from gbmcore.web.navigation import PAGES, SITE_PAGES
from gbmcore.web.viewer.tasks import get_owner_key
from tests.errors import raises_code
from tests.pages import run_page
from tests.sites.two_sites import (
    LINES,
    OTHER,
    OWN,
    fetch_foreign_rows,
    find_markers,
    get_confined_study,
    serialize_value,
)

pytestmark = pytest.mark.slow

# What must be refused, stated independently of SITE_USE_CASES. A new use case belongs in one of the two.
STUDY_WIDE_MODULES = (
    *("accounts.invitations", "accounts.users", "audit_trail", "backup", "cohort.erasure", "demo.history"),
    *("importing.paths", "sheets.mapping_file", "jobs.lifecycle", "jobs.training", "jobs.training_set"),
    *("overview", "review.assignments", "review.model_regression", "review.models", "settings"),
    *("jobs.slide_training", "slides.models"),
)
STUDY_WIDE_FUNCTIONS = {
    *("run_demo_filler", "export_annotations", "import_annotations", "set_laboratory_name"),
    *("save_calibration", "delete_calibration", "rename_patient", "add_slide"),
    *("list_memberships", "choose_core_set", "choose_held_out", "hold_out_patients", "hold_out_site"),
    *("list_held_out_sites", "update_held_out", "edit_variable", "remove_variable", "save_mapping"),
    *(
        "list_image_faults",
        "retry_measurement",
        "start_scheduler",
        "list_rounds",
        "open_round",
        "close_round",
    ),
    *("freeze_analysis", "load_frozen_analysis"),
    *("list_sites", "change_range", "adopt_range", "restore_published_ranges"),
}
VIEWS = {
    "patients": ("upload", "images", "sets"),
    "sheets": ("readings", "image_list", "clinical"),
    "annotations": ("calipers", "export"),
}
# These only format a record that the caller already has.
FORMATTERS = {"preview_paragraph"}
# Times, and the random ids in a figure's HTML.
_VARYING_TEXT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:[\d:.]+|[0-9a-f]{8}-[0-9a-f-]{27}")


def find_use_cases():
    """Return every function of the package that has `require_roles`."""
    root = Path(gbmcore.__file__).parent
    paths = sorted(path for path in root.rglob("*.py") if "@require_roles" in path.read_text("utf-8"))
    modules = [
        importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        for path in paths
    ]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if inspect.isfunction(value) and hasattr(value, "roles") and value.__module__ == module.__name__
    ]


def build_arguments(study, patient, directory):
    """Return arguments that refer to `patient`, by parameter name. A longer key is used in preference."""
    image_id, patient_id = patient.image_id, patient.patient_id
    case, thickness = get_case(study, patient.biopsy_id), get_patient_thickness(study, patient_id)[0]
    mask_id = thickness.images[0].mask.mask_id
    analysis = get_live_analysis(study, Selection(), [])
    tables = analysis.tables | {"images": analysis.tables["images"].query("image_id == @image_id")}
    path = write_band(directory / "new.tif", 9)
    sheet = f"patient_id,diagnosis\n{patient_id},new\n".encode()
    return {
        **dict.fromkeys(["image_id"], image_id),
        **{"image_ids": [image_id, patient.review_image_id], "biopsy_id": patient.biopsy_id},
        **{"patient_id": patient_id, "patient_ids": [patient_id], "biopsy": "1", "add_biopsy.biopsy": "2"},
        **dict.fromkeys(["mask_id", "base_id", "head_id"], mask_id),
        **{"mask_ids": {image_id: mask_id}, "version_id": None, "version": 1, "round": 0},
        **{
            "open_review.image_id": patient.review_image_id,
            "record_verdicts.image_id": patient.review_image_id,
        },
        **dict.fromkeys(["reason", "comment", "accession_number", "token", "stream", "kind"], "text"),
        **dict.fromkeys(["current_password", "new_password"], "lamina rara externa"),
        **dict.fromkeys(["merge", "approved", "check", "with_pixels"], True),
        **{"glomerulus": "3", "text": "2024-01-31", "task": "review", "stage": "review", "masks": "best"},
        **{"set_subject.field": "sex", "set_subject.value": "male", "field": "deposits", "value": None},
        **{
            "finding": BarrierFinding.DEPOSITS,
            "base": BarrierBase(mask_id),
            "change_barrier_draft.changes": [BarrierChange()],
        },
        **{"changes": [DraftChange(True, [0, 10])], "mask": create_band_mask(50), "changed": LINES},
        **{
            "verdicts": [Verdict(1, "accept")],
            "reader": f"{patient.text} reader",
            "box": Box(400, 0, 500, 50),
        },
        **{"edits": {1: None}, "apply": lambda edits: None, "pixel_size": PixelSize(NM_PER_PX + 1)},
        "calibration": Calibration(ImagingSetup("a", "b", 1), SHAPE, PixelSize(NM_PER_PX + 1), None),
        "case": case,
        "image": case.images[0],
        "images": case.images,
        "load_signed_thumbnail.image": case.signed_images[0],
        "load_pixels.image": find_image(study, image_id),
        **dict.fromkeys(
            ["load_thumbnail.image", "load_redacted_pixels.image"], get_image_record(study, image_id)
        ),
        "load_grayscale.file_name": find_image(study, image_id).picture_file,
        **{"displayed": thickness.images[0].mask, "max_side_px": 100, "shape": (64, 96)},
        **{"enrolments": Enrolment(patient_id, notes="new"), "path": path, "target": Match("a", patient_id)},
        **{
            "uploads": {path.name: io.BytesIO(path.read_bytes())},
            "matches": [Match(path.name, patient_id, "1")],
        },
        "files": [f"{patient.text}.tif", f"{patient_id}_1.tif"],
        "import_files.files": [
            SourceFile(f"band-{image_id}.png", lambda: encode_mask_png(create_band_mask(50)))
        ],
        **{"import_files.options": ImportOptions(drawn_by="cat"), "file_format": "png", "file_name": "a.csv"},
        **{"data": sheet, "sheet": read_sheet("a.csv", sheet), "texts": {"eGFR": "5"}},
        "shown": next(each for each in clinical_records.list_values(study) if each.patient_id == patient_id),
        "readings": [each for each in records.list_readings(study) if each.patient_id == patient_id],
        "remove_imported_readings.readings": [(image_id, f"{patient.text} reader")],
        "entries": [each for each in records.list_entries(study) if each.patient_id == patient_id],
        **{"selection": Selection(), "options": Selection(), "parts": [], "render_files": dict},
        **{"analysis": analysis, "rows": tables["images"], "tables": tables},
        "key": delivery.compute_cache_key(study, Selection()),
        **{"slide_id": patient.biopsy_id, "level": 0, "row": 0, "col": 0, "side_px": 100, "nm_per_px": 900},
        **{"set_slide_figure.field": "ifta_percent", "set_slide_figure.text": "20"},
        "change_labels.changes": [LabelChange("a", LabelKind.CORTEX)],
        "outlines": OutlineFile([Shape("a", AREA, [np.array([[0, 0], [90, 0], [90, 90]])])], 0),
        **{"kinds": {"a": LabelKind.CORTEX}, "content": io.BytesIO(b"no slide")},
        "export": delivery.Export({}, 1, [image_id], "best"),
    }


def call_use_case(use_case, study, arguments):
    """Call `use_case` with its required parameters. One that `arguments` lacks raises KeyError."""
    positional, keywords = [], {}
    for parameter in list(inspect.signature(use_case, annotation_format=Format.STRING).parameters.values())[
        1:
    ]:
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            key = f"{use_case.__name__}.{parameter.name}"
            value = arguments[key if key in arguments else parameter.name]
            if parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = value
            else:
                positional.append(value)
    result = use_case(study, *positional, **keywords)
    if isinstance(result, AbstractContextManager):
        with result:
            return None
    return result


def capture_outcome(function, *arguments):
    """Return the result or the error of the call as text, once the threads that it started have ended."""
    earlier_threads = set(threading.enumerate())
    try:
        result = function(*arguments)
    except GbmError as error:
        result = f"error {error.code}: {error}"
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name.endswith(("(_run_batch)", "(_run_worker)")):
            thread.join()
    return _VARYING_TEXT.sub("", serialize_value(result))


def find_leaks(outcome, control_outcome):
    # An error may repeat the id that the caller passed, as it does in the control study.
    leaks = find_markers(outcome.replace(OTHER.patient_id, "").replace(f"{OTHER.text}.tif", ""))
    if outcome != control_outcome:
        index = next(
            i
            for i, pair in enumerate(zip(outcome + "1", control_outcome + "2", strict=False))
            if len(set(pair)) > 1
        )
        leaks += [text[max(0, index - 80) : index + 80] for text in (outcome, control_outcome)]
    return leaks


def test_every_use_case_is_classified_and_study_wide_ones_are_refused(study):
    confined, use_cases = get_confined_study(study), find_use_cases()
    study_wide = [
        each
        for each in use_cases
        if each.__module__.endswith(STUDY_WIDE_MODULES) or each.__name__ in STUDY_WIDE_FUNCTIONS
    ]
    assert [each.__name__ for each in use_cases if is_site_use_case(each) == (each in study_wide)] == []
    assert sum(map(is_site_use_case, use_cases)) == sum(map(len, SITE_USE_CASES.values()))
    for use_case in study_wide:
        with raises_code("site_confined"):
            use_case(confined)


def test_no_use_case_reads_or_changes_another_site(study, control, tmp_path):
    arguments = build_arguments(study, OTHER, tmp_path)  # also fills the unconfined users' caches
    start_processing(study, OTHER.biopsy_id).thread.join()
    with delivery.record_export(
        study,
        delivery.Export(
            {"a": b"unconfined"}, 3, [], "best", cache_key=delivery.compute_cache_key(study, Selection())
        ),
    ):
        arguments["key"] = delivery.compute_cache_key(get_confined_study(study), Selection())
    expected_rows, users = fetch_foreign_rows(study), [get_confined_study(each) for each in (study, control)]
    leaks = {}
    for use_case in filter(is_site_use_case, find_use_cases()):
        outcomes = [capture_outcome(call_use_case, use_case, user, arguments) for user in users]
        if use_case.__name__ not in FORMATTERS and (found := find_leaks(*outcomes)):
            leaks[use_case.__name__] = found
    assert leaks == {}
    assert fetch_foreign_rows(study) == expected_rows


def test_every_site_use_case_works_on_the_own_site(study, tmp_path):
    class RollbackError(Exception):
        pass

    confined, outcomes = get_confined_study(study), {}
    arguments = build_arguments(confined, OWN, tmp_path)
    for use_case in filter(is_site_use_case, find_use_cases()):
        name = use_case.__name__
        if name in ("start_case", "start_upload", "start_processing", "create_export_zip"):
            continue  # the tests below run these, since a worker thread cannot join this transaction
        with suppress(RollbackError), confined.transaction():
            outcomes[name] = capture_outcome(call_use_case, use_case, confined, arguments)
            raise RollbackError
    errors = {name: outcome for name, outcome in outcomes.items() if outcome.startswith("error ")}
    assert [
        name
        for name, error in errors.items()
        if re.match("error (site_confined|unknown_(image|slide|patient|case|mask))", error)
    ] == []
    assert len(errors) < len(outcomes) / 4
    assert {name: markers for name, outcome in outcomes.items() if (markers := find_markers(outcome))} == {}


def test_cached_and_free_text_exports_hold_only_the_own_site(study):
    confined = get_confined_study(study)
    assert find_markers(serialize_value(create_export_zip(study, Selection())))
    for options in ({}, {"free_text": True}):
        content = serialize_value(create_export_zip(confined, Selection(), **options))
        assert f"{OWN.patient_id}," in content
        assert not find_markers(content)
    with raises_code("site_confined"):
        create_export_zip(confined, Selection(), frozen=OTHER.text)


def request_route(route, study, patient):
    """Return the response of `route` to a valid request about `patient`."""
    image_id = patient.review_image_id if "{round" in route.path else patient.image_id
    parameters = {"image_id": image_id, "round": 0, "stage": "review", "name": "viewer.js"}
    parameters |= {"slide_id": patient.biopsy_id, "level": 0, "row": 0, "col": 0, "side_px": 100}
    ((mask_id,),) = fetch_rows(
        study.lift_confinement(), "SELECT max(mask_id) FROM masks WHERE image_id = ?", image_id
    )
    barrier = {
        "finding": "deposits",
        "base": {"mask_id": mask_id or 0, "version_id": None, "proposal_id": None},
    }
    points = [[115, 100], [115, 300]]
    edit = {"number": 1, "runs": [0, 10], "verdicts": [{"patch": 1, "verdict": "accept"}], "line": "b"}
    edit |= {
        "ends": points,
        "tool": "#56B4E960",
        "corners": points,
        "width_px": 5,
        "changes": [{"key": "a", "kind": "cortex"}],
    }
    if "barriers" in route.path:
        edit |= barrier | {"runs": {}}
    body = {"owner": get_owner_key(study), "stream": re.sub(r"\W", "", route.path)[-60:], "base": mask_id}
    body |= {"edits": [edit], "points": points, "image_ids": [patient.review_image_id]}
    body |= {"reader": f"{patient.text} reader"} | (
        barrier | {"action": "save"} if "actions" in route.path else {}
    )

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    path_parameters = {name: parameters[name] for name in route.param_convertors}
    request = Request({"type": "http", "path_params": path_parameters, "state": {"study": study}}, receive)
    response = route.endpoint(request)
    response = response if isinstance(response, Response) else asyncio.run(response)
    return f"{response.status_code} {serialize_value(response.body)}"


def test_no_route_reads_or_changes_another_site(study, control):
    # The sign-in routes return forms and call only the use cases of `accounts`.
    routes = [
        route for route in create_routes() if route.endpoint not in [each.endpoint for each in sign_in.ROUTES]
    ]
    assert len(routes) >= 20
    expected_rows, confined = fetch_foreign_rows(study), get_confined_study(study)
    for route in routes:
        outcome, control_outcome = (
            capture_outcome(request_route, route, user, OTHER)
            for user in (confined, get_confined_study(control))
        )
        assert not find_leaks(outcome, control_outcome), route.path
        if "image_id" in route.path or "slide_id" in route.path:
            assert outcome.startswith("error "), route.path
        own_outcome = capture_outcome(request_route, route, confined, OWN)
        assert not find_markers(own_outcome), route.path
        assert not re.match("error (site_confined|unknown_|invalid_request)", own_outcome), route.path
    assert fetch_foreign_rows(study) == expected_rows


def serialize_page(app):
    return " ".join(
        str(getattr(element, "proto", "")) for block in (app.main, app.sidebar) for element in block
    )


@pytest.mark.parametrize("name", sorted(SITE_PAGES))
def test_no_page_shows_another_site_or_a_refusal(site_template, name):
    confined = get_confined_study(site_template)
    queries = [
        {
            "patient": each.patient_id,
            "biopsy": each.biopsy_id,
            "image": each.image_id,
            "slide": each.biopsy_id,
        }
        for each in (OWN, OTHER)
    ]
    app = run_page(name, confined)
    assert not app.error
    texts = [serialize_page(app)]
    texts += [serialize_page(run_page(name, confined, query={"view": view})) for view in VIEWS.get(name, ())]
    if name in ("case", "patients", "scales", "thickness", "draw", "slide_reading"):
        texts += [serialize_page(run_page(name, confined, query=query)) for query in queries]
    assert not find_markers(" ".join(texts).replace(OTHER.patient_id, ""))
    assert OTHER.patient_id not in texts[0]


def test_study_wide_pages_are_not_registered(site_template):
    confined = get_confined_study(site_template)
    for name in PAGES.keys() - SITE_PAGES:
        assert run_page(name, confined).title[0].value == PAGES["patients"].title, name
