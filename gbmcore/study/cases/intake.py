"""Starting a case from uploaded files."""

import re
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from gbmcore.biopsy.file_names import parse_glomerulus
from gbmcore.biopsy.inputs import Subject
from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.micrograph import FORMATS
from gbmcore.store import patients
from gbmcore.store.micrographs import fetch_patient_images
from gbmcore.study import parsers
from gbmcore.study.cases.access import CASE_ROLES, fetch_editable_case, grant_coordinator_role
from gbmcore.study.cases.processing import start_processing
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.cohort.roster import select_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.importing import uploads as batches
from gbmcore.study.importing.matching import Match
from gbmcore.study.importing.micrographs import filter_micrograph_names
from gbmcore.study.importing.uploads import UploadReport
from gbmcore.study.roles import require_roles


class BiopsyChoiceError(InvalidInputError):
    """The patient has several biopsies or has micrographs, so the user must say which biopsy is meant."""

    code = "ambiguous_biopsy"

    def __init__(self, patient_id: str, labels: list[str]) -> None:
        super().__init__(
            f"Patient {patient_id} is already in the study, with biopsy {', '.join(labels)}. "
            "Say which biopsy these micrographs belong to."
        )
        self.labels = labels
        self.new_label = next(
            str(number) for number in range(len(labels) + 1, 2 * len(labels) + 2) if str(number) not in labels
        )


@require_roles(*CASE_ROLES)
def start_case(
    study: Study,
    uploads: Mapping[str, BinaryIO],
    *,
    patient_id: str,
    biopsy: str | None = None,
    pixel_size: PixelSize | None = None,
    scales: Mapping[str, PixelSize] | None = None,
    subject: Subject | None = None,
    confirmed: bool = False,
) -> int:
    """Start adding and measuring the micrographs in `uploads`, and return the id of their biopsy.

    The patient and the biopsy are enrolled if they are new; `confirmed` is that of `enrol_patients`. Without
    `biopsy`, BiopsyChoiceError is raised unless the patient is new or has one biopsy with no micrograph.
    `pixel_size` applies to files that state no scale, and `scales`, by upload name, replace the files' own.
    The known values of `subject` are written to the patient's record.
    """
    prefix = _find_common_directory(uploads)
    uploads = {name.removeprefix(prefix): file for name, file in uploads.items()}
    names = sorted(filter_micrograph_names(uploads), key=_get_natural_sort_key)
    if not names:
        raise InvalidInputError(f"None of these files is a micrograph ({FORMATS}).", code="no_micrograph")
    coordinator = grant_coordinator_role(study)
    batches.dismiss_upload_report(coordinator)
    if batches.get_upload_report(coordinator):
        raise ConflictError(
            "Your previous upload is still being added. Try again in a moment.", code="upload_exists"
        )
    patient_id, biopsy = parsers.parse_label(patient_id) or "", parsers.parse_serial(biopsy or "")
    enrolment = Enrolment(patient_id, biopsy=biopsy, **vars(subject or Subject()))
    with study.transaction() as sql:
        labels = [row["biopsy"] for row in patients.fetch_patient_biopsies(sql, patient_id)]
        if biopsy is None and (len(labels) > 1 or fetch_patient_images(sql, patient_id)):
            raise BiopsyChoiceError(patient_id, labels)
        enrol_patients(coordinator, enrolment, confirmed=confirmed)
        biopsy_id = select_biopsy(patient_id, patients.fetch_patient_biopsies(sql, patient_id), biopsy)[
            "biopsy_id"
        ]
        biopsy = fetch_editable_case(sql, biopsy_id)["biopsy"]
    matches = [
        Match(
            name,
            patient_id,
            biopsy,
            parse_glomerulus(name),
            confirmed_scale=(scales or {}).get(prefix + name),
        )
        for name in names
    ]
    upload = batches.start_upload(coordinator, uploads, matches, pixel_size=pixel_size)
    start_processing(study, biopsy_id, upload=upload)
    return biopsy_id


@require_roles(*CASE_ROLES)
def get_case_upload(study: Study, biopsy_id: int) -> UploadReport | None:
    """Return the user's upload batch, if it is of this case alone."""
    report = batches.get_upload_report(grant_coordinator_role(study))
    return report if report and report.biopsy_ids == {biopsy_id} else None


@require_roles(*CASE_ROLES)
def dismiss_case_upload(study: Study) -> None:
    batches.dismiss_upload_report(grant_coordinator_role(study))


def _find_common_directory(names: Iterable[str]) -> str:
    """Return the dropped directory as "name/", or "". It can be named by accession number."""
    prefixes = {name[: name.find("/") + 1] for name in names}
    return prefixes.pop() if len(prefixes) == 1 else ""


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that orders "img2" before "img10", as a microscope numbers its files."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))
    ]
