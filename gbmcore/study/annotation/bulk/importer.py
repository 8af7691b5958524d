"""Previewing and importing masks, QuPath and ImageJ annotations and Results tables.

Each micrograph is imported in one transaction, whole or not at all. One bad file does not stop the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gbmcore.errors import GbmError, InvalidInputError
from gbmcore.imaging import MASK_SUFFIXES, validate_mask
from gbmcore.imaging.annotations import Annotations, Caliper
from gbmcore.imaging.discovery import OVERLAY_SUFFIX, VECTOR_SUFFIXES
from gbmcore.imaging.segmentation import merge_exclusions
from gbmcore.store import annotation_files as stored
from gbmcore.store import calipers
from gbmcore.store.annotation_files import TargetImageRow
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.sql import Sql
from gbmcore.study import parsers
from gbmcore.study.annotation.blinding import UnblindingKind, is_unblinded
from gbmcore.study.annotation.bulk import caliper_import, mask_import
from gbmcore.study.annotation.bulk.decoding import decode_files
from gbmcore.study.annotation.bulk.image_lookup import ImageLookup, format_source_name
from gbmcore.study.annotation.bulk.results_tables import (
    LENGTH_UNITS,
    Measurement,
    NotResultsTableError,
    convert_lengths,
    read_results_table,
)
from gbmcore.study.annotation.bulk.sources import SourceFile, expand_archive, list_source_files
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.handle import UNWRITABLE_CODES, Study
from gbmcore.study.importing.micrographs import ImportResult
from gbmcore.study.importing.sheets.cells import SHEET_SUFFIXES
from gbmcore.study.roles import Role, User, require_roles

MAX_LISTED_FILES = 3


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    drawn_by: str  # the author of the masks, and the reader of the lengths and of lines that name none
    mask_class: str | None = None
    length_unit: str | None = None  # a key of LENGTH_UNITS, for Results tables that state none
    from_prediction: bool = False  # the author had seen an automatic result
    accept_empty: bool = False  # whether an empty mask means that the image has no membrane
    manual_matches: Mapping[str, int] = field(default_factory=dict)  # image ids by AnnotationResult.file


@dataclass(frozen=True)
class AnnotationResult(ImportResult):
    image_id: int | None = None
    classes: Sequence[str] = ()  # the choices for `mask_class`, if one is needed


@require_roles(Role.COORDINATOR)
def import_annotations(
    study: Study,
    paths: Path | str | Iterable[Path | str],
    *,
    drawn_by: str,
    mask_class: str | None = None,
    length_unit: str | None = None,
    from_prediction: bool = False,
    accept_empty: bool = False,
    dry_run: bool = False,
) -> list[AnnotationResult]:
    """Import the masks, QuPath and ImageJ annotations and Results tables in `paths`, at any depth.

    With `dry_run`, return the same results and change nothing.
    """
    input_paths = [Path(paths)] if isinstance(paths, str | Path) else map(Path, paths)
    options = ImportOptions(
        drawn_by=drawn_by,
        mask_class=mask_class,
        length_unit=length_unit,
        from_prediction=from_prediction,
        accept_empty=accept_empty,
    )
    if not (files := list_source_files(input_paths, study.folder)):
        raise InvalidInputError("The folder holds no files.", code="no_importable_files")
    return import_files(study, files, options, dry_run=dry_run)


@require_roles(Role.COORDINATOR)
def import_files(
    study: Study,
    files: Sequence[SourceFile],
    options: ImportOptions,
    *,
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[AnnotationResult]:
    """Return a result for each micrograph that `files` annotate, and for each file that is not used.

    `on_progress` receives the number of micrographs done and their total.
    """
    batch = _Batch(study, options, dry_run=dry_run)
    for file in files:
        batch.add_file(file)
    for done_count, (image_id, work) in enumerate(sorted(batch.work_by_image.items()), 1):
        batch.import_image(image_id, work)
        if on_progress:
            on_progress(done_count, len(batch.work_by_image))
    return batch.results


@require_roles(Role.COORDINATOR)
def list_annotator_names(study: Study) -> list[str]:
    with study.read_transaction() as sql:
        return [name for name in stored.fetch_annotator_names(sql) if not name.startswith("(")]


@require_roles(Role.COORDINATOR)
def list_target_images(study: Study) -> list[TargetImageRow]:
    with study.read_transaction() as sql:
        return stored.fetch_target_images(sql)


@dataclass
class _ImageWork:
    files: list[SourceFile] = field(default_factory=list)
    tables: dict[str, list[Measurement]] = field(default_factory=dict)  # by the name of their source


@dataclass
class _Changes:
    """The messages about one micrograph, and the writes that they describe."""

    messages: list[str] = field(default_factory=list)
    writes: list[Callable[..., None]] = field(default_factory=list)  # each takes `file_name`
    reason_code: str | None = None


class _Batch:
    def __init__(self, study: Study, options: ImportOptions, *, dry_run: bool) -> None:
        self.study, self.options, self.dry_run = study, options, dry_run
        self.results: list[AnnotationResult] = []
        self.work_by_image: dict[int, _ImageWork] = defaultdict(_ImageWork)
        with study.read_transaction() as sql:
            self._lookup = ImageLookup(stored.fetch_target_images(sql), options.manual_matches)
            self._names = {parsers.normalize_word(name): name for name in stored.fetch_annotator_names(sql)}
            self._best_masks = stored.fetch_best_masks(sql)
        self._author = self._resolve_name(options.drawn_by)
        if options.length_unit not in (None, *LENGTH_UNITS):
            raise InvalidInputError(
                f"length_unit must be one of {', '.join(LENGTH_UNITS)}, not {options.length_unit!r}.",
                code="unknown_unit",
            )

    def _resolve_name(self, name: str) -> str:
        """Return `name` as the study already spells it."""
        if not (label := parsers.parse_label(name)):
            raise InvalidInputError("Say who drew these annotations.", code="missing_author")
        return self._names.setdefault(parsers.normalize_word(label), label)

    def _add_error(self, name: str, error: GbmError, image_id: int | None = None) -> None:
        status = "skipped" if isinstance(error, NotResultsTableError) else "refused"
        classes = getattr(error, "classes", ())
        self.results.append(AnnotationResult(name, status, str(error), error.code, image_id, classes))

    def add_file(self, file: SourceFile) -> None:
        try:
            members = list(expand_archive(file))
        except GbmError as error:
            self._add_error(file.name, error)
            return
        for member in members:
            try:
                self._add_member(member)
            except GbmError as error:
                self._add_error(member.name, error)

    def _add_member(self, file: SourceFile) -> None:
        if file.suffix in SHEET_SUFFIXES:
            self._add_table(file)
        elif file.suffix in (*MASK_SUFFIXES, *VECTOR_SUFFIXES) and not file.name.endswith(OVERLAY_SUFFIX):
            image_id = self._lookup.find_image(file.name)["image_id"]
            self.work_by_image[image_id].files.append(file)
        else:
            message = "It is not a mask, a QuPath GeoJSON file, an ImageJ ROI or a Results table."
            self.results.append(AnnotationResult(file.name, "skipped", message, "unsupported_format"))

    def _add_table(self, file: SourceFile) -> None:
        table = read_results_table(file.name, file.read())
        rows_by_label = defaultdict(list)
        for measurement in table.measurements:
            rows_by_label[measurement.label].append(measurement)
        for label, rows in rows_by_label.items():
            name = format_source_name(file.name, label)
            try:
                image_id = self._lookup.find_image(file.name, label)["image_id"]
            except GbmError as error:
                self._add_error(name, error)
                continue
            tables = self.work_by_image[image_id].tables
            if rows not in tables.values():  # one table, saved twice
                tables[name] = rows
        if table.remarks:
            self.results.append(AnnotationResult(file.name, "skipped", " ".join(table.remarks)))

    def import_image(self, image_id: int, work: _ImageWork) -> None:
        target = self._lookup.images[image_id]
        micrographs: list[SourceFile] = []
        annotations, changes = None, _Changes()
        try:
            if work.files:
                annotations, micrographs = decode_files(work.files, target, self.options.mask_class)
            for file in micrographs:
                work.files.remove(file)
                self.results.append(AnnotationResult(file.name, "skipped", "It is the micrograph itself."))
            if not (annotations or work.tables):
                return
            with self.study.read_transaction() if self.dry_run else self.study.transaction() as sql:
                image = fetch_study_image(sql, image_id)
                line_count = len(calipers.fetch_lines(sql, image_id, self._author))
                if annotations:
                    self._plan_mask(sql, image, annotations, changes)
                    line_count = self._plan_lines(sql, image, annotations.calipers, changes) or line_count
                    changes.messages += annotations.remarks
                if work.tables:
                    self._plan_lengths(sql, image, work, line_count, changes)
                for write in [] if self.dry_run else changes.writes:
                    write(file_name=_format_file_names(work))
        except GbmError as error:
            if error.code in UNWRITABLE_CODES:
                raise
            self._add_error(_format_file_names(work), error, image_id)
            return
        message = f"{image.label} of patient {image.patient_id}. " + " ".join(changes.messages)
        status = "ok" if changes.writes else "skipped"
        self.results.append(
            AnnotationResult(_format_file_names(work), status, message, changes.reason_code, image_id)
        )

    def _is_blind(self, image_id: int, name: str, kind: UnblindingKind | None = None) -> bool:
        reader = self.study.with_user(User(name, frozenset()))
        return not self.options.from_prediction and not is_unblinded(reader, image_id, kind)

    def _plan_mask(self, sql: Sql, image: StudyImage, annotations: Annotations, changes: _Changes) -> None:
        imported, best = annotations.segmentation, self._best_masks.get(image.image_id)
        if not imported.mask.any():
            if imported.exclusions.any() and best and best["author"]:  # regions for a mask in the study
                current = read_stored_mask(self.study, best["mask_id"])
                exclusions = merge_exclusions(current.exclusions, imported.exclusions)
                imported = replace(imported, mask=current.mask, exclusions=exclusions)
            elif annotations.calipers or annotations.remarks:
                changes.messages += ["Not imported: exclusions, as there is no mask."] * bool(
                    imported.exclusions.any()
                )
                return
            elif not self.options.accept_empty:
                changes.reason_code = "empty_mask"
                changes.messages.append(
                    "The mask is empty. It is imported only if you confirm that the micrograph has no "
                    "membrane (--accept-empty)."
                )
                return
        validate_mask(imported.mask, image.compute_valid_area())
        origin = mask_import.Origin(self._author, self.options.from_prediction)
        version = mask_import.plan_version(self.study, sql, image.image_id, imported, origin, best)
        if isinstance(version, str):
            changes.messages.append(version)
            return
        changes.messages.append(version.format_summary())
        is_blind = self._is_blind(image.image_id, self._author)
        changes.writes.append(partial(mask_import.save_version, self.study, sql, version, is_blind=is_blind))

    def _plan_lines(self, sql: Sql, image: StudyImage, lines: Sequence[Caliper], changes: _Changes) -> int:
        """Plan a reading for each reader of `lines`, and return the number of the author's lines."""
        by_reader = defaultdict(list)
        for line in lines:
            by_reader[self._resolve_name(line.reader or self._author)].append(line)
        author_count = 0
        for reader, candidates in by_reader.items():
            selected, remarks = caliper_import.select_lines(image, candidates)
            author_count = len(selected) if reader == self._author else author_count
            if selected and caliper_import.check_lines(sql, image.image_id, reader, selected):
                changes.messages.append(caliper_import.format_lines_summary(sql, image, reader, selected))
                is_blind = self._is_blind(image.image_id, reader, "thickness")
                arguments = self.study, sql, image.image_id, reader, selected
                changes.writes.append(partial(caliper_import.save_lines, *arguments, is_blind=is_blind))
            elif selected:
                changes.messages.append("The study already has these caliper lines.")
            changes.messages += remarks
        return author_count

    def _plan_lengths(
        self, sql: Sql, image: StudyImage, work: _ImageWork, line_count: int, changes: _Changes
    ) -> None:
        rows = [row for table in work.tables.values() for row in table]
        if line_count >= max(len(rows), caliper_import.MIN_LINE_COUNT):
            changes.messages.append(
                f"The table's lengths are not imported, as {self._author} has lines on this micrograph, and "
                "they would count twice."
            )
            return
        lengths = convert_lengths(rows, self.options.length_unit, image.nm_per_px)
        lengths_nm = sorted(nm for nm, _ in lengths)
        old = stored.fetch_imported_values(sql, image.image_id, self._author)
        if [round(nm, 6) for nm in old] == lengths_nm:
            changes.messages.append("The study already has these lengths.")
            return
        changes.messages.append(
            f"Lengths by {self._author}: {len(lengths):,}, with a mean of "
            f"{sum(lengths_nm) / len(lengths):.0f} nm." + " They replace the earlier ones." * bool(old)
        )
        is_blind = self._is_blind(image.image_id, self._author, "thickness")
        changes.writes.append(
            partial(
                caliper_import.save_lengths, self.study, sql, image, self._author, lengths, is_blind=is_blind
            )
        )


def _format_file_names(work: _ImageWork) -> str:
    names = [*(file.name for file in work.files), *work.tables]
    other_count = len(names) - MAX_LISTED_FILES
    return ", ".join(names[:MAX_LISTED_FILES]) + f" and {other_count:,} more" * (other_count > 0)
