"""The settings stored in a model file: everything besides the weights that a prediction depends on.

Each field names its stored key and its valid range, so renaming an attribute does not change the file.
The defaults are the values that a newly written model gets.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, get_args

import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.stored_keys import store_as

# Increment when the same file and pixels can give another result, and keep the earlier behavior for the
# rounds that use it. Releases up to 0.3.0 ran version 1.
INFERENCE_VERSION = 2

Recipe = Literal["fast", "paper"]
# With several channels, "logit" is decoded with softmax and "multilabel_logit" with one sigmoid a channel.
OutputKind = Literal["probability", "logit", "multilabel_logit"]
OutputName = Literal[
    "membrane",  # from the endothelium to the podocytes, so it spans the wall's deposits
    "on_mesangium",
    "under_deposits",
    "lamellation",
    "slits_unresolved",
    "non_gbm",  # the basement membrane of a tubule or of Bowman's capsule
    "lumen",
    "slit",  # a heat map
    "reversed_contrast",
    "subepithelial_deposit",
    "intramembranous_deposit",
    "subendothelial_deposit",
    "mesangial_deposit",
    "unmeasurable",  # formats 2 to 4 had this one output for "on_mesangium" and "under_deposits"
]
FAST_OUTPUTS: tuple[OutputName, ...] = get_args(OutputName)[:-1]
MEMBRANE_ATTRIBUTES = FAST_OUTPUTS[1:5]  # defined on the membrane alone
DEPOSIT_OUTPUTS = FAST_OUTPUTS[-4:]  # in the order of DepositSite

# The dictionaries hold pydantic's numeric constraints.
Fraction = Annotated[float, {"ge": 0, "le": 1}]
OpenFraction = Annotated[float, {"gt": 0, "lt": 1}]
Percentile = Annotated[float, {"ge": 0, "le": 100}]
Positive = Annotated[float, {"gt": 0}]
NonNegative = Annotated[float, {"ge": 0}]
Scale = Annotated[float, {"ge": 1, "le": 200}]
Length = Annotated[int, {"ge": 0, "le": 4096}]
PositiveLength = Annotated[int, {"ge": 1, "le": 4096}]


@dataclass(frozen=True)
class InputDescription:
    """What a network expects and returns.

    Gray values from 0 to 1 are fed as (value - mean) / std, one channel for each entry of `mean`.
    """

    nm_per_px: float | None = store_as("nm_per_px", None)  # the training scale; None uses the file's pixels
    tile_px: int = store_as("tile_px", 512)
    mean: tuple[float, ...] = store_as("mean", (0.0,))
    std: tuple[float, ...] = store_as("std", (1.0,))
    channels_first: bool = store_as("channels_first", True)
    output: OutputKind = store_as("output", "probability")
    output_channel: int = store_as("output_channel", 0)

    def __post_init__(self) -> None:
        if self.nm_per_px is not None and not 1 <= self.nm_per_px <= 200:
            raise InvalidInputError(
                f"The model's scale (nm_per_px) must lie between 1 and 200, not {self.nm_per_px}.",
                code="model_description_invalid",
            )
        if not 32 <= self.tile_px <= 4096:
            raise InvalidInputError(
                f"The model's tile (tile_px) must be 32 to 4,096 pixels a side, not {self.tile_px}.",
                code="model_description_invalid",
            )
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise InvalidInputError(
                "Give one mean and one SD for a grayscale input, or three of each for colour, "
                f"not {len(self.mean)} and {len(self.std)}.",
                code="model_description_invalid",
            )
        if not all(map(math.isfinite, self.mean)) or not all(0 < sd < math.inf for sd in self.std):
            raise InvalidInputError(
                f"Each mean must be a number, and each SD a number above 0, not {self.mean} and {self.std}.",
                code="model_description_invalid",
            )
        if self.output not in get_args(OutputKind) or self.output_channel < 0:
            raise InvalidInputError(
                f"output must be one of {get_args(OutputKind)}, and output_channel 0 or more, "
                f"not {self.output!r} and {self.output_channel}.",
                code="model_description_invalid",
            )

    def prepare_batch(self, tiles: np.ndarray) -> np.ndarray:
        """Convert 8-bit grayscale `tiles`, N×H×W, to the network's input."""
        mean, std = np.array([self.mean, self.std], np.float32)
        batch = (tiles[..., None] / np.float32(255) - mean) / std
        return np.ascontiguousarray(batch.transpose(0, 3, 1, 2)) if self.channels_first else batch


