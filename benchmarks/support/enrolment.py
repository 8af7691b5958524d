"""Small studies of random-noise images, for tests of enrolment."""

import numpy as np
import tifffile

from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study


def write_image(path, seed, *, nm_per_px=None, description=None):
    """Write a TIFF of noise from `seed`, with `nm_per_px` in ImageJ's header if it is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(40, 220, (96, 128), dtype=np.uint8)
    if nm_per_px:
        tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / nm_per_px,) * 2, metadata={"unit": "nm"})
    else:
        tifffile.imwrite(path, pixels, description=description)
    return path


def create_study_with_images(directory, images_by_patient, **fields):
    """Create a study in `directory` whose images are numbered from 1 in the given order, at 10 nm/px."""
    study = create_study(directory / "study")
    enrol_patients(study, *(Enrolment(patient_id, **fields) for patient_id in images_by_patient))
    owners = [patient_id for patient_id, count in images_by_patient.items() for _ in range(count)]
    for number, patient_id in enumerate(owners, 1):
        add_micrograph(study, write_image(directory / f"{number}.tif", number, nm_per_px=10), patient_id)
    return study


def fetch_rows(study, query, *parameters):
    with study.read_transaction() as sql:
        return [tuple(row.values()) for row in sql.fetch_all(query, *parameters)]


def record_training(study, patient_ids, *, state="done"):
    """Insert the rows of a training on `patient_ids`, and return its job id."""
    with study.transaction() as sql:
        job_id = sql.insert(
            "jobs", returning="job_id", kind="train", options="{}", state=state, started_by="x"
        )
        model = {"name": "Model", "origin": "trained", "recipe": "fast", "created_by": "x"}
        model_id = None
        if state == "done":
            model_id = sql.insert(
                "models", returning="model_id", model_file=study.files.put(b"m", ".onnx"), **model
            )
        for patient_id in patient_ids:
            sql.insert("training_patients", job_id=job_id, model_id=model_id, patient_id=patient_id)
    return job_id


def record_measurement(study, image_id):
    """Insert a drawn mask of `image_id`, and its measurement at the current scale."""
    with study.transaction() as sql:
        mask_file = study.files.put(f"mask of image {image_id}".encode(), ".png")
        sql.insert("masks", image_id=image_id, origin="drawn", mask_file=mask_file, membrane_px=1)
        sql.execute(
            "INSERT INTO measurements BY NAME SELECT image_id, mask_id, nm_per_px, caption, method, "
            "code_version, 'ok' AS status FROM missing_measurements"
        )
