"""`gbm import`: sheets, micrographs and directories of both. One bad file does not stop the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gbmcore.errors import GbmError
from gbmcore.imaging import PixelSize, find_micrographs
from gbmcore.imaging.discovery import MASK_SUFFIX, OVERLAY_SUFFIX, VECTOR_SUFFIXES, find_files
from gbmcore.imaging.sidecars import find_sidecars
from gbmcore.study.handle import Study
from gbmcore.study.importing.micrographs import (
    ImportResult,
    add_matched_file,
    match_files,
    resolve_biopsy_ids,
)
from gbmcore.study.importing.sheets.cells import SHEET_SUFFIXES, read_sheet_bytes
from gbmcore.study.importing.sheets.columns import Content
from gbmcore.study.importing.sheets.headers import MissingHeaderError
from gbmcore.study.importing.sheets.mapping import Mappings
from gbmcore.study.importing.sheets.mapping_step import load_mappings
from gbmcore.study.importing.sheets.parsing import Sheet, read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from gbmcore.study.roles import Role, require_roles

MAX_NAME_PARTS = 4  # patient/biopsy/glomerulus/file
TEXT_SUFFIX = ".txt"  # of Excel's Unicode Text, but also of sidecars and notes
ANNOTATION_ADVICE = "To import masks and annotations, say who drew them with --drawn-by."


@require_roles(Role.COORDINATOR)
def import_paths(
    study: Study, paths: Path | str | Iterable[Path | str], *, nm_per_px: float | None = None
) -> Iterator[ImportResult]:
    """Import sheets, micrographs and directories of both, given in any order. Yield one outcome per file.

    Patients go first, then image lists, then micrographs, and last the measurements that name them.
    `nm_per_px` is the scale of the micrographs that state none.
    """
    pixel_size = None if nm_per_px is None else PixelSize(nm_per_px)
    input_paths = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
    tables: dict[Path, Path] = {}
    image_names: dict[Path, str] = {}
    for path in input_paths:
        if not path.exists():
            yield ImportResult(str(path), "refused", "There is no such file or folder.", "file_missing")
            continue
        if path.name.lower().endswith((MASK_SUFFIX, OVERLAY_SUFFIX)):
            yield ImportResult(str(path), "skipped", f"It is a mask or an overlay. {ANNOTATION_ADVICE}")
            continue
        if path.is_file() and path.suffix.lower() in VECTOR_SUFFIXES:
            yield ImportResult(str(path), "refused", ANNOTATION_ADVICE, "missing_author")
            continue
        if annotation_count := sum(1 for _ in find_files(path, VECTOR_SUFFIXES)):
            message = f"GeoJSON, ROI and ZIP files not read: {annotation_count:,}. {ANNOTATION_ADVICE}"
            yield ImportResult(str(path), "skipped", message, "missing_author")
        table_paths, image_paths = _find_importable_files(path, study.folder)
        if not table_paths and not image_paths:
            yield ImportResult(
                str(path), "refused", "The folder holds no sheet and no micrograph.", "no_importable_files"
            )
        tables |= {table.resolve(): table for table in table_paths}
        image_names |= {image_path: compute_relative_name(image_path, path) for image_path in image_paths}

    explicit_paths = {path.resolve() for path in input_paths}
    sidecars = {sidecar.resolve() for image_path in image_names for sidecar in find_sidecars(image_path)}
    parts: list[tuple[Path, Sheet]] = []
    mappings = load_mappings(study)
    for resolved, table in tables.items():
        is_explicit = resolved in explicit_paths and resolved not in sidecars
        try:
            parts.extend((table, part) for part in _read_parts(table, mappings, is_explicit=is_explicit))
        except GbmError as error:
            if not isinstance(error, MissingHeaderError):
                yield ImportResult(
                    str(table), "skipped" if resolved in sidecars else "refused", str(error), error.code
                )
            elif resolved not in sidecars:
                yield ImportResult(
                    str(table), "refused" if is_explicit else "skipped", str(error), error.code
                )
    parts.sort(key=lambda part: [list(Content).index(content) for content in part[1].contents])

    deferred = {table: sheet for table, sheet in parts if sheet.contents == [Content.MEASUREMENTS]}
    first_outcomes: dict[Path, ImportResult] = {}
    for table, sheet in parts[: len(parts) - len(deferred)]:
        outcome = _import_table(study, table, sheet)
        if table in deferred and outcome.status != "refused":
            first_outcomes[table] = outcome
        else:
            deferred.pop(table, None)
            yield outcome

    files = find_micrographs(image_names)
    matches = resolve_biopsy_ids(study, match_files(study, [image_names[path] for path in files]))
    for path, target in zip(files, matches, strict=True):
        yield replace(add_matched_file(study, path, target, pixel_size), file=str(path))
    for table, sheet in deferred.items():
        yield _merge_outcomes(first_outcomes.get(table), _import_table(study, table, sheet))


def _find_importable_files(path: Path, study_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sheets and the micrographs at `path`, except those inside `study_directory`."""
    if not path.is_dir():
        return ([path], []) if path.suffix.lower() in SHEET_SUFFIXES else ([], [path])

    def exclude_study_files(files: Iterable[Path]) -> list[Path]:
        return [file for file in files if not file.resolve().is_relative_to(study_directory)]

    tables = (table for table in find_files(path, SHEET_SUFFIXES) if not table.name.startswith("~$"))
    return exclude_study_files(tables), exclude_study_files(find_micrographs([path]))


