"""Opening one case, which ends its reader's blinding, and what stands between it and a signature."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gbmcore.biopsy.assessment import Assessment
from gbmcore.biopsy.slides import format_form_figures
from gbmcore.biopsy.terms import FindingsForm, validate_form
from gbmcore.errors import ConflictError, GbmError, InvalidInputError
from gbmcore.statistics.light_microscopy import SlideFigures
from gbmcore.store import cases, signed_reports
from gbmcore.store.cases import CaseRow
from gbmcore.store.files import FileStore
from gbmcore.store.signed_reports import SignedImageRow, SignedReportRow
from gbmcore.stored_keys import convert_to_stored, parse_stored
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.cases.access import CASE_ROLES, audit_case, fetch_case_row, is_locked
from gbmcore.study.cases.images import CaseImage, ImageStatus, format_labels
from gbmcore.study.cases.inputs import CaseInputs, assess_inputs, fetch_inputs
from gbmcore.study.cases.states import CaseState, find_outdated_cases, get_state
from gbmcore.study.handle import Study
from gbmcore.study.results.caching import compute_digest
from gbmcore.study.roles import Role, require_roles
from gbmcore.study.slides.state import get_figures, record_sighting

_BLOCKERS_BY_STATUS = {
    ImageStatus.NO_SCALE: "Confirm the scale of {}.",
    ImageStatus.SCALE_CONFLICT: "Resolve the conflict between the scale and the scale bar of {}.",
    ImageStatus.PENDING: "Wait for the measurement of {}.",
    ImageStatus.UNCHECKED: "Check {}.",
}


class BlindReadingError(ConflictError):
    """The user has yet to read images of the case blind. `tasks` maps each image id to its tasks."""

    code = "blind_reading_pending"

    def __init__(self, tasks: Mapping[int, Sequence[str]]) -> None:
        super().__init__("This case has images that you have yet to read blind.")
        self.tasks = tasks


@dataclass(frozen=True)
class Case:
    inputs: CaseInputs
    files: FileStore
    state: CaseState
    reports: Sequence[SignedReportRow]  # oldest first
    signed_images: Sequence[SignedImageRow]  # of every version
    unsaved_image_ids: Sequence[int]  # on which the user has a draft or unfinished calipers

    @property
    def row(self) -> CaseRow:
        return self.inputs.row

    @property
    def biopsy_id(self) -> int:
        return self.row["biopsy_id"]

    @property
    def images(self) -> Sequence[CaseImage]:
        return self.inputs.images

    @property
    def is_locked(self) -> bool:
        return is_locked(self.row)

    def select_images(self, *statuses: ImageStatus) -> list[CaseImage]:
        return [image for image in self.images if image.status in statuses]

    @cached_property
    def assessment(self) -> Assessment | None:
        """The current result, or None while an image is pending or its scale conflicts with its bar."""
        if self.select_images(ImageStatus.PENDING, ImageStatus.SCALE_CONFLICT):
            return None
        return assess_inputs(self.files, self.inputs)

    @cached_property
    def form(self) -> FindingsForm:
        """The fields that a pathologist has set, and the proposals for the others."""
        proposals = self.assessment.proposals if self.assessment else FindingsForm()
        return parse_stored(FindingsForm, convert_to_stored(proposals) | json.loads(self.row["findings"]))

    @property
    def digest(self) -> str:
        """A hash of the measurements and findings, by which a signature proves what its signer saw."""
        return compute_digest([self.inputs.digest, self.row["findings"], self.row["version"]])

    @cached_property
    def blockers(self) -> list[GbmError]:
        """The reasons why the user cannot sign the case yet."""
        blockers: list[GbmError] = [
            ConflictError(message.format(format_labels(images)), code=f"image_{status}")
            for status, message in _BLOCKERS_BY_STATUS.items()
            if (images := self.select_images(status))
        ]
        if unsaved := [image for image in self.images if image.image_id in self.unsaved_image_ids]:
            message = f"Save or discard your unfinished work on {format_labels(unsaved)}."
            blockers.append(ConflictError(message, code="unsaved_work"))
        if any(row["is_pending"] for row in self.inputs.slides):
            blockers.append(ConflictError("Wait for the analysis of the slides.", code="slide_pending"))
        has_images = any(image.is_included for image in self.images)
        if not (has_images or self.inputs.hand_readings or format_form_figures(self.form)):
            blockers.append(
                ConflictError(
                    "Add a micrograph, a hand measurement or the figures of light microscopy.",
                    code="empty_case",
                )
            )
        if self.assessment:
            try:
                validate_form(self.form)
            except InvalidInputError as error:
                blockers.append(error)
        return blockers


@require_roles(*CASE_ROLES)
def open_case(study: Study, biopsy_id: int, *, end_blinding: bool = False) -> Case:
    """Return the case as `get_case` does, and audit that the user opened it.

    With `end_blinding`, the user gives up the blind readings that would raise BlindReadingError.
    """
    case = _load_case(study, biopsy_id, end_blinding=end_blinding)
    with study.transaction(quiet=True) as sql:
        details = {"ended_blinding": True} if end_blinding else None
        audit_case(study, "open case", fetch_case_row(sql, biopsy_id), new=details)
    return case


@require_roles(*CASE_ROLES)
def get_case(study: Study, biopsy_id: int) -> Case:
    """Return the case, and record that the user is unblinded to its images.

    Raise BlindReadingError if the user has yet to draw or measure one of them blind.
    """
    return _load_case(study, biopsy_id, end_blinding=False)


def _load_case(study: Study, biopsy_id: int, *, end_blinding: bool) -> Case:
    with study.read_transaction() as sql:
        (inputs,) = fetch_inputs(sql, [fetch_case_row(sql, biopsy_id)])
        reports, signed_images = [], []
        if inputs.row["version"]:
            reports = signed_reports.fetch_reports(sql, biopsy_id)
            signed_images = signed_reports.fetch_signed_images(sql, biopsy_id)
        included_ids = [image.image_id for image in inputs.images if image.is_included]
        unsaved_ids = cases.fetch_unsaved_image_ids(sql, included_ids, study.user.name)
    _record_unblinding(study, [*included_ids, *(row["image_id"] for row in signed_images)], end_blinding)
    for slide in inputs.slides:
        if get_figures(slide) != SlideFigures():
            record_sighting(study, slide["slide_id"], "labels")
    is_outdated = is_locked(inputs.row) and bool(find_outdated_cases(study, [inputs]))
    state = get_state(inputs.row, inputs.images, is_outdated=is_outdated)
    return Case(inputs, study.files, state, reports, signed_images, unsaved_ids)


def _record_unblinding(study: Study, image_ids: Sequence[int], end_blinding: bool) -> None:
    if study.user.has(Role.PATHOLOGIST) and not end_blinding:
        with study.read_transaction() as sql:
            if tasks := cases.fetch_blind_tasks(sql, image_ids, study.user.name):
                raise BlindReadingError(tasks)
    record_unblinding(study, image_ids, "prediction")
    record_unblinding(study, image_ids, "thickness")
