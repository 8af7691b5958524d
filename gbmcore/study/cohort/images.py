"""Adding micrographs to a study, and editing their biopsy, scale, caption and redactions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from gbmcore.errors import ConflictError, InvalidInputError, UncalibratedError
from gbmcore.imaging import Box, Micrograph, PixelSize, read_micrograph, resolve_scale, valid_area
from gbmcore.imaging.grid import apply_redactions
from gbmcore.imaging.micrograph import read_unflipped_mrc
from gbmcore.store import micrographs, patients, sets
from gbmcore.store.audit import AuditEntry
from gbmcore.store.micrographs import CONFIRMED, TYPED, ImageRecord, ScaleCandidate
from gbmcore.store.sql import Sql
from gbmcore.study import parsers
from gbmcore.study.cohort.roster import select_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

_FILTER_CODES: dict[str, micrographs.ImageFilter] = {
    "All": "all",
    "No scale in use": "no_scale",
    "Caption to confirm": "unconfirmed_caption",
    "Core set": "core",
    "Held out": "held_out",
    "Left out": "excluded",
}
IMAGE_FILTERS = tuple(_FILTER_CODES)
THUMBNAIL_SIZE, THUMBNAIL_PADDING_VALUE = (280, 210), 243  # padded to one size, so that a grid is aligned
_FILE_COLUMNS = ("original_file", "picture_file", "thumbnail_file")
# Deflate saves only a third of a noisy micrograph, and makes encoding 8 and decoding 5 times as slow.
_UNCOMPRESSED_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)


@dataclass(frozen=True)
class AddedImage:
    image_id: int
    is_new: bool
    has_scale: bool


@require_roles(Role.COORDINATOR)
def add_micrograph(
    study: Study,
    path: Path | str,
    patient_id: str,
    *,
    biopsy: str | None = None,
    glomerulus: str | int | None = None,
    pixel_size: PixelSize | None = None,
    override_scale: bool = False,
    name: str | None = None,
    require_duplicate: bool = False,
) -> AddedImage:
    """Copy the micrograph at `path` and its sidecars into the study, as `name` or under its own.

    `pixel_size` is used only if the file states no scale, or with `override_scale`. A duplicate of an image
    in the study, in any format, only fills that image's empty fields and restores its files. Raises
    ConflictError for a duplicate under another biopsy and, with `require_duplicate`, for a new image.
    """
    path = Path(path)
    glomerulus = None if glomerulus is None else parsers.parse_serial(str(glomerulus))
    file_name = parsers.parse_text(name or path.name)
    micrograph = read_micrograph(path)
    fingerprint, unflipped = micrograph.fingerprint, read_unflipped_mrc(path)
    revision = study.revision()
    with study.read_transaction() as sql:  # checked first, so that a refused file leaves no stored file
        if unflipped and micrographs.fetch_image_by_fingerprint(sql, unflipped[0]):
            fingerprint, micrograph = unflipped[0], replace(micrograph, pixels=unflipped[1])
        biopsy_id, duplicate = _resolve_destination(sql, fingerprint, patient_id, biopsy)
    if require_duplicate and not duplicate:
        raise ConflictError(
            f"The image list gives this name to patient {patient_id}, who already has a different image "
            "of that name. List the new file with its folder, or choose its patient by hand.",
            code="listed_name_taken",
        )
    columns = _list_restorable_columns(study, duplicate, micrograph) if duplicate else _FILE_COLUMNS
    files = _store_files(study, path, micrograph.pixels, columns)
    sidecars = [] if duplicate else [(each.name, study.files.put_file(each)) for each in micrograph.sidecars]
    scale = _compute_initial_scale(micrograph, pixel_size)
    if override_scale and pixel_size and pixel_size.nm_per_px != scale["nm_per_px"]:
        scale |= {"nm_per_px": pixel_size.nm_per_px, "scale_source": TYPED, "scale_doubt": None}
    with study.transaction() as sql:
        if study.revision() != revision:
            biopsy_id, duplicate = _resolve_destination(sql, fingerprint, patient_id, biopsy)
        if duplicate:
            changes = files | (
                {"glomerulus": glomerulus} if glomerulus and not duplicate["glomerulus"] else {}
            )
            changes |= _merge_duplicate_scale(duplicate, scale)
            _update_images(study, "add image again", [duplicate], **changes)
            return AddedImage(
                duplicate["image_id"], False, changes.get("nm_per_px", duplicate["nm_per_px"]) is not None
            )
        height, width = micrograph.pixels.shape
        caption = micrograph.caption and micrograph.caption.edges
        values = {
            "glomerulus": glomerulus,
            "width_px": width,
            "height_px": height,
            "caption": caption,
        } | scale
        image_id = micrographs.insert_image(
            sql,
            sidecars,
            biopsy_id=biopsy_id,
            file_name=file_name,
            fingerprint=fingerprint,
            **files | values,
        )
        study.audit("add image", patient_id=patient_id, image_id=image_id, file_name=file_name, new=values)
    return AddedImage(image_id, True, scale["nm_per_px"] is not None)


def fetch_active_biopsy(sql: Sql, patient_id: str, label: str | None) -> patients.BiopsyRow:
    if patients.fetch_patient(sql, patient_id)["withdrawn_at"]:
        raise ConflictError(
            f"Patient {patient_id} has been withdrawn, so nothing can be added.", code="patient_withdrawn"
        )
    return select_biopsy(patient_id, patients.fetch_patient_biopsies(sql, patient_id), label)


def _resolve_destination(
    sql: Sql, fingerprint: str, patient_id: str, label: str | None
) -> tuple[int, ImageRecord | None]:
    """Return the target biopsy's id, and its image with this `fingerprint` if it has one."""
    biopsy_id = fetch_active_biopsy(sql, patient_id, label)["biopsy_id"]
    duplicate = micrographs.fetch_image_by_fingerprint(sql, fingerprint)
    if (
        sql.site
        and not duplicate
        and micrographs.fetch_image_by_fingerprint(sql.lift_confinement(), fingerprint)
    ):
        raise ConflictError(
            "The same image is already in the study. Ask the coordinator of the whole study.",
            code="duplicate_image",
        )
    if duplicate and duplicate["biopsy_id"] != biopsy_id:
        raise ConflictError(
            f"The same image is already in the study as {duplicate['label']} of patient "
            f"{duplicate['patient_id']}, biopsy {duplicate['biopsy']}. If that is the mistake, move it under "
            "Patients and images.",
            code="duplicate_image",
        )
    return biopsy_id, duplicate


