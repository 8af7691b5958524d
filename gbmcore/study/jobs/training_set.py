"""The train/test split of a study's labels, and loading them as training examples."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gbmcore.errors import ConflictError, InvalidFileError
from gbmcore.imaging import Box, create_patch_grid
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.segmentation import TrainingExample
from gbmcore.store.barrier import (
    BarrierVersionRow,
    fetch_checked_images,
    fetch_checked_versions,
    fetch_version,
)
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.models import LabelledImageRow, fetch_labelled_images
from gbmcore.store.renames import fetch_original_ids
from gbmcore.store.reviews import fetch_review_histories
from gbmcore.store.rounds import fetch_latest_round
from gbmcore.stored_keys import store_as
from gbmcore.study.annotation.barrier import BarrierFinding, apply_versions
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.annotation.pixels import load_pixels
from gbmcore.study.handle import Study
from gbmcore.study.review.accepted_masks import paste_accepted_patches
from gbmcore.study.review.outcomes import select_patches
from gbmcore.study.roles import Role, require_roles

TEST_ONE_IN = 5  # Curti et al. tested on about a fifth of their labelled patches
MAX_TOTAL_PX = 400_000_000  # about 280 ordinary images, which train within 3 GB of memory


@dataclass(frozen=True)
class Source:
    image_id: int = store_as("image_id")
    mask_id: int | None = store_as("mask_id")  # the drawn mask; None selects the accepted and fixed patches
    test: bool = store_as("test")
    barrier_version_ids: tuple[int, ...] = store_as("barrier_version_ids", ())  # checked slits and deposits


@dataclass(frozen=True)
class _Labels:
    image: StudyImage
    mask: np.ndarray
    annotated: np.ndarray  # drawn, accepted or fixed, and outside the caption and redactions
    excluded: np.ndarray
    fixed_patches: tuple[Box, ...]
    barrier_versions: list[BarrierVersionRow]


@dataclass(frozen=True)
class TrainingSet:
    sources: tuple[Source, ...]
    train_patients: frozenset[str]
    test_patients: frozenset[str]
    left_out_images: int  # omitted to stay within MAX_TOTAL_PX


@require_roles(Role.COORDINATOR)
def build_training_set(study: Study) -> TrainingSet:
    """Return the labelled images of patients who are not held out, split by patient.

    An image whose only labels are checked slits or deposits is included once any image has mask labels.
    """
    with study.read_transaction() as sql:
        labelled, key = fetch_labelled_images(sql), study.settings.key
        original_ids = fetch_original_ids(sql)
        checked_images, versions = fetch_checked_images(sql), fetch_checked_versions(sql)
    version_ids = defaultdict(list)
    for version in versions:
        version_ids[version["image_id"]].append(version["version_id"])
    if labelled_ids := {image["image_id"] for image in labelled}:
        labelled += [image for image in checked_images if image["image_id"] not in labelled_ids]
    totals = accumulate(image["size_px"] for image in labelled)
    included = [image for image, total in zip(labelled, totals, strict=True) if total <= MAX_TOTAL_PX]
    test_patients = _select_test_patients(included, key, original_ids)
    return TrainingSet(
        tuple(
            Source(
                image["image_id"],
                image["mask_id"],
                image["patient_id"] in test_patients,
                tuple(version_ids[image["image_id"]]),
            )
            for image in included
        ),
        frozenset(image["patient_id"] for image in included) - test_patients,
        test_patients,
        len(labelled) - len(included),
    )


def _select_test_patients(
    images: Sequence[LabelledImageRow], key: str, original_ids: Mapping[str, str]
) -> frozenset[str]:
    """Select one patient in TEST_ONE_IN, stratified by whether they have an independent drawn mask."""
    with_membrane = [image for image in images if image["has_membrane"]]
    drawn = {image["patient_id"] for image in with_membrane if image["independent"]}
    selected_ids = []
    for group in (drawn, {image["patient_id"] for image in with_membrane} - drawn):
        # Hash the id of enrolment, so that a rename moves nobody between training and test.
        shuffled = sorted(
            sorted(group),
            key=lambda patient: hashlib.sha256(
                f"{key} {original_ids.get(patient, patient)}".encode()
            ).digest(),
        )
        selected_ids += shuffled[: len(group) // TEST_ONE_IN]
    return frozenset(selected_ids)


def require_trainable_membrane(study: Study, sources: Sequence[Source]) -> None:
    """Raise ConflictError if the training images among `sources` have membrane, and all of it is excluded."""
    has_membrane = False
    for source in sources:
        if source.test:
            continue
        try:
            labels = _load_labels(study, source)
        except InvalidFileError:  # the job records this as a fault of the image
            continue
        membrane = labels.mask & labels.annotated
        if (membrane & ~labels.excluded).any():
            return
        has_membrane |= bool(membrane.any())
    if has_membrane:
        raise ConflictError(
            "Every labelled stretch of membrane is left out (shown in magenta), so there is nothing to learn "
            "from. A pathologist can restore the reliable stretches with Put back, under Review or Draw.",
            code="all_membrane_excluded",
        )


def load_example(study: Study, source: Source) -> TrainingExample:
    """Load `source`. Captions, excluded stretches and patches that nobody accepted carry no loss.

    Checked slits and deposits carry their loss on the whole valid area.
    Raise ConflictError if the image has no scale.
    """
    labels = _load_labels(study, source)
    image = labels.image
    if image.pixel_size is None:
        raise ConflictError(
            f"{image.label} has lost its scale. Confirm it, then train again.",
            code="training_image_uncalibrated",
        )
    valid, pixels = image.compute_valid_area(), load_pixels(study, image)
    pixels[~valid] = round(pixels[valid].mean())
    checked_findings = {version["finding"] for version in labels.barrier_versions}
    return TrainingExample(
        pixels,
        labels.mask,
        labels.annotated & ~labels.excluded,
        image.pixel_size,
        drawn=source.mask_id is not None,
        fixed=labels.fixed_patches,
        barrier=apply_versions(study, None, labels.barrier_versions),
        barrier_labelled=valid if checked_findings else None,
        is_slit_labelled=BarrierFinding.SLITS in checked_findings,
        is_deposit_labelled=BarrierFinding.DEPOSITS in checked_findings,
    )


def _load_labels(study: Study, source: Source) -> _Labels:
    with study.read_transaction() as sql:
        image, latest_round = fetch_study_image(sql, source.image_id), fetch_latest_round(sql)
        history = (
            fetch_review_histories(sql, latest_round["round"], [image.image_id])[image.image_id]
            if latest_round
            else []
        )
        versions = list(
            filter(None, (fetch_version(sql, image.image_id, each) for each in source.barrier_version_ids))
        )
    annotated = image.compute_valid_area()
    if source.mask_id is None:
        # The mask on which the barrier was checked locates the wall, and carries no loss.
        shown_id = versions[-1]["mask_id"] if versions else None
        base = Segmentation.from_mask(
            read_stored_mask(study, shown_id).mask if shown_id else np.zeros(image.shape, bool)
        )
        segmentation, covered = paste_accepted_patches(
            study, base, [review for review in history if not review["whole"]]
        )
        annotated &= covered
    else:
        segmentation = read_stored_mask(study, source.mask_id)
    grid = create_patch_grid(image.shape)
    fixed = tuple(grid[patch] for review in history for patch in select_patches(review, "fixed"))
    return _Labels(image, segmentation.mask, annotated, segmentation.select_loss_excluded(), fixed, versions)