@dataclass(frozen=True)
class Standardization:
    """Per-image z-score normalization of a fast model's input."""

    sample_count: Annotated[int, {"ge": 1}] = store_as("sample_count", 20_000)
    low_percentile: Percentile = store_as("low_percentile", 2.0)
    high_percentile: Percentile = store_as("high_percentile", 98.0)
    min_std: Positive = store_as("min_std", 2.0)  # keeps a blank field's noise from being amplified
    max_z_score: Positive = store_as("max_z_score", 4.0)


@dataclass(frozen=True)
class Resampling:
    """The scale at which a fast model reads a membrane that is too thin or thick for its default scale."""

    min_nm_per_px: Scale = store_as("min_nm_per_px", 9.0)  # the range that the starter is trained over
    max_nm_per_px: Scale = store_as("max_nm_per_px", 32.0)
    min_width_px: Positive = store_as("min_width_px", 12.0)
    target_width_px: Positive = store_as("target_width_px", 16.0)
    max_width_px: Positive = store_as("max_width_px", 44.0)
    # A larger image would not fit in 2 GB, so it is read at a coarser scale.
    max_side_px: Annotated[int, {"ge": 32, "le": 6400}] = store_as("max_side_px", 6400)


@dataclass(frozen=True)
class Tiling:
    """How an image is divided for the network. `overlap_stride_px` is for the other recipes than `fast`."""

    # The fast network's coarsest stride; tiles aligned to it give the same output as a single pass.
    alignment_px: PositiveLength = store_as("alignment_px", 32)
    border_px: Length = store_as("border_px", 16)  # mirrored, so that the frame is not read as an edge
    core_px: Annotated[int, {"ge": 32, "le": 4096}] = store_as("core_px", 1536)
    margin_px: Length = store_as("margin_px", 160)  # the fast network's effective receptive radius
    overlap_stride_px: PositiveLength | None = store_as("overlap_stride_px", None)  # None is half a tile
    # Test-time augmentation runs above this expected Dice loss.
    tta_dice_loss: Fraction = store_as("tta_dice_loss", 0.1)


@dataclass(frozen=True)
class Postprocessing:
    """How probabilities become a mask."""

    background_logit: Annotated[float, {"lt": 0}] = store_as("background_logit", -8.0)
    # A band is drawn at its whole width down to this peak probability, though as low-confidence.
    min_band_probability: OpenFraction = store_as("min_band_probability", 0.3)
    closing_px: Length = store_as("closing_px", 0)
    # A component is removed if it is smaller than both 1 µm of the thinnest membrane and a stub of this
    # image's membrane, or than `min_component_px` where that is set.
    min_component_nm2: NonNegative = store_as("min_component_nm2", 100_000.0)
    min_component_widths: NonNegative = store_as("min_component_widths", 3.0)
    min_component_px: NonNegative | None = store_as("min_component_px", None)
    # Relative to the mask's mean probability; a separate component below it is seldom membrane.
    min_component_confidence: Fraction = store_as("min_component_confidence", 0.78)
    # Limits of the width offset, in band widths, so that no offset removes a thin membrane.
    min_offset_widths: Annotated[float, {"ge": -1, "le": 0}] = store_as("min_offset_widths", -0.6)
    max_offset_widths: Annotated[float, {"ge": 0, "le": 10}] = store_as("max_offset_widths", 2.0)


