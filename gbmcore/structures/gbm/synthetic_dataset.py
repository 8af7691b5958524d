"""The simulated fields on which the starter is pretrained, and which later trainings replay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.segmentation.settings import FAST_OUTPUTS
from gbmcore.segmentation.training.augmentation import CropSource, TrainingExample
from gbmcore.segmentation.training.batches import Batch
from gbmcore.simulation import DECOYS, simulate_decoy, simulate_micrograph
from gbmcore.structures.gbm.targets import OUTPUT_WEIGHTS, create_simulated_targets

THICKNESS_RANGE_NM = (90, 1200)
WIDTH_RANGE_PX = (6, 48)
# Wider than prediction's range, so that the network identifies a membrane by its texture and not its size.
WORKING_SCALE_RANGE_NM_PER_PX = (9, 28)
FIELD_PX = 432  # at the working scale
MAX_ZOOM = 1.25
JITTER_STRENGTH = 1.0
WARP_FRACTION = 0.012  # warping labelled images did not help, so only simulated ones are warped
DECOY_FRACTION = 0.18
TYPICAL_FRACTION = 0.15
REVERSED_CROP_FRACTION = 0.05
REVERSED_CHANNEL = FAST_OUTPUTS.index("reversed_contrast")


@dataclass(frozen=True)
class SyntheticSource:
    """A simulated field. `get_field` may block while another thread or process generates it."""

    get_field: Callable[[], CropSource]

    def sample_crop(self, side_px: int, rng: np.random.Generator) -> Batch:
        """Return a crop; some are negatives, which train the `reversed_contrast` output alone."""
        crop = self.get_field().sample_crop(side_px, rng)
        if rng.random() >= REVERSED_CROP_FRACTION:
            return crop
        crop.auxiliary_targets[..., REVERSED_CHANNEL - 1] = 255
        output_weights = np.zeros_like(crop.output_weights)
        # Weighted so that both polarities have the same prior.
        output_weights[REVERSED_CHANNEL] = crop.output_weights[REVERSED_CHANNEL] * (
            1 / REVERSED_CROP_FRACTION - 1
        )
        return crop._replace(images=-crop.images, output_weights=output_weights)


def simulate_field(seed: int, pathology_rate: float = 1.0) -> CropSource:
    """Simulate one field. `pathology_rate` multiplies the frequency of deposits and other lesions."""
    rng = np.random.default_rng(seed)
    while True:
        thickness_nm, working_nm_per_px = (
            float(np.exp(rng.uniform(*np.log(bounds))))
            for bounds in (THICKNESS_RANGE_NM, WORKING_SCALE_RANGE_NM_PER_PX)
        )
        if WIDTH_RANGE_PX[0] <= thickness_nm / working_nm_per_px <= WIDTH_RANGE_PX[1]:
            break
    # Most cameras sample more finely than the working scale, and some more coarsely.
    oversampling = rng.uniform(0.55, 1.0) if rng.random() < 0.22 else rng.uniform(1.0, 1.7)
    pixel_size = PixelSize(float(working_nm_per_px / oversampling))
    shape = (round(FIELD_PX * oversampling),) * 2
    if rng.random() < DECOY_FRACTION:
        field = simulate_decoy(seed, rng.choice(DECOYS), pixel_size=pixel_size, shape=shape)
    else:
        field = simulate_micrograph(
            seed,
            thickness_nm=thickness_nm,
            pixel_size=pixel_size,
            shape=shape,
            typical=rng.random() < TYPICAL_FRACTION,
            illness=pathology_rate,
        )
    return CropSource(
        TrainingExample(field.pixels, field.membrane, ~field.ambiguous, pixel_size),
        working_nm_per_px,
        max_zoom=MAX_ZOOM,
        jitter_strength=JITTER_STRENGTH,
        warp_fraction=WARP_FRACTION,
        rng=rng,
        auxiliary_targets=create_simulated_targets(field, oversampling),
        output_weights=OUTPUT_WEIGHTS,
    )