def _list_restorable_columns(study: Study, image: ImageRecord, micrograph: Micrograph) -> list[str]:
    """Return the file columns of `image` whose missing or damaged files `micrograph` can replace."""
    # A copy without its caption has the same fingerprint, but the image's masks would not fit it.
    if micrograph.pixels.shape != (image["height_px"], image["width_px"]):
        return []
    record: Mapping[str, Any] = image
    return [column for column in _FILE_COLUMNS if record[column] and study.files.find_fault(record[column])]


def _store_files(study: Study, path: Path, pixels: np.ndarray, columns: Sequence[str]) -> dict[str, Any]:
    """Write the files of `columns` durably, and return their stored names by column."""

    def store_file(column: str) -> str:
        if column == "original_file":
            return study.files.put_file(path)
        if column == "thumbnail_file":
            return study.files.put(_encode_thumbnail(pixels), ".jpg")
        return study.files.put(cv2.imencode(".png", pixels, _UNCOMPRESSED_PNG)[1].tobytes(), ".png")

    with ThreadPoolExecutor() as pool:  # encoding, hashing and fsync release the GIL
        return dict(zip(columns, pool.map(store_file, columns), strict=True))


def _encode_thumbnail(pixels: np.ndarray) -> bytes:
    thumbnail = Image.fromarray(pixels)
    thumbnail.thumbnail(THUMBNAIL_SIZE)
    padded = ImageOps.pad(thumbnail, THUMBNAIL_SIZE, color=THUMBNAIL_PADDING_VALUE)
    return cv2.imencode(".jpg", np.asarray(padded))[1].tobytes()