@dataclass(frozen=True)
class QualityThresholds:
    """When a stretch is excluded or an image refused. None disables a check."""

    window_widths: Annotated[float, {"gt": 0, "le": 10}] = store_as("window_widths", 1.5)  # its radius
    min_local_dice: Fraction = store_as("min_local_dice", 0.80)
    # On simulated fields, medians beyond this were wrong by 9% or more.
    max_dice_loss: Fraction = store_as("max_dice_loss", 0.24)
    # A smaller remnant of the mask is more often an overlooked error than sound membrane.
    min_confident_fraction: Fraction = store_as("min_confident_fraction", 1 / 3)
    max_unmeasurable_fraction: Fraction = store_as("max_unmeasurable_fraction", 0.4)
    # Of a whole band; glomerular bands, real and simulated, stayed under 0.1.
    max_non_gbm_fraction: Fraction = store_as("max_non_gbm_fraction", 1 / 3)
    min_length_nm: NonNegative = store_as("min_length_nm", 2500.0)
    min_length_widths: NonNegative = store_as("min_length_widths", 4.0)  # a shorter component is a blob
    min_width_px: NonNegative = store_as("min_width_px", 4.0)  # in the file's pixels
    max_file_nm_per_px: Scale = store_as("max_file_nm_per_px", 100.0)  # a normal membrane is then 3 px wide
    # A capillary wall has lumen on one side only.
    min_lumen_contrast: Fraction | None = store_as("min_lumen_contrast", 0.75)
    # Along the confident stretches; beyond it, most simulated medians were wrong by over 10%.
    max_edge_dice_loss: Fraction | None = store_as("max_edge_dice_loss", 0.11)
    # Above `max_suspicion`, a band must be `min_suspect_length_nm` long, which false positives seldom are.
    max_suspicion: NonNegative | None = store_as("max_suspicion", 0.2)
    min_suspect_length_nm: NonNegative = store_as("min_suspect_length_nm", 7500.0)


@dataclass(frozen=True)
class PolarityDetection:
    """How an image's contrast polarity is chosen; see the `polarity` module."""

    # "network": the model's own confidence. "starter": the starter's. "texture": the image's skewness alone.
    method: Literal["network", "starter", "texture"] = store_as("method", "network")
    expects_reversed: bool = store_as("expects_reversed", False)  # the network was trained on negatives
    skewness_nm_per_px: Scale = store_as("skewness_nm_per_px", 20.0)
    skewness_window_px: PositiveLength = store_as("skewness_window_px", 512)
    # The skewness adds to the log ratio of the two polarities' confidence, up to `max_prior`.
    skewness_weight: NonNegative = store_as("skewness_weight", 2.0)
    max_prior: NonNegative = store_as("max_prior", 0.5)
    # Confidence is the mean excess of the logits over `confident_logit`, plus `min_confidence`.
    confident_logit: float = store_as("confident_logit", 3.0)
    min_confidence: Positive = store_as("min_confidence", 1e-4)
    # A first pass below this expected Dice loss is confirmed on one window, by this log ratio.
    max_confirmed_dice_loss: Fraction = store_as("max_confirmed_dice_loss", 0.15)
    window_px: Annotated[int, {"ge": 96, "le": 4096, "multiple_of": 32}] = store_as("window_px", 288)
    min_window_log_ratio: float = store_as("min_window_log_ratio", 0.5)
    # A tiled network overrides the starter's choice where it marks more of the image than this fraction,
    # or is this much more confident of the other polarity.
    max_mask_fraction: Fraction = store_as("max_mask_fraction", 0.6)
    override_log_ratio: NonNegative = store_as("override_log_ratio", 2.0)
    override_min_confidence: Positive = store_as("override_min_confidence", 0.01)


@dataclass(frozen=True)
class ErrorModel:
    """The 95% bound on the relative error of an image's median thickness."""

    # Of the linear quantile regression on `wall_checks.ERROR_FEATURE_NAMES`, fitted on simulated fields.
    coefficients: tuple[NonNegative, ...] = store_as("coefficients")
    # The further error between laboratories, fitted on real masks. The two add in quadrature.
    domain_error: NonNegative = store_as("domain_error")


