"""Signing a case's report, amending it, and reading the signed versions."""

import json
from datetime import UTC, datetime

from gbmcore.biopsy.overlays import MAX_IMAGE_COUNT, MAX_SIDE_PX, render_report_image
from gbmcore.biopsy.pdf import render_pdf
from gbmcore.biopsy.report import Amendment, BiopsyReport, Identifiers, ReportImage, Signature
from gbmcore.biopsy.text import format_paragraph
from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import cases, signed_reports
from gbmcore.store.signed_reports import SignedImageRow, SignedReportRow
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study import parsers
from gbmcore.study.cases.access import CASE_ROLES, audit_case, fetch_case_row, fetch_editable_case
from gbmcore.study.cases.case import Case, get_case
from gbmcore.study.cases.images import ImageStatus
from gbmcore.study.cases.overlays import load_layers, render_thumbnail
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@require_roles(*CASE_ROLES)
def preview_paragraph(study: Study, case: Case) -> str:
    """Return the paragraph that `case`, which must have an assessment, would be signed with."""
    return format_paragraph(_build_report(study, case))


@require_roles(Role.PATHOLOGIST)
def sign_case(study: Study, biopsy_id: int, *, expected_digest: str | None = None) -> int:
    """Freeze the case's numbers, masks, text and PDF under the user's name, and return the version.

    `expected_digest` is the `Case.digest` that the user saw; a case that differs raises ConflictError.
    """
    case = _get_signable_case(study, biopsy_id, expected_digest)
    signature = Signature(study.user.name, datetime.now(UTC).replace(microsecond=0))
    report = _build_report(study, case, signature, _render_report_images(study, case))
    pdf, version = render_pdf(report), case.row["version"] + 1
    checked = case.select_images(ImageStatus.CHECKED)
    thumbnails = [render_thumbnail(study, case, image).jpeg for image in checked]
    with study.transaction() as sql:
        # Rendering takes a second, during which another user can change or sign the case.
        if _get_signable_case(study, biopsy_id, case.digest).row != case.row:
            raise _create_changed_error()
        row: SignedReportRow = {
            "biopsy_id": biopsy_id,
            "version": version,
            "signed_by": signature.signer,
            "signed_at": signature.signed_at.replace(tzinfo=None),
            "amendment_reason": case.row["amendment_reason"],
            "accession_number": case.row["accession_number"],
            "biopsy_date": case.row["biopsy_date"],
            "assessment": json.dumps(convert_to_stored(report.assessment)),
            "form": json.dumps(convert_to_stored(report.form)),
            "findings": case.row["findings"],
            "comment": case.row["comment"],
            "paragraph": format_paragraph(report),
            "pdf_file": study.files.put(pdf, ".pdf"),
        }
        images: list[SignedImageRow] = [
            {
                "biopsy_id": biopsy_id,
                "version": version,
                "image_id": image.image_id,
                "mask_id": image.row["mask_id"],
                "barrier_version_ids": sorted(
                    {each["version_id"] or 0 for each in case.inputs.get_image_findings(image.image_id)} - {0}
                ),
                "nm_per_px": image.row["nm_per_px"],
                "glomerulus": image.row["glomerulus"],
                "checked_by": image.row["checked_by"],
                "median_nm": image.row["median_nm"],
                "thumbnail_file": study.files.put(thumbnail, ".jpg"),
            }
            for image, thumbnail in zip(checked, thumbnails, strict=True)
        ]
        signed_reports.insert_report(sql, row, images)
        signed_reports.upsert_comparisons(
            sql,
            [{"biopsy_id": biopsy_id, "inputs_digest": case.inputs.digest, "differs": False}],
            {biopsy_id: version},
        )
        cases.update_case(sql, biopsy_id, amendment_reason=None)
        audit_case(study, "sign report", case.row, new={"version": version, "images": len(images)})
    return version


