"""The JSON form of a model's settings, and the upgrade of earlier formats."""

import json
from collections.abc import Callable
from typing import Any

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.segmentation.settings import INFERENCE_VERSION, ModelSettings
from gbmcore.stored_keys import convert_to_stored, parse_stored

MODEL_FORMAT = 7
FIRST_CHECKSUM_FORMAT = 4


def serialize_settings(settings: ModelSettings) -> str:
    """Return `settings` as JSON under their stored keys, or raise InvalidInputError if they are invalid."""
    stored = json.dumps(convert_to_stored(settings) | {"format": MODEL_FORMAT}, default=lambda x: x.item())
    try:
        parse_stored(ModelSettings, json.loads(stored))
    except ValueError as error:
        raise InvalidInputError(
            f"The model's settings are invalid: {error}", code="model_settings_invalid"
        ) from error
    return stored


def parse_settings(
    stored: str, *, has_checksum: bool, has_negated_input: Callable[[], bool]
) -> ModelSettings:
    """Validate the JSON settings of any released format. `has_negated_input` is only called for old ones."""
    try:
        values = json.loads(stored)
        if values["format"] > MODEL_FORMAT or values.get("inference_version", 0) > INFERENCE_VERSION:
            raise InvalidFileError(
                "This model was saved by a newer GBM Study. Upgrade to use it.", code="model_format_too_new"
            )
        if values["format"] >= FIRST_CHECKSUM_FORMAT and not has_checksum:
            raise KeyError("checksum")
        return parse_stored(ModelSettings, upgrade_settings(values, has_negated_input))
    except (ValueError, KeyError, TypeError, AttributeError, InvalidInputError) as error:
        raise InvalidFileError(
            "The settings inside this model file are damaged.", code="model_damaged"
        ) from error


def upgrade_settings(values: dict[str, Any], has_negated_input: Callable[[], bool]) -> dict[str, Any]:
    """Convert the settings of any format to the current one."""
    version = values["format"]
    if version == MODEL_FORMAT:
        return values
    if version < 4:
        values = _convert_to_format_4(values, has_negated_input)
    barrier = values.get("barrier")
    if version < 6:
        barrier = _convert_barrier_to_format_6(barrier)
    return values | {
        "barrier": barrier and barrier | {"slit_half_density_per_um": None, "slit_height_nm": None}
    }


def _convert_barrier_to_format_6(old: dict[str, Any] | None) -> dict[str, Any] | None:
    """Add the keys of format 6 to the `barrier` settings of format 5, with values that change no result."""
    if old is None:
        return None
    error_model = old["error_model"]
    return old | {
        "averaging_side_px": None,
        "max_slit_blur_nm": None,
        "error_model": error_model
        and error_model | {"coefficients": [*error_model["coefficients"], 0, 0, 0]},
    }


def _convert_to_format_4(old: dict[str, Any], has_negated_input: Callable[[], bool]) -> dict[str, Any]:
    """Convert the settings of formats 1 to 3 to format 4, with the constants that release 0.3.0 applied.

    These values belong to released files, so they must not follow a change of the defaults in `settings`.
    """
    is_fast, is_paper = old["recipe"] == "fast", old["recipe"] == "paper"
    # Only a starter had a valid lumen output, and the three checks that came with it.
    has_lumen = bool(old.get("knows_blood"))
    output_count = 1 if not is_fast or old["format"] == 1 else 4 if has_lumen else 3
    return {
        "recipe": old["recipe"],
        "input": old["input"],
        "edge_probability_fraction": old["edge_share"],
        "width_offset_fraction": old.get("widening", 0),
        "width_offset_nm": old.get("habit_nm", 0),
        "outputs": ["membrane", "unmeasurable", "non_gbm", "lumen"][:output_count],
        "standardization": {
            "sample_count": 20_000,
            "low_percentile": 2,
            "high_percentile": 98,
            "min_std": 2,
            "max_z_score": 4,
        },
        "resampling": {
            "min_nm_per_px": 9,
            "max_nm_per_px": 32,
            "min_width_px": 12,
            "target_width_px": 16,
            "max_width_px": 44,
            "max_side_px": 6400,
        },
        "tiling": {
            "alignment_px": 32,
            "border_px": 16,
            "core_px": 1536,
            "margin_px": 160,
            "overlap_stride_px": 64 if is_paper else None,
            "tta_dice_loss": 0.1,
        },
        "postprocessing": {
            "background_logit": -8,
            "min_band_probability": 0.3,
            "closing_px": 10 if is_paper else 0,
            "min_component_nm2": 100_000,
            "min_component_widths": 3,
            "min_component_px": 1000 if is_paper else None,
            "min_component_confidence": 0.78,
            "min_offset_widths": -0.6,
            "max_offset_widths": 2,
        },
        "quality": {
            "window_widths": 1.5,
            "min_local_dice": 0.8,
            "max_dice_loss": 0.24,
            "min_confident_fraction": 1 / 3,
            "max_unmeasurable_fraction": 0.4,
            "max_non_gbm_fraction": 1 / 3,
            "min_length_nm": 2500,
            "min_length_widths": 4,
            "min_width_px": 4,
            "max_file_nm_per_px": 100,
            "min_lumen_contrast": 0.75 if has_lumen else None,
            "max_edge_dice_loss": 0.11 if has_lumen else None,
            "max_suspicion": 0.2 if has_lumen else None,
            "min_suspect_length_nm": 7500,
        },
        # Inference version 2 added polarity detection, which applies to these files too, except in a
        # round that version 1 opened.
        "polarity": {
            "method": "network" if is_fast else "starter",
            "expects_reversed": is_fast and old["format"] > 1 and not has_lumen and has_negated_input(),
            "skewness_nm_per_px": 20,
            "skewness_window_px": 512,
            "skewness_weight": 2,
            "max_prior": 0.5,
            "confident_logit": 3,
            "min_confidence": 1e-4,
            "max_confirmed_dice_loss": 0.15,
            "window_px": 288,
            "min_window_log_ratio": 0.5,
            "max_mask_fraction": 0.6,
            "override_log_ratio": 2,
            "override_min_confidence": 0.01,
        },
        "inference_version": 2,
    }
