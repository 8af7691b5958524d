"""Previewing a sheet, and importing it in one transaction."""

from dataclasses import dataclass, replace

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store.audit import AuditEntry
from gbmcore.study.cohort.roster import Edit
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.parsing import Problem, Sheet
from gbmcore.study.importing.sheets.plan import Plan
from gbmcore.study.roles import Role, require_roles

MAX_PROBLEMS_IN_MESSAGE = 20


@dataclass(frozen=True)
class Preview:
    edits: list[Edit]
    problems: list[Problem]  # any one of them stops the import
    remarks: list[str]


def _build_preview(plan: Plan) -> Preview:
    def get_sort_key(problem: Problem) -> tuple[str, int]:
        worksheet, _, number = problem.location.rpartition(" ")
        return worksheet, int(number)

    return Preview(plan.edits, sorted(dict.fromkeys(plan.problems), key=get_sort_key), plan.remarks)


@require_roles(Role.COORDINATOR)
def preview_sheet(study: Study, sheet: Sheet) -> Preview:
    with study.read_transaction() as sql:
        return _build_preview(Plan(sql, sheet))


@require_roles(Role.COORDINATOR)
def import_sheet(study: Study, sheet: Sheet, *, as_previewed: Preview | None = None) -> Preview:
    """Apply every change of `sheet`, and return the changes.

    Raise InvalidInputError if it has a problem, or ConflictError if its changes differ from `as_previewed`.
    """
    with study.transaction() as sql:
        plan = Plan(sql, sheet)
        preview = _build_preview(plan)
        if problems := preview.problems:
            lines = [*map(str, problems[:MAX_PROBLEMS_IN_MESSAGE])]
            if len(problems) > len(lines):
                lines.append(f"And {len(problems) - len(lines):,} more.")
            raise InvalidInputError(
                "\n".join(["Nothing was imported from this sheet.", *lines]), code="invalid_sheet"
            )
        if as_previewed and as_previewed.edits != preview.edits:
            raise ConflictError(
                "The study has changed since this preview. Check the new preview, then import.",
                code="stale_preview",
            )
        if preview.edits:
            contents = [content.value for content in sheet.contents]
            summary = {"holds": contents, "rows": len(sheet.rows), "changes": len(preview.edits)}
            entries = [*plan.save(sql), AuditEntry("import sheet", new=summary)]
            study.audit_all([replace(entry, file_name=sheet.file_name) for entry in entries])
    return preview
