"""Exporting every mask and caliper of a study, as files for QuPath, ImageJ or any image library."""

import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gbmcore.atomic_io import create_staging_directory
from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging import encode_segmentation_geojson, encode_segmentation_png
from gbmcore.imaging.annotations import Caliper
from gbmcore.imaging.discovery import MASK_SUFFIX
from gbmcore.imaging.imagej import encode_roi_set
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.spreadsheets import encode_csv
from gbmcore.store import annotation_files as stored
from gbmcore.store.annotation_files import ManualValueRow, TargetImageRow
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.annotation.bulk.image_lookup import format_export_stem, remove_image_extension
from gbmcore.study.annotation.bulk.mask_import import prepare_for_editing
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

FORMATS = {"png": "PNG masks", "geojson": "QuPath GeoJSON", "imagej": "ImageJ ROI sets"}
_SUFFIXES = {"png": MASK_SUFFIX, "geojson": ".geojson", "imagej": "_RoiSet.zip"}
_MASK_COLUMNS = (
    "annotation_file",
    "patient_id",
    "biopsy_id",
    "image_id",
    "nm_per_px",
    "provenance",
    "drawn_by",
)
_VALUE_COLUMNS = ("patient_id", "biopsy_id", "image_id", "reader", "source", "length_nm")
_END_COLUMNS = ("start_x_px", "start_y_px", "end_x_px", "end_y_px")
_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$')


@require_roles(Role.COORDINATOR)
def export_annotations(
    study: Study,
    out: Path | str,
    *,
    file_format: str = "png",
    automatic: bool = False,
    free_text: bool = False,
) -> list[Path]:
    """Write each image's mask and calipers into the new or empty directory `out`, and return the files.

    `automatic` adds the masks that no reader has checked. `free_text` keeps readers' and files' names.
    """
    out = Path(out)
    if out.is_file() or any(out.glob("[!.]*")):
        raise ConflictError(f"{out} is not empty. Choose a new or empty folder.", code="output_exists")
    files = _render_files(study, file_format, automatic=automatic, free_text=free_text, on_progress=None)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(out) as staging:
            for name, content in files.items():
                (staging / name).parent.mkdir(exist_ok=True)
                (staging / name).write_bytes(content)
            for name in {name.partition("/")[0] for name in files}:
                (staging / name).rename(out / name)
    except OSError as error:
        raise InvalidInputError(
            f"Could not write to {out} ({error.strerror}).", code="output_not_writable"
        ) from error
    return [out / name for name in files]


@require_roles(Role.COORDINATOR)
def create_annotations_zip(
    study: Study,
    file_format: str,
    *,
    automatic: bool = False,
    free_text: bool = False,
    on_progress: Callable[[int, int], object] | None = None,
) -> bytes:
    files = _render_files(
        study, file_format, automatic=automatic, free_text=free_text, on_progress=on_progress
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _render_files(
    study: Study,
    file_format: str,
    *,
    automatic: bool,
    free_text: bool,
    on_progress: Callable[[int, int], object] | None,
) -> dict[str, bytes]:
    """Return the content of each file by its path, and audit the export."""
    with study.read_transaction() as sql:
        all_images, values = stored.fetch_target_images(sql), stored.fetch_manual_values(sql)
        best = stored.fetch_best_masks(sql)
    if file_format not in FORMATS:
        raise InvalidInputError(
            f"file_format must be one of {', '.join(FORMATS)}, not {file_format!r}.", code="unknown_format"
        )
    masks = {key: row for key, row in best.items() if automatic or row["provenance"] != "automatic"}
    if not masks and not values:
        raise ConflictError("The study has no masks or manual measurements yet.", code="nothing_to_export")
    people = dict.fromkeys([*(row["reader"] for row in values), *(row["author"] for row in masks.values())])
    people.pop(None, None)
    names = {name: name if free_text else f"Reader {number}" for number, name in enumerate(people, 1)}
    calipers = defaultdict(list)
    for row in values:
        if ends := _get_ends(row):
            calipers[row["image_id"]].append(Caliper(*ends, names[row["reader"]]))
    images = [
        image
        for image in all_images
        if image["image_id"] in masks or (file_format != "png" and image["image_id"] in calipers)
    ]
    files, index = {}, []
    for image, stem in zip(images, _create_stems(images, use_original_names=free_text), strict=True):
        image_id, path = image["image_id"], stem + _SUFFIXES[file_format]
        if mask := masks.get(image_id):
            segmentation = prepare_for_editing(read_stored_mask(study, mask["mask_id"]))
        else:
            segmentation = Segmentation.from_mask(np.zeros((image["height_px"], image["width_px"]), bool))
        files[path] = _encode_file(file_format, segmentation, calipers.get(image_id, ()))
        origin = (mask["provenance"], names.get(mask["author"])) if mask else (None, None)
        index.append((path, image["patient_id"], image["biopsy_id"], image_id, image["nm_per_px"], *origin))
        if on_progress:
            on_progress(len(files), len(images))
    files["annotation_files.csv"] = encode_csv(_MASK_COLUMNS, index)
    files["caliper_values.csv"] = encode_csv(
        (*_VALUE_COLUMNS, *_END_COLUMNS), [_format_value_row(row, names[row["reader"]]) for row in values]
    )
    with study.transaction():
        if study.user.has(Role.PATHOLOGIST):
            predicted_ids = [key for key, row in masks.items() if row["author"] is None]
            record_unblinding(study, predicted_ids, "prediction")
            record_unblinding(study, {row["image_id"] for row in values if row["image_id"]}, "thickness")
        details = {"format": file_format, "masks": len(masks), "values": len(values), "free_text": free_text}
        study.audit("export annotations", new=details)
    return files


def _encode_file(file_format: str, segmentation: Segmentation, calipers: Sequence[Caliper]) -> bytes:
    if file_format == "geojson":
        return encode_segmentation_geojson(segmentation, calipers).encode()
    if file_format == "imagej":
        return encode_roi_set(segmentation, calipers)
    return encode_segmentation_png(segmentation)


def _create_stems(images: Sequence[TargetImageRow], *, use_original_names: bool) -> list[str]:
    """Return a unique "patient/stem" for each image. Repeated original names are not used."""

    def format_path(image: TargetImageRow, stem: str) -> str:
        return "/".join(_UNSAFE_CHARACTER.sub("_", part) for part in (image["patient_id"], stem))

    originals = [
        format_path(image, remove_image_extension(re.split(r"[/\\]", image["file_name"])[-1]))
        for image in images
    ]
    counts = Counter(map(str.casefold, originals))
    return [
        original
        if use_original_names and counts[original.casefold()] == 1
        else format_path(image, format_export_stem(image))
        for image, original in zip(images, originals, strict=True)
    ]


def _get_ends(row: ManualValueRow) -> tuple[tuple[float, float], tuple[float, float]] | None:
    start_row, start_col, end_row, end_col = (
        row["start_row"],
        row["start_col"],
        row["end_row"],
        row["end_col"],
    )
    if start_row is None or start_col is None or end_row is None or end_col is None:
        return None
    return (start_row, start_col), (end_row, end_col)


def _format_value_row(row: ManualValueRow, reader: str | None) -> list[object]:
    ends = _get_ends(row)
    coordinates = [value + 0.5 for end in ends for value in end[::-1]] if ends else [None] * len(_END_COLUMNS)
    keys = [row["patient_id"], row["biopsy_id"], row["image_id"]]
    return [*keys, reader, row["source"], row["length_nm"], *coordinates]
