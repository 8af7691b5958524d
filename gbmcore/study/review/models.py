"""The study's models: import, export and comparison on drawn masks."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gbmcore import __version__
from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.segmentation import STARTER_PATH, InputDescription, adopt_model, load_model
from gbmcore.store import models as stored
from gbmcore.study import parsers
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.handle import Study
from gbmcore.study.review.model_scores import select_common_thicknesses, summarize_common_scores
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class StudyModel:
    model_id: int
    name: str
    origin: str  # starter, trained or imported
    recipe: str
    model_file: str
    used_erased_data: bool
    created_by: str
    created_at: datetime
    rounds: list[int]


@require_roles(Role.COORDINATOR, Role.PI)
def list_models(study: Study) -> list[StudyModel]:
    with study.read_transaction() as sql:
        return [StudyModel(**row) for row in stored.fetch_models(sql)]


@require_roles(Role.COORDINATOR, Role.PI)
def find_model(study: Study, model_id: int) -> StudyModel:
    for model in list_models(study):
        if model.model_id == model_id:
            return model
    raise InvalidInputError(f"Model {model_id} is not in the study.", code="unknown_model")


@require_roles(Role.COORDINATOR, Role.PI)
def export_model(study: Study, model_id: int) -> bytes:
    """Return the content of the model's ONNX file, which includes its settings."""
    model = find_model(study, model_id)
    content = study.files.read(model.model_file)
    study.audit("export model", subject=model.name)
    return content


@require_roles(Role.COORDINATOR)
def import_model(study: Study, path: Path, name: str, *, description: InputDescription | None = None) -> int:
    """Add another study's model or, with a `description` of its input, a third party's ONNX segmenter.

    Idempotent: importing the same model under the same `name` again returns its id.
    """
    if not (label := parsers.parse_label(name)):
        raise InvalidInputError("Give the model a name.", code="missing_model_name")
    with tempfile.TemporaryDirectory() as directory:
        model_path = path
        if description is not None:
            adopt_model(path, description, model_path := Path(directory) / "adopted.onnx")
        recipe = load_model(model_path).settings.recipe
        model_file = study.files.put(model_path.read_bytes(), ".onnx")
    source_digest = hashlib.sha256(path.read_bytes()).hexdigest()
    with study.transaction() as sql:
        for model in list_models(study):
            if (model.origin, model.model_file, model.name) == ("imported", model_file, label):
                return model.model_id
            # A copy of a trained model would lose the record of its training patients.
            if model.model_file == model_file or (
                model.origin == "trained" and model.model_file.startswith(source_digest)
            ):
                raise ConflictError(
                    f"This model is already in the study, as {model.name}.", code="duplicate_model"
                )
            if model.name == label:
                raise ConflictError(
                    f"Another model is called {label}. Choose another name.", code="duplicate_model_name"
                )
        study.audit("import model", subject=label, new={"recipe": recipe, "file": model_file})
        return stored.insert_model(
            sql,
            name=label,
            origin="imported",
            recipe=recipe,
            model_file=model_file,
            created_by=study.user.name,
        )


@require_roles(Role.COORDINATOR)
def is_starter_missing(study: Study) -> bool:
    """Return whether the study has models, but not the starter that this release ships."""
    files = [model.model_file for model in list_models(study)]
    return bool(files) and not any(file.startswith(load_model().digest) for file in files)


@require_roles(Role.COORDINATOR)
def add_starter_model(study: Study) -> int:
    """Add this release's starter at a coordinator's request, and return its id."""
    return ensure_starter_model(study)


def ensure_starter_model(study: Study) -> int:
    """Return the id of the study's own copy of the starter, which no upgrade changes. Add it if missing."""
    recipe, model_file = load_model().settings.recipe, study.files.put_file(STARTER_PATH)
    with study.transaction() as sql:
        models = list_models(study)
        if model_ids := [model.model_id for model in models if model.model_file == model_file]:
            return model_ids[0]
        has_starter = any(model.origin == "starter" for model in models)
        name = f"Starter of {__version__}" if has_starter else "Starter"
        study.audit("add model", subject=name)
        return stored.insert_model(
            sql,
            name=name,
            origin="starter",
            recipe=recipe,
            model_file=model_file,
            created_by=study.user.name,
        )


@require_roles(Role.COORDINATOR, Role.PI)
def compare_models(study: Study, model_ids: Sequence[int] | None = None) -> pd.DataFrame:
    """Return `summarize_common_scores` for `model_ids` (default: all). A model with no score has no row."""
    with study.read_transaction() as sql:
        return summarize_common_scores(stored.fetch_scores(sql, model_ids))


@require_roles(Role.COORDINATOR, Role.PI)
def get_common_scores(study: Study, model_ids: Sequence[int] | None = None) -> pd.DataFrame:
    """Return the per-image thicknesses behind `compare_models`, and unblind the user to those images."""
    with study.read_transaction() as sql:
        scores = select_common_thicknesses(stored.fetch_scores(sql, model_ids))
    record_unblinding(study, scores.image_id, "thickness")
    return scores
