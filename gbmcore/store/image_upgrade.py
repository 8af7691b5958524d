"""Checking the images of a format 1 study by reading their original files again."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.micrograph import FileScale, read_file_scale, read_unflipped_mrc
from gbmcore.store import audit, micrographs
from gbmcore.store.catalogue import fetch_referenced_files
from gbmcore.store.database import Database
from gbmcore.store.files import FileStore
from gbmcore.store.micrographs import CONFIRMED, TYPED, ImageRow

ACTOR = "upgrade"
IMAGES_PER_TRANSACTION = 200


class _UncheckedRow(ImageRow):
    sidecars: list[str] | None


def check_upgraded_images(database: Database) -> None:
    """Withdraw each scale that the original file no longer supports, and fill in newly readable ones.

    An image whose original or sidecar is missing or unreadable stays unchecked until a later call.
    """
    files = FileStore(database.path.parent / "files")
    with database.read_transaction() as sql:
        images = sql.fetch_all(
            "SELECT *, (SELECT list(sidecar_file) FROM sidecars s WHERE s.image_id = i.image_id) AS sidecars "
            "FROM images i SEMI JOIN unchecked_images USING (image_id) ORDER BY image_id",
            row_type=_UncheckedRow,
        )
    for batch in batched(images, IMAGES_PER_TRANSACTION, strict=False):
        results = [(image, _compute_changes(files, image)) for image in batch]
        if checked := [(image, changes) for image, changes in results if changes is not None]:
            _store_changes(database, files, checked)


def _store_changes(
    database: Database, files: FileStore, checked: Sequence[tuple[Mapping[str, Any], dict[str, Any]]]
) -> None:
    with database.transaction() as sql:
        # Another process may have checked these images first.
        image_ids = sql.fetch_column(
            "DELETE FROM unchecked_images WHERE image_id IN (SELECT unnest(?)) RETURNING image_id",
            [image["image_id"] for image, _ in checked],
        )
        replaced_files = set()
        for image, changes in checked:
            if changes and image["image_id"] in image_ids:
                old = {name: image[name] for name in changes}
                micrographs.update_images(sql, [image["image_id"]], **changes)
                change = audit.AuditEntry("recheck image", image_id=image["image_id"], old=old, new=changes)
                audit.append_entries(sql, ACTOR, [change])
                replaced_files |= {file for name, file in old.items() if name.endswith("_file") and file}
                if "picture_file" in changes:
                    micrographs.invalidate_results(sql, image["image_id"])
        if replaced_files:
            replaced_files -= fetch_referenced_files(sql).keys()
    files.remove(replaced_files)


def _compute_changes(files: FileStore, image: _UncheckedRow) -> dict[str, Any] | None:
    try:
        original = files.path(image["original_file"])
        sidecars = [files.path(name) for name in image["sidecars"] or ()]
        changes = _compute_scale_changes(image, read_file_scale(original, sidecars, image["width_px"]))
        if unflipped := read_unflipped_mrc(original):
            changes |= _replace_wrapped_pixels(files, image, unflipped[1])
    except InvalidFileError as error:
        if error.code != "non_square_pixels":
            return None
        changes = {"nm_per_px": None, "stated_nm_per_px": None, "scale_doubt": str(error)}
        changes["excluded_reason"] = image["excluded_reason"] or str(error)
    return {name: value for name, value in changes.items() if value != image.get(name)}


def _compute_scale_changes(image: ImageRow, scale: FileScale) -> dict[str, Any]:
    stated, in_use = scale.pixel_size, PixelSize(image["nm_per_px"]) if image["nm_per_px"] else None
    if not (stated or scale.doubt):
        return {}  # a scale in use was typed, or came from another file of the same image
    changes: dict[str, Any] = {"stated_nm_per_px": stated and stated.nm_per_px}
    is_unchanged = bool(stated and in_use and stated.is_close_to(in_use))
    if image["scale_source"] == TYPED:
        if is_unchanged or image["stated_nm_per_px"] or scale.doubt:
            return changes
    elif is_unchanged and (image["scale_source"] == CONFIRMED or not scale.doubt):
        return {}
    changes |= {"nm_per_px": None, "scale_source": scale.source}
    if in_use:
        return changes | {"scale_doubt": scale.doubt or f"The file states {stated}, but {in_use} was in use."}
    doubt = scale.doubt or image["scale_doubt"]
    return changes | {"scale_doubt": doubt, "nm_per_px": None if doubt else changes["stated_nm_per_px"]}


def _replace_wrapped_pixels(files: FileStore, image: ImageRow, pixels: np.ndarray) -> dict[str, Any]:
    """Return the columns of a corrected image, if the stored one has signed bytes read as unsigned."""
    stored = cv2.imdecode(np.frombuffer(files.read(image["picture_file"]), np.uint8), cv2.IMREAD_GRAYSCALE)
    if stored is None or not np.array_equal(np.bitwise_xor(stored, 0x80), pixels):
        return {}
    picture_file = files.put(cv2.imencode(".png", pixels)[1].tobytes(), ".png")
    return {"picture_file": picture_file, "thumbnail_file": None}
