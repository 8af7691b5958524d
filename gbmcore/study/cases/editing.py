"""Editing a case's details and findings, and grouping or excluding its images.

The audit trail names the text fields that changed but not their values, which can identify the patient.
"""

import json
import re
from datetime import date, timedelta
from typing import Any

from gbmcore.biopsy.terms import FORM_FIELDS, FindingsForm
from gbmcore.errors import InvalidInputError
from gbmcore.statistics.light_microscopy import validate_figures
from gbmcore.store import cases, settings
from gbmcore.store.cases import CaseRow
from gbmcore.store.micrographs import fetch_patient_images
from gbmcore.store.sql import Sql
from gbmcore.stored_keys import convert_to_stored, parse_stored
from gbmcore.study import parsers
from gbmcore.study.cases.access import (
    CASE_ROLES,
    audit_case,
    fetch_editable_case,
    fetch_editable_image,
    grant_coordinator_role,
)
from gbmcore.study.cohort import images, patients
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

MIN_BIOPSY_DATE = date(1950, 1, 1)


@require_roles(*CASE_ROLES)
def set_subject(study: Study, biopsy_id: int, field: str, value: str | float | None) -> None:
    """Set `field`, one of sex, age_years and preparation, in the patient's record. None clears it."""
    if field not in ("sex", "age_years", "preparation"):
        raise InvalidInputError(f"A case has no field {field!r}.", code="unknown_field")
    values: dict[str, Any] = {field: value}
    with study.transaction() as sql:
        row = fetch_editable_case(sql, biopsy_id)
        patients.update_patient(
            grant_coordinator_role(study), row["patient_id"], biopsy=row["biopsy"], **values
        )


@require_roles(*CASE_ROLES)
def set_accession_number(study: Study, biopsy_id: int, accession_number: str) -> None:
    _set_text(study, biopsy_id, "accession_number", parsers.parse_label(accession_number))


@require_roles(*CASE_ROLES)
def set_biopsy_date(study: Study, biopsy_id: int, text: str) -> None:
    """Set the date from ISO 8601 `text`, since 03/04 is a different day in different countries."""
    text = parsers.normalize_word(text)
    try:
        biopsy_date = date.fromisoformat(text) if text else None
    except ValueError as error:
        raise InvalidInputError(
            f"Write the biopsy date as year-month-day, such as 2026-03-31, and not “{text}”.",
            code="invalid_biopsy_date",
        ) from error
    latest_date = date.today() + timedelta(days=1)  # the user's time zone may be ahead of the server's
    if biopsy_date and not MIN_BIOPSY_DATE <= biopsy_date <= latest_date:
        raise InvalidInputError(
            f"The biopsy date must lie between {MIN_BIOPSY_DATE.year} and today, and {biopsy_date} does not.",
            code="invalid_biopsy_date",
        )
    _set_text(study, biopsy_id, "biopsy_date", biopsy_date)


@require_roles(Role.PATHOLOGIST)
def set_comment(study: Study, biopsy_id: int, comment: str) -> None:
    _set_text(study, biopsy_id, "comment", parsers.parse_text(comment))


@require_roles(Role.PATHOLOGIST)
def set_finding(study: Study, biopsy_id: int, field: str, value: str | float | list[str] | None) -> None:
    """Overrule the proposal for `field` of FindingsForm. Contradictory fields block the signature."""
    blank = convert_to_stored(FindingsForm())
    terms = next((each.terms for each in FORM_FIELDS if each.name == field), None)
    try:
        value = convert_to_stored(parse_stored(FindingsForm, blank | {field: value}))[field]
    except (KeyError, ValueError) as error:
        raise InvalidInputError(f"The finding {field!r} cannot be {value!r}.", code="unknown_term") from error
    if terms and value and not set(value if isinstance(value, list) else [value]) <= terms.keys():
        raise InvalidInputError(f"The finding {field!r} cannot be {value!r}.", code="unknown_term")
    with study.transaction() as sql:
        row = fetch_editable_case(sql, biopsy_id)
        _set_findings(study, sql, row, json.loads(row["findings"]) | {field: value})


