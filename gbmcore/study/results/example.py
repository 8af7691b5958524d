"""The image that illustrates a manuscript's method. It is chosen by rule, never by its appearance."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gbmcore.errors import InvalidFileError
from gbmcore.imaging import PixelSize
from gbmcore.morphometry import Profile
from gbmcore.store.example import ExampleRow, fetch_example
from gbmcore.store.sql import Row, convert_to_rows
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.handle import Study
from gbmcore.study.results.biopsy import DisplayedMask
from gbmcore.study.results.cohort import INCLUDED, PROVENANCES
from gbmcore.study.results.tables import Tables
from gbmcore.study.results.thickness import load_measured_image
from gbmcore.study.roles import Role, require_roles

MAX_SIDE_PX = 1000  # half a page's width at 300 dpi
MAX_CANDIDATE_COUNT = 20  # more failures mean that the analysis's files are gone


@dataclass(frozen=True)
class ExampleImage:
    """One image's layers at one size. `profile` has the measured widths, at points of that size."""

    image_id: int
    provenance: str
    nm_per_px: float
    mask: np.ndarray
    profile: Profile
    pixels: np.ndarray | None  # only on request
    prediction: np.ndarray | None  # the unedited prediction, if `mask` is drawn
    in_training: bool | None  # whether the prediction's model learnt from this patient, if known


@require_roles(Role.COORDINATOR, Role.PI)
def load_example_image(study: Study, tables: Tables, *, with_pixels: bool) -> ExampleImage | None:
    """Return the image of `tables` that ranks first and is still stored as it was analysed, or None."""
    facts = tables["study"].iloc[0]
    round_number = None if pd.isna(facts["round"]) else int(facts["round"])
    for image in convert_to_rows(_rank_images(tables).head(MAX_CANDIDATE_COUNT)):
        with study.read_transaction() as sql:
            stored = fetch_example(
                sql,
                mask_id=image["mask_id"],
                nm_per_px=image["nm_per_px"],
                median_nm=image["median_nm"],
                round_number=round_number,
            )
        if stored:
            with suppress(InvalidFileError):  # `gbm check` reports a damaged file
                example = _load_layers(study, image, stored)
                return replace(
                    example,
                    pixels=example.pixels if with_pixels else None,
                    in_training=None if facts["model_origin"] == "imported" else example.in_training,
                )
    return None


def _rank_images(tables: Tables) -> pd.DataFrame:
    """Sort the included images: drawn masks first, then held-out patients, then the most typical median."""
    images = tables["images"][tables["images"]["status"] == INCLUDED]
    held_out_ids = tables["patients"]["biopsy_id"][tables["patients"]["held_out"]]
    keys = {
        "provenance_rank": images["provenance"].map(list(PROVENANCES).index),
        "is_trainable": ~images["biopsy_id"].isin(held_out_ids),
        "distance_nm": (images["median_nm"] - images["median_nm"].median()).abs(),
    }
    return images.assign(**keys).sort_values([*keys, "image_id"])


def _load_layers(study: Study, image: Row, stored: ExampleRow) -> ExampleImage:
    displayed = DisplayedMask(
        image_id=image["image_id"],
        mask_id=image["mask_id"],
        provenance=image["provenance"],
        round=None,
        pixel_size=PixelSize(image["nm_per_px"]),
        in_training=None,
        profile=Profile.from_bytes(study.files.read(stored["profile_file"])),
        reason=None,
    )
    measured = load_measured_image(study, displayed, max_side_px=MAX_SIDE_PX)
    assert measured.profile is not None
    # Crop a caption strip, rounding inward.
    scale = image["nm_per_px"] / measured.pixel_size.nm_per_px
    valid_rows = np.flatnonzero(find_image(study, image["image_id"]).compute_valid_area().any(axis=1))
    rows = slice(int(np.ceil(valid_rows[0] * scale)), int((valid_rows[-1] + 1) * scale))
    prediction = None
    if image["provenance"] == "drawn" and stored["prediction_id"] is not None:
        predicted = replace(displayed, mask_id=stored["prediction_id"], provenance="automatic", profile=None)
        prediction = load_measured_image(study, predicted, max_side_px=MAX_SIDE_PX).mask[rows]
    return ExampleImage(
        image_id=image["image_id"],
        provenance=image["provenance"],
        nm_per_px=measured.pixel_size.nm_per_px,
        mask=measured.mask[rows],
        profile=replace(measured.profile, points=measured.profile.points - (rows.start, 0)),
        pixels=measured.pixels[rows],
        prediction=prediction,
        in_training=stored["in_training"],
    )