@require_roles(Role.PATHOLOGIST)
def start_amendment(study: Study, biopsy_id: int, reason: str) -> None:
    """Unlock a signed case. Its signed report stays in force until the amended one is signed."""
    parsed_reason = parsers.parse_text(reason)
    if parsed_reason is None:
        raise InvalidInputError(
            "Give the reason for the amendment. It is printed on the amended report.", code="missing_reason"
        )
    with study.transaction() as sql:
        row = fetch_case_row(sql, biopsy_id)
        if not row["version"]:
            raise ConflictError("This case has no signed report to amend.", code="case_not_signed")
        if row["amendment_reason"] is not None:
            raise ConflictError("An amendment of this case is already in progress.", code="amendment_exists")
        cases.update_case(sql, biopsy_id, amendment_reason=parsed_reason)
        audit_case(study, "start amendment", row, new={"of_version": row["version"]})


@require_roles(Role.PATHOLOGIST)
def cancel_amendment(study: Study, biopsy_id: int) -> None:
    """Lock the case again with the text that was signed. Changes to its images and its patient stay."""
    with study.transaction() as sql:
        row = fetch_case_row(sql, biopsy_id)
        if row["amendment_reason"] is None:
            return
        signed = signed_reports.fetch_reports(sql, biopsy_id)[-1]
        text = {name: signed.get(name) for name in ("accession_number", "biopsy_date", "findings", "comment")}
        cases.update_case(sql, biopsy_id, amendment_reason=None, **text)
        audit_case(study, "cancel amendment", row)


@require_roles(*CASE_ROLES)
def export_signed_pdf(study: Study, biopsy_id: int, version: int) -> bytes:
    """Return the bytes of the PDF that was signed as `version`, and audit the export."""
    case = get_case(study, biopsy_id)
    pdf_file = next((row["pdf_file"] for row in case.reports if row["version"] == version), None)
    if pdf_file is None:
        raise InvalidInputError(f"This case has no PDF of version {version}.", code="unknown_report")
    content = study.files.read(pdf_file)
    with study.transaction(quiet=True):
        audit_case(study, "export signed report", case.row, new={"version": version})
    return content


def _get_signable_case(study: Study, biopsy_id: int, expected_digest: str | None) -> Case:
    with study.read_transaction() as sql:
        fetch_editable_case(sql, biopsy_id)
    case = get_case(study, biopsy_id)
    if expected_digest not in (None, case.digest):
        raise _create_changed_error()
    if case.blockers:
        raise case.blockers[0]
    return case


def _create_changed_error() -> ConflictError:
    return ConflictError(
        "The case has just changed, so it was not signed. Read the report again, and then sign it.",
        code="case_changed",
    )


def _build_report(
    study: Study, case: Case, signature: Signature | None = None, images: tuple[ReportImage, ...] = ()
) -> BiopsyReport:
    assert case.assessment is not None
    row, settings, amendment = case.row, study.settings, None
    if reason := row["amendment_reason"]:
        previous = case.reports[-1]
        replaced = Signature(previous["signed_by"], previous["signed_at"].replace(tzinfo=UTC))
        amendment = Amendment(previous["version"], reason, replaced)
    identifiers = Identifiers(
        laboratory=settings.laboratory_name or settings.name,
        patient_id=row["patient_id"],
        biopsy_label=row["biopsy"],
        accession_number=row["accession_number"],
        biopsy_date=row["biopsy_date"],
        is_simulated=settings.simulated,
    )
    return BiopsyReport(
        identifiers, case.assessment, case.form, row["comment"] or "", images, signature, amendment
    )


def _render_report_images(study: Study, case: Case) -> tuple[ReportImage, ...]:
    assert case.assessment is not None
    images = {image.label: image for image in case.images}
    return tuple(
        render_report_image(
            result.label,
            load_layers(study, images[result.label], max_side_px=MAX_SIDE_PX),
            case.assessment.color_range_nm,
        )
        for result in case.assessment.images[:MAX_IMAGE_COUNT]
    )
