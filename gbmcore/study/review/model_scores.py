"""Aggregating per-image scores so that every model is evaluated on the same images."""

from typing import TYPE_CHECKING

from gbmcore.segmentation.scores import Overlap

if TYPE_CHECKING:
    import pandas as pd

# With fewer patients, their mean thickness is close enough to each one's to bias a blind reading.
MIN_BLIND_PATIENT_COUNT = 3
SUMMARY_COLUMNS = (
    "model_id",
    "model",
    "is_training_known",
    "images",
    "patients",
    "dice",
    "iou",
    "measured",
    "thickness_images",
    "thickness_patients",
    "bias_nm",
    "error_nm",
    "error_fraction",
)


def select_common_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the images that every model in `scores` has a row for."""
    return scores[scores.groupby("image_id").model_id.transform("nunique") == scores.model_id.nunique()]


def select_common_thicknesses(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the common scores that have a thickness from every model that gave any thickness."""
    return select_common_scores(select_common_scores(scores).dropna(subset=["predicted_nm", "drawn_nm"]))


def summarize_common_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row of SUMMARY_COLUMNS per model in `scores`.

    `dice` and `iou` are pooled over the pixels of the common `images`. `measured` counts those of them for
    which this model gave a thickness. The thickness errors use only the `thickness_images` that every model
    measured, so that a model cannot lower its error by refusing difficult images.
    """
    import pandas as pd

    thicknesses, rows = select_common_thicknesses(scores), []
    for model_id, model_scores in select_common_scores(scores).groupby("model_id"):
        intersection_px = int(model_scores.shared_px.sum())
        total_px = int(model_scores.predicted_px.sum() + model_scores.drawn_px.sum())
        pooled = Overlap(intersection_px, total_px - intersection_px)
        model_thicknesses = thicknesses[thicknesses.model_id == model_id]
        error_nm = model_thicknesses.predicted_nm - model_thicknesses.drawn_nm
        rows.append(
            {
                "model_id": model_id,
                "model": model_scores.model.iloc[0],
                "is_training_known": bool(model_scores.in_training.notna().all()),
                "images": len(model_scores),
                "patients": model_scores.patient_id.nunique(),
                "dice": pooled.dice,
                "iou": pooled.iou,
                "measured": (model_scores.predicted_nm - model_scores.drawn_nm).count(),
                "thickness_images": len(model_thicknesses),
                "thickness_patients": model_thicknesses.patient_id.nunique(),
                "bias_nm": error_nm.mean(),
                "error_nm": error_nm.abs().mean(),
                "error_fraction": (error_nm.abs() / model_thicknesses.drawn_nm).mean(),
            }
        )
    return pd.DataFrame(rows, columns=list(SUMMARY_COLUMNS))


def is_thickness_derivable(summary: pd.DataFrame) -> bool:
    """Return whether `error_nm` / `error_fraction` in `summary` discloses a patient's thickness."""
    return bool(0 < summary.thickness_patients.max() < MIN_BLIND_PATIENT_COUNT)
