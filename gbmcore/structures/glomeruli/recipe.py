"""What a slide recipe supplies to the training loop. This module does not import Keras."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gbmcore.segmentation.slide_model import SlideModelSettings, SlideRecipe
from gbmcore.segmentation.training.batches import CropScores, Sampler

if TYPE_CHECKING:
    import onnx

    from gbmcore.structures.glomeruli.trainer import SlideTrainer

FAST_NM_PER_PX = 4000.0  # a level of most pyramids; an open glomerulus is then about 50 px wide
# The scale to which each recipe's examples are reduced, if they are finer.
EXAMPLE_NM_PER_PX = {"fast": 3000.0, "ginley": 1000.0}
MIN_GLOMERULUS_UM2 = 2800.0  # a disc of 60 µm


@dataclass(frozen=True)
class Recipe:
    graph: onnx.ModelProto
    trainer: SlideTrainer
    sampler: Sampler
    settings: SlideModelSettings
    learning_rate: float
    max_steps: int
    warmup_steps: int
    on_step: Callable[[CropScores], None] | None = None


def compute_example_downsample(recipe: SlideRecipe, nm_per_px: float) -> float:
    """Return the factor by which a slide at `nm_per_px` is reduced for `recipe`'s examples."""
    return max(EXAMPLE_NM_PER_PX[recipe] / nm_per_px, 1.0)
