"""The fast recipe: fine-tuning of the starter on a laboratory's labels."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import onnx

from gbmcore.imaging.band_width import estimate_perimeter_width_px
from gbmcore.segmentation.inference.barrier import select_working_scale
from gbmcore.segmentation.model import STARTER_PATH, Model, load_model, open_session
from gbmcore.segmentation.settings import ModelSettings
from gbmcore.segmentation.training.augmentation import CropSource, TrainingExample, sample_by_area
from gbmcore.segmentation.training.batches import CropScores, create_batch
from gbmcore.segmentation.training.device import Device
from gbmcore.segmentation.training.network import GraphNetwork
from gbmcore.segmentation.training.polarity import add_negatives, orient_examples
from gbmcore.segmentation.training.progress import Epoch
from gbmcore.segmentation.training.schedule import Schedule
from gbmcore.segmentation.training.trainer import Trainer
from gbmcore.structures.gbm.boundary_calibration import (
    MIN_IN_DOMAIN_DICE,
    compare_with_labels,
    estimate_boundary_offset,
    estimate_label_noise_nm,
    remove_boundary_offset,
)
from gbmcore.structures.gbm.replay import ReplaySampler
from gbmcore.structures.gbm.targets import OUTPUT_WEIGHTS, split_labels
from gbmcore.structures.gbm.threshold_calibration import calibrate_thresholds

SEED = 0
STEPS_PER_EPOCH = 50
MAX_STEPS = 3000
WARMUP_STEPS = 20
BATCH_SIZE, REPLAY_CROP_COUNT = 6, 2  # on a CPU
MAX_ZOOM = 1.9  # in and out, so that the network does not learn the labels' thickness
JITTER_STRENGTH = 1.5  # a few real images vary less than thousands of simulated ones
TEST_CROP_COUNT = 32
COMPARISON_IMAGE_COUNT = 5  # on which the starter, and then the trained model, are compared with the labels
CALIBRATION_IMAGE_COUNT = 12  # on which the trained model's wall checks are calibrated
LEARNING_RATE = 1.5e-3
DICE_WEIGHT = 0.25
# A few labels that the starter already matches are mostly noise, so the result is interpolated with the
# starter's weights: by half for one image and a fifth for four, and not at all below this range of Dice.
WEIGHT_INTERPOLATION_DICE_RANGE = (0.8, 0.9)


def _estimate_width_nm(example: TrainingExample) -> float:
    return estimate_perimeter_width_px(example.foreground) * example.pixel_size.nm_per_px


def _select_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    return items[:: (len(items) - 1) // max_count + 1]


class FastTraining:
    """One run of the fast recipe on `examples`; `test_examples` are only scored."""

    def __init__(
        self, examples: Sequence[TrainingExample], test_examples: Sequence[TrainingExample], device: Device
    ) -> None:
        self.device, self.rng = device, np.random.default_rng(SEED)
        # Accepted patches agree with the model that predicted them, so they would hide the readers' offset.
        if not any(example.drawn and example.foreground.any() for example in examples):
            examples = [replace(example, drawn=True) for example in examples]
        positives = [example for example in examples if example.foreground.any()]
        drawn = [example for example in positives if example.drawn]
        self.comparison_examples = _select_evenly(drawn, COMPARISON_IMAGE_COUNT)
        self.calibration_examples = _select_evenly(positives, CALIBRATION_IMAGE_COUNT)

        starter, start_time = load_model(), time.monotonic()
        comparison = compare_with_labels(starter, self.comparison_examples)
        seconds_per_image = (time.monotonic() - start_time) / len(self.comparison_examples)
        self.is_in_domain = comparison.dice >= MIN_IN_DOMAIN_DICE
        # The trained model finds more membrane to measure than the starter did, hence the factor.
        image_count = 1.5 * len(self.comparison_examples) * self.is_in_domain + len(self.calibration_examples)
        self.export_s = image_count * seconds_per_image
        agreement = float(np.interp(comparison.dice, WEIGHT_INTERPOLATION_DICE_RANGE, (0, 1)))
        self.starter_fraction = agreement / (1 + len(examples))
        self.label_noise_nm = estimate_label_noise_nm(comparison, len(drawn))
        self.offset = estimate_boundary_offset(comparison, noise_nm=self.label_noise_nm)
        self.settings = starter.settings
        # The comparison was with the calibrated starter, whose own offset the network does not learn either.
        own_fraction = self.settings.width_offset_fraction * self.is_in_domain
        self.offset = replace(self.offset, fraction=(1 + self.offset.fraction) * (1 + own_fraction) - 1)

        replay_count = REPLAY_CROP_COUNT * self.is_in_domain
        self.sampler = ReplaySampler(
            self._create_sources(starter, examples, max_zoom=MAX_ZOOM),
            labelled_count=(BATCH_SIZE - replay_count) * device.batch_multiplier,
            replay_count=replay_count * device.batch_multiplier,
        )
        self.test_batch = None
        if test_sources := self._create_sources(starter, test_examples, max_zoom=1):
            selected = sample_by_area(test_sources, TEST_CROP_COUNT, self.rng)
            self.test_batch = create_batch(selected, self.sampler.crop_px, self.rng)
        self.graph = onnx.load(STARTER_PATH)
        self.network = GraphNetwork(self.graph, device.dtype_policy)
        self.starter_weights = self.network.get_weights()

    def _create_sources(
        self, starter: Model, examples: Sequence[TrainingExample], *, max_zoom: float
    ) -> list[CropSource]:
        examples = orient_examples(starter, examples) if self.is_in_domain else add_negatives(examples)
        sources = []
        for example in examples:
            nm_per_px, width_nm = example.pixel_size.nm_per_px, _estimate_width_nm(example)
            scale = select_working_scale(self.settings, example.pixels.size, nm_per_px, width_nm)
            sources += [
                CropSource(
                    labelled_example,
                    scale,
                    max_zoom=max_zoom,
                    rng=self.rng,
                    jitter_strength=JITTER_STRENGTH,
                    auxiliary_targets=targets,
                    output_weights={name: OUTPUT_WEIGHTS[name] for name in outputs},
                )
                for labelled_example, outputs, targets in split_labels(
                    remove_boundary_offset(example, self.offset), scale / nm_per_px
                )
            ]
        return sources

    def run_epochs(self, deadline: float) -> Iterator[Epoch]:
        """Train until the last step, a plateau or `deadline`, less the time that `export_model` needs."""
        trainer = Trainer(self.network, dice_weight=DICE_WEIGHT)
        schedule = Schedule(LEARNING_RATE, MAX_STEPS, WARMUP_STEPS, deadline - self.export_s)
        steps = trainer.run_steps(self.sampler, schedule, seed=SEED, worker_count=self.device.worker_count)
        errors: list[float] = []
        for step_scores in batched(steps, STEPS_PER_EPOCH, strict=False):
            # Only the labelled crops count, because the replayed ones would hide the trend.
            scores = CropScores(*np.stack(step_scores, axis=1)[..., : self.sampler.labelled_count])
            errors.append(1 - scores.overlap.iou)
            schedule.shorten_on_plateau(errors)
            test_overlap = trainer.score_batch(self.test_batch).overlap if self.test_batch else None
            yield Epoch(
                len(errors), float(scores.losses.mean()), scores.overlap, test_overlap, schedule.fraction
            )

    def export_model(self) -> tuple[onnx.ModelProto, ModelSettings]:
        """Return the trained graph, with its boundary offset and thresholds calibrated on the labels."""
        pairs = zip(self.network.get_weights(), self.starter_weights, strict=True)
        self.network.set_weights([new + self.starter_fraction * (old - new) for new, old in pairs])
        self.network.write_weights(self.graph)
        settings = replace(
            self._create_settings(),
            width_offset_fraction=self.offset.fraction,
            width_offset_nm=self.offset.nm,
        )
        model = Model("", settings, open_session(self.graph.SerializeToString()))
        offset_nm = self.offset.nm
        if self.is_in_domain:
            # Replay and weight interpolation move the boundary away from the labels'. The network overfits
            # a few masks, so the residual on them is shrunk towards 0.
            examples = self.comparison_examples
            residual_nm = compare_with_labels(model, examples).width_difference_nm - self.label_noise_nm
            offset_nm += residual_nm * len(examples) / (len(examples) + 1)
        barrier = calibrate_thresholds(model, self.calibration_examples)
        return self.graph, replace(settings, width_offset_nm=offset_nm, barrier=barrier)

    def _create_settings(self) -> ModelSettings:
        """Without replay only the membrane's output is trained, and the starter's error model is invalid."""
        if self.is_in_domain:
            return self.settings
        assert self.settings.barrier
        return replace(
            self.settings, outputs=("membrane",), barrier=replace(self.settings.barrier, error_model=None)
        )