def _compute_initial_scale(micrograph: Micrograph, given: PixelSize | None) -> dict[str, Any]:
    stated, doubt = micrograph.pixel_size, micrograph.scale_doubt
    given = None if stated else given
    try:
        nm_per_px, doubt = resolve_scale(stated, doubt, given=given).nm_per_px, None
    except UncalibratedError:
        nm_per_px, doubt = None, given.doubt if given else doubt
    return {
        "stated_nm_per_px": stated and stated.nm_per_px,
        "nm_per_px": nm_per_px,
        "scale_source": micrograph.scale_source if stated else TYPED if nm_per_px else None,
        "scale_doubt": doubt,
    }


def _merge_duplicate_scale(image: ImageRecord, copy: dict[str, Any]) -> dict[str, Any]:
    """Return the scale columns of `image` that change because a duplicate file has the scale `copy`.

    The duplicate supplies a missing scale, or withdraws a typed or unconfirmed one that it contradicts.
    """
    has_no_scale = not (image["nm_per_px"] or image["stated_nm_per_px"])
    if has_no_scale and (copy["nm_per_px"] or not image["scale_doubt"]):
        return copy
    if not (image["nm_per_px"] and copy["stated_nm_per_px"]):
        return {}
    first, second = PixelSize(image["nm_per_px"]), PixelSize(copy["stated_nm_per_px"])
    if first.is_close_to(second):
        return {}
    if not image["stated_nm_per_px"]:  # the typed scale was never compared with a stated one
        return copy | {"nm_per_px": None, "scale_doubt": f"The file states {second}, but {first} was given."}
    if image["scale_source"] in (TYPED, CONFIRMED):
        return {}
    return {"nm_per_px": None, "scale_doubt": f"Two files of this picture state {first} and {second}."}


def _update_images(study: Study, action: str, images: Sequence[Mapping[str, Any]], **values: Any) -> None:
    """Set the columns `values` of `images`, and audit each actual change as `action`."""
    with study.transaction() as sql:
        micrographs.update_images(sql, [image["image_id"] for image in images], **values)
        study.audit_all(
            [
                AuditEntry(
                    action,
                    image["patient_id"],
                    image["image_id"],
                    old=old,
                    new=values,
                    file_name=image["file_name"],
                )
                for image in images
                if (old := {name: image[name] for name in values}) != values
            ]
        )


def _require_unchanged(
    images: Sequence[Mapping[str, Any]], expected: Sequence[Mapping[str, Any]], column: str, noun: str
) -> None:
    """Raise ConflictError if an image's `column` differs from that of its record in `expected`."""
    expected_values = {record["image_id"]: record[column] for record in expected}
    for image in images:
        if expected_values.get(image["image_id"], image[column]) != image[column]:
            raise ConflictError(
                f"Somebody else has just changed the {noun} of {image['label']}, so yours was not saved. "
                "Check theirs, and save again if yours is right.",
                code="concurrent_edit",
            )


def _get_redactions(image: ImageRecord) -> list[Box]:
    return [Box(*edges) for edges in image["redactions"] or ()]


def _validate_hidden_area(image: ImageRecord, redactions: Sequence[Box], caption: Box | None) -> None:
    height, width = image["height_px"], image["width_px"]
    for box in filter(None, (caption, *redactions)):
        if not (0 <= box.top < box.bottom <= height and 0 <= box.left < box.right <= width):
            raise InvalidInputError(
                f"A caption or blacked-out region must lie within the image, which is {width} × {height} px.",
                code="region_outside_image",
            )
    if not apply_redactions(valid_area((height, width), caption), redactions).any():
        raise InvalidInputError(
            "The caption and blacked-out regions cannot cover the whole image. Leave the image out instead.",
            code="region_covers_image",
        )


