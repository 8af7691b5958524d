"""Studies whose measurements are inserted as rows, so that a test knows every input value."""

import numpy as np

from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study
from gbmcore.study.review.rounds import close_round

CLASSES = ["thin", "normal", "normal", "thick"]
CENTERS_NM = {"thin": 250, "normal": 330, "thick": 450}
INPUTS = "image_id, mask_id, nm_per_px, caption, method, code_version"


def create_cohort_study(directory, patients=24):
    """Return a study of patients P00…, each with two images predicted in round 0, and each image's median.

    Image ids start at 1. Every third patient is from site B.
    """
    study, rng = create_study(directory / "study"), np.random.default_rng(0)
    classes = np.resize(CLASSES, patients).tolist()
    facts = {"sex": "female", "age_years": 40, "preparation": "resin"}
    enrol_patients(
        study,
        *(
            Enrolment(f"P{n:02}", gbm_class=name, diagnosis=f"{name} disease", site="AAB"[n % 3], **facts)
            for n, name in enumerate(classes)
        ),
    )
    image_file = study.files.put(b"picture", ".png")
    image = {
        "file_name": "a.tif",
        "original_file": image_file,
        "picture_file": image_file,
        "width_px": 512,
        "height_px": 512,
    }
    with study.transaction() as sql:
        biopsies = sql.fetch_column("SELECT biopsy_id FROM biopsies ORDER BY length(patient_id), patient_id")
        sql.insert_many(
            "images",
            [
                image
                | {
                    "biopsy_id": biopsy,
                    "glomerulus": str(n + 1),
                    "nm_per_px": scale,
                    "fingerprint": f"{biopsy} {n}",
                }
                for biopsy in biopsies
                for n, scale in enumerate([10.02, 15.15])
            ],
        )
    centers = np.repeat(rng.normal([CENTERS_NM[name] for name in classes], 60), 2)
    medians = dict(enumerate(rng.normal(centers, 15).tolist(), start=1))
    add_round(study, medians)
    return study, medians


def add_round(study, medians, *, trained_on=()):
    """Open a round whose model predicts `medians`, by image id."""
    with study.transaction() as sql:
        origin = "trained" if trained_on else "starter"
        model = sql.insert(
            "models",
            returning="model_id",
            name="M",
            origin=origin,
            recipe="fast",
            model_file=_store_placeholder(study),
            created_by="x",
        )
        sql.insert_many(
            "training_patients", [{"job_id": 1, "model_id": model, "patient_id": p} for p in trained_on]
        )
        if sql.fetch_value("SELECT count(*) FROM rounds"):
            close_round(study)
        number = sql.fetch_value("SELECT count(*) FROM rounds")
        sql.insert("rounds", round=number, model_id=model)
        sql.insert_many("masks", [_create_mask_row(study, image, "predicted") for image in medians])
        sql.execute(
            "INSERT INTO predictions BY NAME SELECT ? AS round, image_id, max(mask_id) AS mask_id, "
            "mask_file AS uncertainty_file, 0 AS doubt, nm_per_px, [0] AS membrane_patches FROM masks JOIN "
            "images USING (image_id) WHERE image_id IN (SELECT unnest(?)) GROUP BY ALL",
            number,
            list(medians),
        )
        _insert_measurements(sql, medians)


def add_drawn_masks(study, medians):
    with study.transaction() as sql:
        sql.insert_many(
            "masks", [_create_mask_row(study, image, "drawn") | {"independent": True} for image in medians]
        )
        _insert_measurements(sql, medians)


def add_readings(study, reader, means, *, blind=True):
    """Add three caliper lines per image, 10 nm apart and centred on its entry in `means`."""
    with study.transaction() as sql:
        scales = {row["image_id"]: row["nm_per_px"] for row in sql.fetch_all("FROM images")}
        sql.insert_many(
            "caliper_readings", [{"image_id": image, "reader": reader, "blind": blind} for image in means]
        )
        sql.execute("UPDATE caliper_readings SET finished_at = utc_now()")
        start = {"reader": reader, "start_row": 0, "start_col": 0, "end_row": 0}
        sql.insert_many(
            "caliper_lines",
            [
                start | {"image_id": image, "line": str(step), "end_col": (mean + step) / scales[image]}
                for image, mean in means.items()
                for step in (-10, 0, 10)
            ],
        )


def _store_placeholder(study):
    return study.files.put(b"stand-in", ".png")


def _create_mask_row(study, image_id, origin):
    return {
        "image_id": image_id,
        "origin": origin,
        "mask_file": _store_placeholder(study),
        "membrane_px": 100,
    }


def _insert_measurements(sql, medians):
    fractions = {
        "min": 0.6,
        "max": 1.7,
        "median": 1,
        "mean": 1.05,
        "sd": 0.2,
        "mad": 0.1,
        "harmonic": 0.85,
        "direct": 1,
    }
    fractions |= {"filtered_median": 1, "filtered_sd": 0.08, "length": 60}
    fractions |= {"direct_length": 30, "harmonic_length": 60}
    rows = [
        row
        | {"status": "ok", "dropped_share": 0.0}
        | {f"{name}_nm": fraction * medians[row["image_id"]] for name, fraction in fractions.items()}
        for row in sql.fetch_all(f"SELECT {INPUTS} FROM missing_measurements")
        if row["image_id"] in medians
    ]
    sql.insert_many("measurements", rows)