@require_roles(Role.PATHOLOGIST)
def set_slide_figure(study: Study, biopsy_id: int, field: str, text: str) -> None:
    """Set a light-microscopy `field` of FindingsForm from typed `text`. Blank means not assessed."""
    text = parsers.normalize_word(text).removesuffix("%").strip()
    is_percent = field == "ifta_percent"
    if text and not re.fullmatch(r"\d{1,3}([.,]\d{1,2})?" if is_percent else r"\d{1,5}", text, re.ASCII):
        expected = "one percentage, such as 20" if is_percent else "a whole number"
        raise InvalidInputError(f"Type {expected}, and not “{text}”.", code="invalid_slide_figure")
    value = float(text.replace(",", ".")) if text else None
    validate_figures(None, None, value / 100 if is_percent and value else None)
    set_finding(study, biopsy_id, field, value)


@require_roles(Role.PATHOLOGIST)
def reset_findings(study: Study, biopsy_id: int) -> None:
    """Let every field of the form follow the proposals again."""
    with study.transaction() as sql:
        _set_findings(study, sql, fetch_editable_case(sql, biopsy_id), {})


@require_roles(*CASE_ROLES)
def set_laboratory_name(study: Study, name: str) -> None:
    """Set the name that is printed on the reports that are signed from here on."""
    name = parsers.parse_label(name) or ""
    with study.transaction() as sql:
        if name != (old := study.settings.laboratory_name):
            settings.write_settings(sql, laboratory_name=name)
            study.audit("change settings", old={"laboratory_name": old}, new={"laboratory_name": name})


@require_roles(*CASE_ROLES)
def assign_glomerulus(study: Study, image_id: int, glomerulus: str) -> None:
    """Put one image in `glomerulus`, or in none if that is blank."""
    with study.transaction() as sql:
        fetch_editable_image(sql, image_id)
        images.set_glomerulus(grant_coordinator_role(study), image_id, glomerulus)


@require_roles(*CASE_ROLES)
def start_glomerulus(study: Study, image_id: int) -> None:
    """Give a new number to `image_id` and the images that directly follow it in its glomerulus.

    Micrographs are taken one glomerulus at a time. So if no image of the case has a glomerulus yet, those
    before `image_id` become the first.
    """
    coordinator = grant_coordinator_role(study)
    with study.transaction() as sql:
        first = fetch_editable_image(sql, image_id)
        siblings = [
            image
            for image in fetch_patient_images(sql, first["patient_id"])
            if image["biopsy_id"] == first["biopsy_id"]
        ]
        labels, index = {image["glomerulus"] for image in siblings}, siblings.index(first)
        if first["glomerulus"] and all(
            each["glomerulus"] != first["glomerulus"] for each in siblings[:index]
        ):
            return  # it already starts one
        if labels == {None} and index:
            labels.add("1")
            for image in siblings[:index]:
                images.set_glomerulus(coordinator, image["image_id"], "1")
        new_label = next(str(number) for number in range(1, len(labels) + 2) if str(number) not in labels)
        for image in siblings[index:]:
            if image["glomerulus"] != first["glomerulus"]:
                break
            images.set_glomerulus(coordinator, image["image_id"], new_label)


@require_roles(*CASE_ROLES)
def exclude_case_image(study: Study, image_id: int, reason: str | None) -> None:
    """Exclude an image from its case and the study for `reason`; None includes it again."""
    with study.transaction() as sql:
        fetch_editable_image(sql, image_id)
        images.exclude_image(grant_coordinator_role(study), image_id, reason)


def _set_text(study: Study, biopsy_id: int, column: str, value: str | date | None) -> None:
    with study.transaction() as sql:
        row = fetch_editable_case(sql, biopsy_id)
        if row.get(column) != value:
            cases.update_case(sql, biopsy_id, **{column: value})
            audit_case(study, "edit case", row, new={"changed": column.replace("_", " ")})


def _set_findings(study: Study, sql: Sql, row: CaseRow, findings: dict[str, Any]) -> None:
    if findings != (old := json.loads(row["findings"])):
        cases.update_case(sql, row["biopsy_id"], findings=json.dumps(findings))
        audit_case(study, "edit findings", row, old=old or None, new=findings or None)