def compute_relative_name(file: Path, input_path: Path) -> str:
    """Return the path of `file` from the directory `input_path`, or its last parts if both are equal."""
    if file != input_path:
        return PurePosixPath(input_path.resolve().name, *file.relative_to(input_path).parts).as_posix()
    depth = MAX_NAME_PARTS if file.is_absolute() else max(2, len(file.parts))
    return "/".join([*file.parent.resolve().parts[1:], file.name][-depth:])


def _read_parts(table: Path, mappings: Mappings, *, is_explicit: bool) -> list[Sheet]:
    """Read `table`, in two parts if it also holds measurements that must wait for their micrographs.

    Unless `is_explicit`, a .txt file needs two known columns: a line "Patient" in a note is not a header.
    """
    sheet = read_sheet(table.name, read_sheet_bytes(table), mappings=mappings)
    is_tabular = any(len(row.values) > 1 for row in sheet.rows)
    if table.suffix.lower() == TEXT_SUFFIX and not (is_explicit or is_tabular):
        raise MissingHeaderError(
            "This text file has no valid row of two columns. If it is a sheet, import it alone."
        )
    needs_images = any(Content.MEASUREMENTS in row.contents and "file" in row.values for row in sheet.rows)
    if sheet.problems or not needs_images or len(sheet.contents) == 1:
        return [sheet]
    return [sheet.part(Content.PATIENTS, Content.IMAGES), sheet.part(Content.MEASUREMENTS)]


def _import_table(study: Study, table: Path, sheet: Sheet) -> ImportResult:
    content_label = ", ".join(content.value.lower() for content in sheet.contents).capitalize()
    try:
        plan = import_sheet(study, sheet)
    except GbmError as error:
        return ImportResult(
            str(table), "refused", f"{content_label}: {error}" if content_label else str(error), error.code
        )
    lines = [f"{content_label}: {len(sheet.rows):,} rows, {len(plan.edits):,} changes.", *plan.remarks]
    if sheet.unread:
        lines.append(f"Not read: {', '.join(sheet.unread)}.")
    return ImportResult(str(table), "ok" if plan.edits else "skipped", "\n".join(lines))


def _merge_outcomes(first: ImportResult | None, second: ImportResult) -> ImportResult:
    """Combine the outcomes of a sheet's two parts. `first` is None if the sheet has one part."""
    if first is None:
        return second
    status = first.status if second.status == "skipped" else second.status
    lines = dict.fromkeys([*first.message.split("\n"), *second.message.split("\n")])
    return ImportResult(second.file, status, "\n".join(lines), second.reason_code)
