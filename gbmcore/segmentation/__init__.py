"""Model files and inference. The modules of `training` that load Keras are not imported here."""

from gbmcore.segmentation.adoption import adopt_model
from gbmcore.segmentation.inference.prediction import predict
from gbmcore.segmentation.inference.result import Prediction
from gbmcore.segmentation.model import STARTER_PATH, Model, load_model
from gbmcore.segmentation.scores import Overlap, compute_overlap
from gbmcore.segmentation.settings import InputDescription, Recipe
from gbmcore.segmentation.training.augmentation import TrainingExample
from gbmcore.segmentation.training.progress import TrainingProgress

__all__ = [
    "STARTER_PATH",
    "InputDescription",
    "Model",
    "Overlap",
    "Prediction",
    "Recipe",
    "TrainingExample",
    "TrainingProgress",
    "adopt_model",
    "compute_overlap",
    "load_model",
    "predict",
]
