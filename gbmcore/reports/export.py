"""The export as a directory or a ZIP file.

The analysis and its libraries are imported only after a cache miss: they take longer to load than a cached
export takes to write.
"""

import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gbmcore.errors import InvalidInputError
from gbmcore.reports.export_directory import replace_export
from gbmcore.study.handle import Study
from gbmcore.study.results.delivery import (
    CacheKey,
    Export,
    compute_cache_key,
    load_cached_export,
    record_export,
)
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    from gbmcore.study.results.tables import Selection, Tables

StepCallback = Callable[[float, str], object]  # receives the fraction done, and the step that starts
ANALYSIS_FRACTION = 0.3  # of a manuscript's time


def export_study(
    study: Study,
    out: Path | str,
    *,
    masks: str = "best",
    frozen: str | None = None,
    free_text: bool = False,
    include_withdrawn: bool = False,
    manuscript: bool = False,
    micrographs: bool = False,
    on_progress: Callable[[int], None] | None = None,
    on_step: StepCallback | None = None,
) -> list[Path]:
    """Write the export into the directory `out`. It replaces an earlier export whole, and no other file.

    Pending images are measured first, and `on_progress` receives the number that remain. `manuscript` adds
    the figures, document and script, and `micrographs` lets those figures show a micrograph.
    """
    out = Path(out)
    _check_manuscript_options(manuscript=manuscript, micrographs=micrographs)
    is_cacheable = frozen is None and not free_text and not manuscript
    export = load_cached_export(study, compute_cache_key(study, masks)) if is_cacheable else None
    if export is None:
        from gbmcore.study.jobs.scheduler import catch_up
        from gbmcore.study.results.tables import Selection

        if frozen is None:
            catch_up(study, on_progress)
        key = compute_cache_key(study, masks) if is_cacheable else None
        export = _render_export(
            study,
            Selection(masks),
            frozen=frozen,
            free_text=free_text,
            include_withdrawn=include_withdrawn,
            manuscript=manuscript,
            micrographs=micrographs,
            on_step=on_step,
        )
        export = _add_cache_key(study, export, key)
    try:
        with replace_export(out, export.files) as publish, record_export(study, export):
            publish()
    except OSError as error:
        raise InvalidInputError(
            f"Could not write to {out} ({error.strerror}), so nothing was exported. Close any program "
            "that has its files open, or choose another folder.",
            code="output_not_writable",
        ) from error
    return [out / name for name in export.files]


@require_roles(Role.COORDINATOR, Role.PI)
def create_export_zip(
    study: Study,
    selection: Selection,
    *,
    frozen: str | None = None,
    free_text: bool = False,
    include_withdrawn: bool = False,
    manuscript: bool = False,
    micrographs: bool = False,
    on_step: StepCallback | None = None,
) -> bytes:
    """Return the export as a ZIP file, and audit it. The options are those of `export_study`."""
    _check_manuscript_options(manuscript=manuscript, micrographs=micrographs)
    is_cacheable = frozen is None and not free_text and not manuscript
    key = compute_cache_key(study, selection) if is_cacheable else None
    export = load_cached_export(study, key) if key else None
    if export is None:
        export = _render_export(
            study,
            selection,
            frozen=frozen,
            free_text=free_text,
            include_withdrawn=include_withdrawn,
            manuscript=manuscript,
            micrographs=micrographs,
            on_step=on_step,
        )
        export = _add_cache_key(study, export, key)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in export.files.items():
            archive.writestr(name, content)
    with record_export(study, export):
        return buffer.getvalue()


def _check_manuscript_options(*, manuscript: bool, micrographs: bool) -> None:
    if micrographs and not manuscript:
        raise InvalidInputError(
            "Micrographs appear only in a manuscript's figures. Add --manuscript.",
            code="micrographs_need_manuscript",
        )


def _add_cache_key(study: Study, export: Export, key: CacheKey | None) -> Export:
    """Return `export` with `key`, unless work is pending, which a cache hit would skip."""
    from gbmcore.study.jobs.scheduler import count_pending_images

    return replace(export, cache_key=key) if key and not count_pending_images(study) else export


def _render_export(
    study: Study,
    selection: Selection,
    *,
    frozen: str | None,
    free_text: bool,
    include_withdrawn: bool,
    manuscript: bool,
    micrographs: bool,
    on_step: StepCallback | None,
) -> Export:
    from gbmcore.reports.export_files import render_table_files
    from gbmcore.study.results.export import prepare_export

    report_step = on_step or (lambda fraction, step: None)

    def render_files(tables: Tables) -> dict[str, bytes]:
        report_step(ANALYSIS_FRACTION, "Writing the tables")
        files = render_table_files(tables)
        if not manuscript:
            return files
        from gbmcore.reports.manuscript.files import render_manuscript_files
        from gbmcore.study.results.example import load_example_image

        return files | render_manuscript_files(
            tables,
            load_example_image(study, tables, with_pixels=micrographs),
            lambda fraction, step: report_step(ANALYSIS_FRACTION + (1 - ANALYSIS_FRACTION) * fraction, step),
        )

    report_step(0, "Computing the statistics")
    export = prepare_export(
        study,
        selection,
        render_files,
        frozen=frozen,
        free_text=free_text,
        include_withdrawn=include_withdrawn,
    )
    return replace(export, micrographs=micrographs)
