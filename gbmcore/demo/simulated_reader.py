"""A simulated pathologist, who knows an image's ground truth and calls the real use cases."""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize, create_patch_grid
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.imaging.rle import encode_rle
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.morphometry import Profile, thickness_profile
from gbmcore.segmentation import compute_overlap
from gbmcore.segmentation.scores import find_membrane_patches
from gbmcore.store.calipers import Line
from gbmcore.study.annotation.barrier import BarrierFinding, open_barrier, save_barrier
from gbmcore.study.annotation.barrier_drafts import BarrierChange, change_barrier_draft
from gbmcore.study.annotation.calipers import TARGET_LINE_COUNT, finish_reading, record_lines
from gbmcore.study.cases.case import open_case
from gbmcore.study.cases.checks import check_images
from gbmcore.study.cases.editing import set_accession_number, set_comment
from gbmcore.study.cases.images import ImageStatus
from gbmcore.study.cases.processing import start_processing
from gbmcore.study.cases.signing import sign_case
from gbmcore.study.handle import Study
from gbmcore.study.review.outcomes import MISSED_MEMBRANE, WHOLE_IMAGE
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from gbmcore.study.roles import User

# Arbitrary values that give a plausible inter-reader variability.
MIN_ACCEPTED_IOU, IOU_THRESHOLD_SD = 0.85, 0.04
FIX_PROBABILITY = 0.4
READING_SD, LINE_SD = 0.03, 0.06  # of the logarithm of a caliper's length


def simulate_review(
    study: Study,
    image_id: int,
    truth: np.ndarray,
    *,
    iou_threshold_sd: float = IOU_THRESHOLD_SD,
    fix_probability: float = FIX_PROBABILITY,
    max_fix_count: float = math.inf,
) -> None:
    """Record a verdict on each patch of `image_id` that is required or has membrane in `truth`.

    A patch is accepted if its IoU reaches a threshold drawn around MIN_ACCEPTED_IOU with `iou_threshold_sd`.
    Otherwise it is fixed with `fix_probability`, up to `max_fix_count` times, or else rejected.
    In accepted and fixed patches, restore the stretches that the model excluded only for low confidence.
    """
    review, rng = open_review(study, image_id), _create_rng(study, image_id)

    def is_acceptable(slices: tuple[slice, slice]) -> bool:
        return compute_overlap(review.mask[slices], truth[slices]).iou >= rng.normal(
            MIN_ACCEPTED_IOU, iou_threshold_sd
        )

    uncertain = review.segmentation.select_excluded(
        ExclusionReason.LOW_CONFIDENCE, ExclusionReason.IMAGE_REFUSED
    )

    def restore_uncertain(slices: tuple[slice, slice]) -> np.ndarray | None:
        return (
            review.segmentation.exclusions[slices] * ~uncertain[slices] if uncertain[slices].any() else None
        )

    verdicts, fix_count = [], 0
    if review.whole:
        slices = np.s_[:, :]
        verdicts.append(
            Verdict(
                WHOLE_IMAGE,
                "accept" if is_acceptable(slices) else "reject",
                exclusions=restore_uncertain(slices),
            )
        )
    else:
        grid = create_patch_grid(truth.shape)
        for patch in sorted({*review.asked, *find_membrane_patches(truth)} - set(review.carried)):
            slices = grid[patch].slices
            if is_acceptable(slices):
                verdicts.append(Verdict(patch, "accept", exclusions=restore_uncertain(slices)))
            elif review.can_fix and fix_count < max_fix_count and rng.random() < fix_probability:
                fix_count += 1
                verdicts.append(
                    Verdict(patch, "fix", fix=truth[slices], exclusions=restore_uncertain(slices))
                )
            else:
                missed = review.mask[slices].sum() < truth[slices].sum()
                verdicts.append(Verdict(patch, "reject", MISSED_MEMBRANE if missed else "not membrane"))
    record_verdicts(study, review.round, image_id, verdicts)


def simulate_calipers(
    study: Study, readers: Sequence[User], image_id: int, truth: np.ndarray, pixel_size: PixelSize
) -> None:
    """Record a finished caliper reading by each of `readers`, unless `truth` is not measurable."""
    try:
        profile = thickness_profile(truth, pixel_size)
    except NotMeasurableError:
        return
    with study.transaction():
        for reader in readers:
            reader_study = study.with_user(reader)
            lines = sample_caliper_lines(
                profile, pixel_size, truth.shape, _create_rng(reader_study, image_id)
            )
            record_lines(reader_study, image_id, dict(islice(lines, TARGET_LINE_COUNT)))
            finish_reading(reader_study, image_id)


def simulate_barrier_check(study: Study, image_id: int, truth: BarrierLabels) -> None:
    """Replace the slits and deposits that the reader is shown with `truth`, and save both as checked."""
    is_unresolved = truth.select_flagged(WallFlag.SLITS_UNRESOLVED)
    for finding, state in open_barrier(study, image_id).findings.items():
        if finding is BarrierFinding.SLITS:
            removed, added = ([*map(tuple, labels.slits.tolist())] for labels in (state.labels, truth))
            change = BarrierChange(
                removed, added, {0: encode_rle(~is_unresolved), 1: encode_rle(is_unresolved)}
            )
        else:
            change = BarrierChange(
                runs={site: encode_rle(truth.deposits == site) for site in (0, *DepositSite)}
            )
        change_barrier_draft(study, image_id, finding, [change], state.base)
        save_barrier(study, image_id, finding, state.base)


def simulate_sign_out(study: Study, biopsy_id: int) -> None:
    """Check every image of the case as it is, and sign its proposed findings. Idempotent."""
    start_processing(study, biopsy_id).join()
    case = open_case(study, biopsy_id, end_blinding=True)
    if not case.is_locked:
        unchecked = case.select_images(ImageStatus.UNCHECKED)
        check_images(study, biopsy_id, {image.image_id: image.row["mask_id"] for image in unchecked})
        set_accession_number(study, biopsy_id, f"SIMULATED-{biopsy_id}")
        set_comment(study, biopsy_id, "A simulated reader signed this simulated biopsy.")
        start_processing(study, biopsy_id).join()
        sign_case(study, biopsy_id)


def sample_caliper_lines(
    profile: Profile, pixel_size: PixelSize, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[str, Line]]:
    """Yield named lines across the samples of `profile` in random order, with log-normal length errors."""
    steps = np.diff(profile.points, axis=0)
    has_direction = profile.measured[:-1] & profile.measured[1:] & (np.diff(profile.loop) == 0)
    has_direction &= steps.any(axis=1)  # a repeated point has none
    bias = rng.lognormal(0, READING_SD)
    for number, index in enumerate(rng.permutation(np.flatnonzero(has_direction)), start=1):
        centre, (row_step, col_step) = profile.points[index], steps[index]
        length_px = profile.thickness_nm[index] / pixel_size.nm_per_px * bias * rng.lognormal(0, LINE_SD)
        offset = np.array([col_step, -row_step]) * length_px / 2 / math.hypot(row_step, col_step)
        first, second = np.clip([centre - offset, centre + offset], 0, np.subtract(shape, 1)).tolist()
        yield str(number), (tuple(first), tuple(second))


def _create_rng(study: Study, image_id: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(study.user.name.encode()), image_id])
