"""A sheet's mapping as a TOML file, with one table for each heading."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.cells import decode_text, read_sheet_bytes
from gbmcore.study.importing.sheets.mapping import (
    KEYWORDS,
    NUMBER,
    Code,
    ColumnMapping,
    normalize_heading,
)
from gbmcore.study.importing.sheets.mapping_step import SheetColumn, describe_sheet, save_mapping
from gbmcore.study.roles import Role, require_roles

_OPTIONS = ("read_as", "name", "unit", "decimal", "date_order")
_UNANSWERED = "?"
_INTRODUCTION = """\
# Remove the # before each column that you want, and replace each "?".
# read_as is a template's heading, such as patient_id or sex, or else number, category, date or ignore.
# A code that means "" is a missing value."""


@require_roles(Role.COORDINATOR)
def map_sheet(study: Study, sheet: Path | str, *, mapping: Path | str | None = None) -> str:
    """Save the TOML file `mapping`, if given, for all sheets with the headings of `sheet`.

    Return the sheet's mapping as TOML, with a proposal for each other column as a comment.
    """
    sheet = Path(sheet)
    data = read_sheet_bytes(sheet)
    if mapping is not None:
        content = read_sheet_bytes(Path(mapping))
        columns = _parse_mapping(decode_text(content)) if content.strip() else []
        tables = describe_sheet(study, sheet.name, data)
        keys = [{normalize_heading(column.heading) for column in table.columns} for table in tables]
        for column in columns:
            if not any(normalize_heading(column.heading) in each for each in keys):
                raise InvalidInputError(f"The sheet has no column “{column.heading}”.", code="missing_column")
        with study.transaction():
            for table, each in zip(tables, keys, strict=True):
                own = [column for column in columns if normalize_heading(column.heading) in each]
                save_mapping(study, table.layout, own)
    described = {
        normalize_heading(column.heading): column
        for table in describe_sheet(study, sheet.name, data)
        for column in table.columns
    }
    return "\n\n".join([_INTRODUCTION, *map(_format_column, described.values())])


def _parse_mapping(text: str) -> list[ColumnMapping]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidFileError(f"The mapping is not valid TOML: {error}.", code="invalid_mapping") from error
    return [_parse_column(heading, options) for heading, options in document.items()]


def _parse_column(heading: str, options: Any) -> ColumnMapping:
    options = dict(options) if isinstance(options, dict) else {"read_as": options}
    codes = options.pop("codes", {})
    texts = [*options.values(), *(codes.values() if isinstance(codes, dict) else [None])]
    if (
        "read_as" not in options
        or options.keys() - _OPTIONS
        or not all(isinstance(each, str) for each in texts)
    ):
        raise InvalidFileError(
            f"Column “{heading}” needs read_as, and may have codes, {', '.join(_OPTIONS[1:])}. Put each "
            "value in quotation marks.",
            code="invalid_mapping",
        )
    if _UNANSWERED in texts:
        raise InvalidFileError(
            f"Column “{heading}” still has a “?”. Say what it means.", code="invalid_mapping"
        )
    return ColumnMapping(heading, codes=tuple(Code(*pair) for pair in codes.items()), **options)


def _format_column(column: SheetColumn) -> str:
    def quote(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)  # a JSON string is a TOML string

    proposal = column.proposal
    unknown: Sequence[str] = column.unclear_numbers if proposal.read_as == NUMBER else []
    if proposal.read_as in KEYWORDS:
        unknown = column.list_unknown_codes(proposal.read_as)
    codes = {code.cell: code.meaning for code in proposal.codes}
    codes |= {code: _UNANSWERED for code in unknown if proposal.find_meaning(code) is None}
    lines = [f"[{quote(column.heading)}]"]
    lines += [f"{name} = {quote(value)}" for name in _OPTIONS if (value := getattr(proposal, name))]
    if codes:
        lines.append(f"codes = {{ {', '.join(f'{quote(a)} = {quote(b)}' for a, b in codes.items())} }}")
    is_active = column.saved or (column.field and codes)
    return "\n".join(line if is_active else f"# {line}" for line in lines)
