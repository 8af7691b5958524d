"""Storing the model of a finished training job, for micrographs and slides alike."""

import json
from collections.abc import Mapping
from typing import Any

from gbmcore.store import models
from gbmcore.study.handle import Study
from gbmcore.study.jobs.lifecycle import Job

NAME_PREFIXES = {"gbm": "Training", "slide": "Slide training"}


def store_trained_model(
    study: Study, job: Job, model_file: str, recipe: str, summary: Mapping[str, Any]
) -> tuple[int, str]:
    """Insert the model of `job`, link its training patients, and return its id and name."""
    with study.transaction() as sql:
        trained_count = models.count_trained_models(sql, job.structure)
        name = f"{NAME_PREFIXES[job.structure]} {trained_count + 1} ({recipe})"
        model_id = models.insert_model(
            sql,
            structure=job.structure,
            name=name,
            origin="trained",
            recipe=recipe,
            model_file=model_file,
            training=json.dumps(summary),
            created_by=job.started_by,
        )
        models.link_training_to_model(sql, job.job_id, model_id)
    return model_id, name
