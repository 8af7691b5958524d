"""Who may work on a case, and when it can be changed."""

from dataclasses import replace
from typing import Any

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import cases, micrographs
from gbmcore.store.cases import CaseRow
from gbmcore.store.micrographs import ImageRecord
from gbmcore.store.sql import Sql
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role

CASE_ROLES = (Role.COORDINATOR, Role.PATHOLOGIST)


def grant_coordinator_role(study: Study) -> Study:
    """Return `study` for the same user, who may then call the cohort's use cases on behalf of a case."""
    return study.with_user(replace(study.user, roles=study.user.roles | {Role.COORDINATOR}))


def is_locked(row: CaseRow) -> bool:
    """Return whether the case is signed, with no amendment in progress."""
    return row["version"] > 0 and row["amendment_reason"] is None


def fetch_case_row(sql: Sql, biopsy_id: int) -> CaseRow:
    row = cases.fetch_case(sql, biopsy_id)
    if row is None:
        raise InvalidInputError(
            "This case is not in the study. Its patient may have been withdrawn or erased.",
            code="unknown_case",
        )
    return row


def fetch_editable_case(sql: Sql, biopsy_id: int) -> CaseRow:
    """Return the case's row, or raise ConflictError if it is locked."""
    row = fetch_case_row(sql, biopsy_id)
    if is_locked(row):
        raise ConflictError(
            f"This case has been signed by {row['signed_by']}. A pathologist must start an amendment to "
            "change it.",
            code="case_signed",
        )
    return row


def fetch_editable_image(sql: Sql, image_id: int) -> ImageRecord:
    """Return the image's record, or raise ConflictError if its case is locked."""
    (image,) = micrographs.fetch_images(sql, [image_id])
    fetch_editable_case(sql, image["biopsy_id"])
    return image


def audit_case(study: Study, action: str, row: CaseRow, **values: Any) -> None:
    study.audit(action, patient_id=row["patient_id"], subject=f"biopsy {row['biopsy']}", **values)
