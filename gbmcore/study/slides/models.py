"""A study's slide models, and their rounds."""

from pathlib import Path

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.segmentation.slide_model import load_slide_model
from gbmcore.store import slide_rounds
from gbmcore.store.models import insert_model
from gbmcore.store.slide_rounds import RoundProgressRow, SlideModelRow
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@require_roles(Role.COORDINATOR, Role.PI)
def list_slide_models(study: Study) -> list[SlideModelRow]:
    with study.read_transaction() as sql:
        return slide_rounds.fetch_slide_models(sql)


@require_roles(Role.COORDINATOR, Role.PI)
def list_slide_rounds(study: Study) -> list[RoundProgressRow]:
    with study.read_transaction() as sql:
        return slide_rounds.fetch_round_progress(sql)


@require_roles(Role.COORDINATOR)
def open_slide_round(study: Study, model_id: int) -> int:
    """Have the model analyse every slide, and return the round. Idempotent; readers' labels all stay."""
    with study.transaction() as sql:
        model, latest = _find_model(study, model_id), slide_rounds.fetch_open_round(sql)
        if latest and latest["model_id"] == model_id:
            return latest["round"]
        number = slide_rounds.insert_round(sql, model_id)
        study.audit("open round", subject=f"Slide round {number}", new={"model": model["name"]})
    return number


@require_roles(Role.COORDINATOR)
def import_slide_model(study: Study, path: Path, name: str) -> int:
    """Add the slide model at `path`, and return its id. The study's first one opens a round."""
    if not (label := parsers.parse_label(name)):
        raise InvalidInputError("Give the model a name.", code="missing_model_name")
    recipe, model_file = load_slide_model(path).settings.recipe, study.files.put(path.read_bytes(), ".onnx")
    with study.transaction() as sql:
        for model in list_slide_models(study):
            if model["model_file"] == model_file:
                raise ConflictError(
                    f"This model is already in the study, as {model['name']}.", code="duplicate_model"
                )
            if model["name"] == label:
                raise ConflictError(
                    f"Another model is called {label}. Choose another name.", code="duplicate_model_name"
                )
        model_id = insert_model(
            sql,
            structure="slide",
            name=label,
            origin="imported",
            recipe=recipe,
            model_file=model_file,
            created_by=study.user.name,
        )
        study.audit("import model", subject=label, new={"recipe": recipe, "file": model_file})
        if slide_rounds.fetch_open_round(sql) is None:
            open_slide_round(study, model_id)
    return model_id


@require_roles(Role.COORDINATOR, Role.PI)
def export_slide_model(study: Study, model_id: int) -> bytes:
    model = _find_model(study, model_id)
    content = study.files.read(model["model_file"])
    study.audit("export model", subject=model["name"])
    return content


def _find_model(study: Study, model_id: int) -> SlideModelRow:
    for model in list_slide_models(study):
        if model["model_id"] == model_id:
            return model
    raise InvalidInputError(f"Slide model {model_id} is not in the study.", code="unknown_model")