@require_roles(Role.COORDINATOR, Role.PATHOLOGIST)
def set_scale(
    study: Study,
    image_ids: Sequence[int],
    pixel_size: PixelSize,
    *,
    override: bool = False,
    expected: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Set the scale of `image_ids` to `pixel_size`, which makes their measurements stale.

    A scale that is implausible, or contradicts one of the files, is refused without `override`. `expected`
    holds the records that the user saw; a scale that has changed since is a ConflictError.
    """
    with study.transaction() as sql:
        images = micrographs.fetch_images(sql, image_ids)
        _require_unchanged(images, expected, "nm_per_px", "scale")
        for image in images:
            stated = image["stated_nm_per_px"]
            try:
                resolve_scale(PixelSize(stated) if stated else None, given=pixel_size, override=override)
            except UncalibratedError as error:
                raise UncalibratedError(f"{image['label']}: {error}", code=error.code) from error
        _update_images(
            study, "set scale", images, nm_per_px=pixel_size.nm_per_px, scale_source=TYPED, scale_doubt=None
        )


@require_roles(Role.COORDINATOR)
def confirm_scale(
    study: Study, image_ids: Sequence[int], *, expected: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Use the scale that each file states, even if it was flagged as unreliable or replaced."""
    with study.transaction() as sql:
        for image in micrographs.fetch_images(sql, image_ids):
            _require_unchanged([image], expected, "nm_per_px", "scale")
            if image["stated_nm_per_px"] is None:
                raise UncalibratedError(
                    f"The file of {image['label']} states no scale. Measure or type one.",
                    code="scale_missing",
                )
            confirmed = {"nm_per_px": image["stated_nm_per_px"], "scale_source": CONFIRMED}
            _update_images(study, "confirm scale", [image], **confirmed, scale_doubt=None)


@require_roles(Role.COORDINATOR)
def confirm_caption(
    study: Study, image_id: int, box: Box | None, *, expected: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Set the caption, which is excluded from training and measuring, to `box`; None means no caption."""
    with study.transaction() as sql:
        (image,) = micrographs.fetch_images(sql, [image_id])
        _require_unchanged([image], expected, "caption", "caption")
        _validate_hidden_area(image, _get_redactions(image), box)
        _update_images(study, "confirm caption", [image], caption=box and box.edges, caption_confirmed=True)


@require_roles(Role.COORDINATOR)
def add_redaction(study: Study, image_id: int, box: Box) -> None:
    """Hide `box` from readers, reports, models and measuring, which makes the image's results stale."""
    with study.transaction() as sql:
        (image,) = micrographs.fetch_images(sql, [image_id])
        boxes = _get_redactions(image)
        if box in boxes:
            return
        _validate_hidden_area(image, [*boxes, box], Box(*image["caption"]) if image["caption"] else None)
        _update_images(study, "black out region", [image], redactions=[each.edges for each in (*boxes, box)])


@require_roles(Role.COORDINATOR)
def remove_redaction(study: Study, image_id: int, box: Box) -> None:
    """Restore the region `box`, if it is blacked out."""
    with study.transaction() as sql:
        (image,) = micrographs.fetch_images(sql, [image_id])
        remaining = [each.edges for each in _get_redactions(image) if each != box]
        _update_images(study, "restore region", [image], redactions=remaining or None)


@require_roles(Role.COORDINATOR)
def set_glomerulus(
    study: Study, image_id: int, glomerulus: str, *, expected: Sequence[Mapping[str, Any]] = ()
) -> None:
    with study.transaction() as sql:
        images = micrographs.fetch_images(sql, [image_id])
        _require_unchanged(images, expected, "glomerulus", "glomerulus")
        _update_images(study, "set glomerulus", images, glomerulus=parsers.parse_serial(glomerulus))


@require_roles(Role.COORDINATOR)
def exclude_image(study: Study, image_id: int, reason: str | None) -> None:
    """Exclude an image from every queue, training and result for `reason`; None includes it again."""
    with study.transaction() as sql:
        action, excluded_reason = (
            ("take image back", None) if reason is None else ("leave image out", parsers.parse_reason(reason))
        )
        _update_images(
            study, action, micrographs.fetch_images(sql, [image_id]), excluded_reason=excluded_reason
        )


@require_roles(Role.COORDINATOR)
def move_image(study: Study, image_id: int, patient_id: str, *, biopsy: str | None = None) -> None:
    """Move an image, with its masks and readings, to `biopsy` of `patient_id`."""
    with study.transaction() as sql:
        (image,) = micrographs.fetch_images(sql, [image_id])
        target = fetch_active_biopsy(sql, patient_id, biopsy)
        source_id = image["patient_id"]
        carry_training_history(sql, source_id, patient_id)
        micrographs.move_images(sql, [image_id], target["biopsy_id"])
        study.audit(
            "move image out", patient_id=source_id, image_id=image_id, old={"biopsy": image["biopsy"]}
        )
        study.audit(
            "move image in", patient_id=patient_id, image_id=image_id, new={"biopsy": target["biopsy"]}
        )


def carry_training_history(sql: Sql, source_id: str, target_id: str) -> None:
    """Prepare to move an image between two patients. Raise ConflictError if it would cross the split."""
    memberships = {row["patient_id"]: row for row in sets.fetch_memberships(sql)}
    if source_id not in memberships:
        raise ConflictError(
            f"Patient {source_id} has been withdrawn. Reinstate them to move their image.",
            code="patient_withdrawn",
        )
    if memberships[source_id]["trained"] and memberships[target_id]["held_out"]:
        raise ConflictError(
            f"A model was trained on patient {source_id}, and {target_id} is held out.",
            code="trained_image_to_held_out",
        )
    if memberships[source_id]["tested"] and not memberships[target_id]["held_out"]:
        raise ConflictError(
            f"This image has served as a held-out test, and {target_id} is not held out.",
            code="test_image_to_training",
        )
    sets.copy_training_history(sql, source_id, target_id)


@require_roles(Role.COORDINATOR)
def list_images(study: Study, search: str = "", which: str = "All") -> pd.DataFrame:
    """Return the images that match one of IMAGE_FILTERS, with `search` in their patient, file or label."""
    with study.read_transaction() as sql:
        return micrographs.search_images(sql, search, _FILTER_CODES[which])


@require_roles(Role.COORDINATOR)
def get_image_records(study: Study, image_ids: Sequence[int]) -> list[ImageRecord]:
    with study.read_transaction() as sql:
        return micrographs.fetch_images(sql, image_ids)


@require_roles(Role.COORDINATOR)
def get_image_record(study: Study, image_id: int) -> ImageRecord:
    return get_image_records(study, [image_id])[0]


@require_roles(Role.COORDINATOR)
def list_scale_candidates(study: Study, image_id: int) -> list[ScaleCandidate]:
    """Return the other images of the same size that have no scale or the same one as `image_id`."""
    with study.read_transaction() as sql:
        return micrographs.fetch_same_size_images(sql, image_id)


@require_roles(Role.COORDINATOR)
def load_thumbnail(study: Study, image: ImageRecord) -> bytes:
    if image["redactions"] or not image["thumbnail_file"]:
        return _encode_thumbnail(load_redacted_pixels(study, image))
    return study.files.read(image["thumbnail_file"])


@require_roles(Role.COORDINATOR)
def load_redacted_pixels(study: Study, image: ImageRecord) -> np.ndarray:
    """Return the pixels of the record `image` with its caption, and with its redactions black."""
    return apply_redactions(study.files.read_grayscale(image["picture_file"]), _get_redactions(image))
