"""Adding slides to biopsies, and correcting their records."""

from pathlib import Path
from typing import BinaryIO

from gbmcore.errors import ConflictError, InvalidFileError, InvalidInputError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.slide import open_slide, resolve_slide_scale
from gbmcore.imaging.uploads import write_temporary_upload
from gbmcore.limits import MAX_SIDE_PX
from gbmcore.store import slide_rounds, slides
from gbmcore.store.slides import SlideRow
from gbmcore.store.uploads import INCOMING
from gbmcore.structures.glomeruli.objects import trace_area
from gbmcore.structures.glomeruli.tissue import detect_tissue
from gbmcore.study import parsers
from gbmcore.study.cohort.images import carry_training_history, fetch_active_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles
from gbmcore.study.slides.state import audit_slide, get_shape, refresh_figures

SLIDE_ROLES = (Role.COORDINATOR, Role.PATHOLOGIST)


@require_roles(Role.COORDINATOR)
def add_slide(
    study: Study,
    path: Path | str,
    patient_id: str,
    *,
    biopsy: str | None = None,
    nm_per_px: float | None = None,
) -> int:
    """Copy the slide at `path`, on the study's computer, into `biopsy` of `patient_id`, and return its id.

    `nm_per_px` supplies a missing scale. A damaged, blank or unscaled slide raises a GbmError.
    """
    return _add_file(study, Path(path).expanduser(), Path(path).name, patient_id, biopsy, nm_per_px)


@require_roles(*SLIDE_ROLES)
def upload_slide(
    study: Study,
    file_name: str,
    content: BinaryIO,
    patient_id: str,
    *,
    biopsy: str | None = None,
    nm_per_px: float | None = None,
) -> int:
    """Add an uploaded slide as `add_slide` does."""
    with write_temporary_upload(file_name, {file_name: content}, study.folder / INCOMING) as path:
        return _add_file(study, path, file_name, patient_id, biopsy, nm_per_px)


def _add_file(
    study: Study, path: Path, file_name: str, patient_id: str, biopsy: str | None, nm_per_px: float | None
) -> int:
    with study.read_transaction() as sql:
        fetch_active_biopsy(sql, patient_id, biopsy)
    slide = open_slide(path)
    given = None if nm_per_px is None else PixelSize(nm_per_px)
    pixel_size = resolve_slide_scale(slide.pixel_size, slide.shape, given=given)
    if slide.coarsest_side_px > MAX_SIDE_PX:
        raise InvalidFileError(
            "The slide has no smaller levels that OpenSlide can read, so it cannot be viewed. Export it as "
            "SVS, or as a pyramidal TIFF that is not an OME-TIFF.",
            code="slide_without_pyramid",
        )
    tissue = detect_tissue(slide, pixel_size.nm_per_px)
    if not tissue.mask.any():
        raise InvalidFileError("The slide shows no stained tissue.", code="no_tissue")
    slide_file, tissue_wkb = study.files.put_file(path), trace_area(tissue.mask, tissue.cell_px).wkb
    with study.transaction() as sql:
        biopsy_id = fetch_active_biopsy(sql, patient_id, biopsy)["biopsy_id"]
        if same_file := slides.find_same_file(sql.lift_confinement(), slide_file):
            study.lift_confinement().files.remove({slide_file} - {same_file})  # no erasure would find it
            raise ConflictError("This slide is already in the study.", code="duplicate_slide")
        height_px, width_px = slide.shape
        slide_id = slides.insert_slide(
            sql,
            biopsy_id=biopsy_id,
            file_name=file_name,
            slide_file=slide_file,
            tissue_wkb=tissue_wkb,
            width_px=width_px,
            height_px=height_px,
            nm_per_px=pixel_size.nm_per_px,
        )
        refresh_figures(study, slide_id, slide.shape, pixel_size.nm_per_px)
        row = slides.fetch_slide(sql, slide_id)
        audit_slide(study, "add slide", row, new={"nm_per_px": pixel_size.nm_per_px}, file_name=file_name)
    return slide_id


@require_roles(*SLIDE_ROLES)
def list_slides(study: Study) -> list[SlideRow]:
    with study.read_transaction() as sql:
        return slides.fetch_slides(sql)


@require_roles(*SLIDE_ROLES)
def set_slide_scale(study: Study, slide_id: int, nm_per_px: float) -> None:
    """Correct the scale. Labels are in pixels and stay; the slide is analysed again."""
    with study.transaction() as sql:
        row = slides.fetch_slide(sql, slide_id)
        resolve_slide_scale(None, get_shape(row), given=PixelSize(nm_per_px))
        if nm_per_px != row["nm_per_px"]:
            slides.update_slide(sql, slide_id, nm_per_px=nm_per_px)
            slide_rounds.delete_predictions(sql, slide_id)
            refresh_figures(study, slide_id, get_shape(row), nm_per_px)
            audit_slide(study, "set slide scale", row, old=row["nm_per_px"], new=nm_per_px)


@require_roles(*SLIDE_ROLES)
def retry_slide(study: Study, slide_id: int) -> None:
    """Discard a failed analysis, so that the slide is analysed again."""
    with study.transaction() as sql:
        audit_slide(study, "analyse slide again", slides.fetch_slide(sql, slide_id))
        slide_rounds.clear_fault(sql, slide_id)


@require_roles(*SLIDE_ROLES)
def exclude_slide(study: Study, slide_id: int, reason: str | None) -> None:
    """Exclude a slide from every result and training for `reason`; None includes it again."""
    reason = None if reason is None else parsers.parse_reason(reason)
    with study.transaction() as sql:
        row = slides.fetch_slide(sql, slide_id)
        if reason != row["excluded_reason"]:
            slides.update_slide(sql, slide_id, excluded_reason=reason)
            audit_slide(study, "exclude slide", row, old=row["excluded_reason"], new=reason)


@require_roles(Role.COORDINATOR)
def move_slide(study: Study, slide_id: int, patient_id: str, *, biopsy: str | None = None) -> None:
    """Move a slide, with its labels and readings, to `biopsy` of `patient_id`."""
    with study.transaction() as sql:
        row, target = slides.fetch_slide(sql, slide_id), fetch_active_biopsy(sql, patient_id, biopsy)
        if target["biopsy_id"] == row["biopsy_id"]:
            raise InvalidInputError("The slide already belongs to that biopsy.", code="same_biopsy")
        carry_training_history(sql, row["patient_id"], patient_id)
        slides.update_slide(sql, slide_id, biopsy_id=target["biopsy_id"])
        audit_slide(study, "move slide out", row, old={"biopsy": row["biopsy"]})
        audit_slide(
            study, "move slide in", slides.fetch_slide(sql, slide_id), new={"biopsy": target["biopsy"]}
        )