@dataclass(frozen=True)
class BarrierDecoding:
    """How a fast model of format 5 or later is run, and how its outputs become a segmentation."""

    # A field is resampled to a square of this side's area, between this scale and `input.nm_per_px`.
    field_side_px: PositiveLength = store_as("field_side_px", 800)
    finest_nm_per_px: Scale = store_as("finest_nm_per_px", 16.0)
    # A rotated second pass is averaged with the first, if the two fit in a square of this side's area.
    averaging_side_px: PositiveLength | None = store_as("averaging_side_px", 840)
    # A membrane outside this range of widths gets a second pass, at the nearest scale inside it.
    min_width_px: Positive = store_as("min_width_px", 13.0)
    max_width_px: Positive = store_as("max_width_px", 30.0)
    # Above this mean logit of "reversed_contrast", the negative is read too.
    max_reversed_logit: float = store_as("max_reversed_logit", -1.5)
    min_slit_probability: OpenFraction = store_as("min_slit_probability", 0.3)
    # With this summed probability of peaks for each µm of membrane, the threshold is half as high.
    slit_half_density_per_um: Positive | None = store_as("slit_half_density_per_um", None)
    # A slit is marked this far beyond the membrane's edge, between the foot processes. None is at its peak.
    slit_height_nm: NonNegative | None = store_as("slit_height_nm", 50.0)
    min_deposit_probability: OpenFraction = store_as("min_deposit_probability", 0.5)  # summed over the sites
    # One for each of MEMBRANE_ATTRIBUTES.
    min_attribute_probabilities: tuple[OpenFraction, ...] = store_as(
        "min_attribute_probabilities", (0.5,) * 4
    )
    detects_lamellation: bool = store_as("detects_lamellation", True)
    # The network does not know the scale, and a slit is under two pixels wide in a coarser file.
    max_slit_nm_per_px: Scale = store_as("max_slit_nm_per_px", 25.0)
    max_slit_blur_nm: Positive | None = store_as("max_slit_blur_nm", None)  # see `inference.blur`
    min_wall_deposit_nm2: NonNegative = store_as("min_wall_deposit_nm2", 20_000.0)  # 160 nm across
    min_mesangial_deposit_nm2: NonNegative = store_as("min_mesangial_deposit_nm2", 200_000.0)
    min_lumen_contrast: Fraction = store_as("min_lumen_contrast", 0.7)
    min_wall_length_nm: NonNegative = store_as("min_wall_length_nm", 1500.0)
    error_model: ErrorModel | None = store_as("error_model", None)

    def get_min_probability(self, attribute: OutputName) -> float:
        return self.min_attribute_probabilities[MEMBRANE_ATTRIBUTES.index(attribute)]


@dataclass(frozen=True)
class ModelSettings:
    recipe: Literal["fast", "paper", "external"] = store_as("recipe")
    input: InputDescription = store_as("input")
    # The fraction of a band's peak probability at which a fast model puts its edge.
    edge_probability_fraction: OpenFraction = store_as("edge_probability_fraction", 0.5)
    # The band is then widened by this fraction of its width, plus this distance.
    width_offset_fraction: float = store_as("width_offset_fraction", 0.0)
    width_offset_nm: float = store_as("width_offset_nm", 0.0)
    # The network's output channels, starting at `input.output_channel`.
    outputs: tuple[OutputName, ...] = store_as("outputs", ("membrane",))
    standardization: Standardization = store_as("standardization", Standardization())
    resampling: Resampling = store_as("resampling", Resampling())
    tiling: Tiling = store_as("tiling", Tiling())
    postprocessing: Postprocessing = store_as("postprocessing", Postprocessing())
    quality: QualityThresholds = store_as("quality", QualityThresholds())
    polarity: PolarityDetection = store_as("polarity", PolarityDetection())
    # Replaces `edge_probability_fraction`, test-time augmentation and most of `quality` and `polarity`.
    barrier: BarrierDecoding | None = store_as("barrier", None)
    inference_version: Annotated[int, {"ge": 1}] = store_as("inference_version", INFERENCE_VERSION)

    def __post_init__(self) -> None:
        if self.outputs[:1] != ("membrane",):
            raise ValueError(f"The first of outputs must be 'membrane', but outputs is {self.outputs}.")
        if self.recipe == "fast" and self.input.nm_per_px is None:
            raise ValueError("A fast model needs input.nm_per_px.")


def create_fast_settings() -> ModelSettings:
    """Return the settings of a newly pretrained fast network, before its calibration."""
    description = InputDescription(22.0, output="logit")
    quality = QualityThresholds(max_non_gbm_fraction=0.06)  # real glomerular bands stay just under it
    return ModelSettings(
        "fast", description, outputs=FAST_OUTPUTS, quality=quality, barrier=BarrierDecoding()
    )


def create_settings(recipe: Literal["paper", "external"], description: InputDescription) -> ModelSettings:
    """Return the settings of a tiled network, which has no output but the membrane."""
    settings = ModelSettings(
        recipe,
        description,
        quality=QualityThresholds(min_lumen_contrast=None, max_edge_dice_loss=None, max_suspicion=None),
        polarity=PolarityDetection(method="starter"),
    )
    if recipe == "external":
        return settings
    # Curti et al. 2025, "Thickness estimation".
    postprocessing = Postprocessing(closing_px=10, min_component_px=1000.0)
    return replace(settings, tiling=Tiling(overlap_stride_px=64), postprocessing=postprocessing)
