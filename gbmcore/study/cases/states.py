"""The state of each case, including whether its signed report still gives its result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from gbmcore.biopsy.assessment import Assessment
from gbmcore.biopsy.text import has_same_result
from gbmcore.errors import InvalidFileError
from gbmcore.store import cases, signed_reports
from gbmcore.store.cases import CaseRow
from gbmcore.store.signed_reports import ComparisonRow, SignedReportRow
from gbmcore.stored_keys import parse_stored
from gbmcore.study.cases.access import CASE_ROLES, is_locked
from gbmcore.study.cases.images import CaseImage, ImageStatus, fetch_images_by_biopsy
from gbmcore.study.cases.inputs import CaseInputs, assess_inputs, fetch_inputs
from gbmcore.study.handle import Study
from gbmcore.study.roles import require_roles


class CaseState(StrEnum):
    NEEDS_SCALE = "needs_scale"
    TO_CHECK = "to_check"
    READY = "ready"
    SIGNED = "signed"
    NEEDS_AMENDMENT = "needs_amendment"
    AMENDING = "amending"


@dataclass(frozen=True)
class CaseSummary:
    """A row of the list of cases. It holds no result, so that the list unblinds nobody."""

    row: CaseRow
    state: CaseState
    image_count: int  # included images
    checked_count: int
    changed_at: datetime | None  # when an image was last added or the case was last signed


@require_roles(*CASE_ROLES)
def list_cases(study: Study, on_progress: Callable[[float], object] | None = None) -> list[CaseSummary]:
    """Return the cases that need an amendment, then the others, newest first.

    `on_progress` receives the fraction done while signed cases whose inputs have changed are assessed again.
    """
    with study.read_transaction() as sql:
        rows = cases.fetch_cases(sql)
        images = fetch_images_by_biopsy(sql, [row["biopsy_id"] for row in rows])
        locked_rows = [row for row in rows if is_locked(row)]
        locked = fetch_inputs(sql, locked_rows, images) if locked_rows else []
    outdated_ids = find_outdated_cases(study, locked, on_progress)
    summaries = []
    for row in rows:
        included = [image for image in images[row["biopsy_id"]] if image.is_included]
        times = [row["signed_at"], *(image.row["added_at"] for image in images[row["biopsy_id"]])]
        summaries.append(
            CaseSummary(
                row,
                get_state(row, included, is_outdated=row["biopsy_id"] in outdated_ids),
                len(included),
                sum(image.status is ImageStatus.CHECKED for image in included),
                max(filter(None, times), default=None),
            )
        )
    return sorted(
        summaries,
        key=lambda each: (each.state is CaseState.NEEDS_AMENDMENT, each.changed_at or datetime.min),
        reverse=True,
    )


def get_state(row: CaseRow, images: Sequence[CaseImage], *, is_outdated: bool) -> CaseState:
    if is_locked(row):
        return CaseState.NEEDS_AMENDMENT if is_outdated else CaseState.SIGNED
    if row["version"]:
        return CaseState.AMENDING
    statuses = {image.status for image in images} - {ImageStatus.EXCLUDED}
    if statuses & {ImageStatus.NO_SCALE, ImageStatus.SCALE_CONFLICT}:
        return CaseState.NEEDS_SCALE
    return CaseState.TO_CHECK if statuses - {ImageStatus.CHECKED} else CaseState.READY


def parse_assessment(report: SignedReportRow) -> Assessment:
    return parse_stored(Assessment, json.loads(report["assessment"]))


def find_outdated_cases(
    study: Study, signed: Sequence[CaseInputs], on_progress: Callable[[float], object] | None = None
) -> set[int]:
    """Return the biopsy ids of those `signed` cases whose result differs from their newest report's.

    Each comparison is stored with the digest of its inputs. A case that is being measured keeps its last one.
    """
    versions = {inputs.row["biopsy_id"]: inputs.row["version"] for inputs in signed}
    with study.read_transaction() as sql:
        stored = signed_reports.fetch_comparisons(sql, list(versions))
    stale = [
        inputs
        for inputs in signed
        if not inputs.is_pending and stored[inputs.row["biopsy_id"]]["inputs_digest"] != inputs.digest
    ]
    comparisons = []
    for index, inputs in enumerate(stale):
        if on_progress:
            on_progress(index / len(stale))
        if comparison := _compare_with_report(study, inputs):
            comparisons.append(comparison)
    if comparisons:
        with study.transaction(quiet=True) as sql:
            signed_reports.upsert_comparisons(sql, comparisons, versions)
    stored |= {comparison["biopsy_id"]: comparison for comparison in comparisons}
    return {biopsy_id for biopsy_id, comparison in stored.items() if comparison["differs"]}


def _compare_with_report(study: Study, inputs: CaseInputs) -> ComparisonRow | None:
    """Return None if the case has been erased, or one of its files is damaged, which `gbm check` reports."""
    with study.read_transaction() as sql:
        reports = signed_reports.fetch_reports(sql, inputs.row["biopsy_id"])
    if not reports:
        return None
    try:
        current = assess_inputs(study.files, inputs)
    except InvalidFileError:
        return None
    differs = not has_same_result(parse_assessment(reports[-1]), current)
    return {"biopsy_id": inputs.row["biopsy_id"], "inputs_digest": inputs.digest, "differs": differs}
