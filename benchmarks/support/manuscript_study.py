"""A simulated study of stored measurements that has data for every figure and table of a manuscript."""

import json

import cv2
import numpy as np

from benchmarks.support.cohorts import add_drawn_masks, add_readings, add_round, create_cohort_study
from gbmcore.imaging import PixelSize, encode_mask_png
from gbmcore.morphometry import thickness_profile
from gbmcore.simulation import simulate_micrograph
from gbmcore.statistics.findings import Deposits, Findings, FootProcesses
from gbmcore.store.settings import write_settings
from gbmcore.study.cohort.patients import withdraw_patient

EXAMPLE_IMAGE_ID, EXAMPLE_NM_PER_PX = 3, 10.02  # a normal patient's first image, and its scale
SITES = ("Northfield", "Southgate")


def create_manuscript_study(directory, patient_count=42, *, shape=(1032, 1376)):
    """Return a study with three rounds, two readers, two sites, findings and clinical variables.

    One more patient has withdrawn. Only the image EXAMPLE_IMAGE_ID has pixels, of the size `shape`.
    """
    rng = np.random.default_rng(1)
    study, medians_nm = create_cohort_study(directory, patient_count + 1)
    true_nm = np.array(list(medians_nm.values()))
    training_ids = [f"P{index:02}" for index in range(2, patient_count, 2)]
    for noise_sd_nm in (40, 10):
        predicted_nm = rng.normal(true_nm, noise_sd_nm).clip(100).tolist()
        add_round(study, dict(zip(medians_nm, predicted_nm, strict=True)), trained_on=training_ids)
    for number in (1, 2):
        manual_nm = (0.9 * true_nm + 25) * rng.lognormal(0, 0.06, len(true_nm))
        add_readings(
            study, f"Simulated reader {number}", dict(zip(medians_nm, manual_nm.tolist(), strict=True))
        )
    with study.transaction() as sql:
        write_settings(sql, simulated=True)
        sql.execute(
            "UPDATE patients SET site = if(site = 'A', ?, ?), sex = if(hash(patient_id) % 2 = 0, 'male', "
            "sex)",
            *SITES,
        )
        sql.execute(
            "UPDATE biopsies SET age_years = 18 + biopsy_id * 37 % 61, "
            "preparation = if(biopsy_id % 20 = 0, 'paraffin', 'resin')"
        )
        sql.execute(
            "UPDATE measurements SET direct_nm = direct_nm * (0.9 + mask_id * 7 % 10 / 100), "
            "max_nm = max_nm * (0.9 + mask_id * 3 % 20 / 100)"
        )
        _insert_findings(sql, rng)
        _insert_clinical_values(sql, rng, true_nm[::2])
    _add_example_image(study, shape)
    withdraw_patient(study, f"P{patient_count:02}", "Simulated withdrawal")
    return study


def _insert_findings(sql, rng):
    sql.execute("UPDATE masks SET barrier_file = mask_file")
    rows = sql.fetch_all(
        "SELECT image_id, mask_id, nm_per_px, code_version FROM missing_findings ORDER BY ALL"
    )
    for row in rows:
        findings = Findings(
            FootProcesses(wall_length_nm=2e4, resolved_length_nm=15e3, slit_count=int(rng.integers(8, 24))),
            Deposits(wall_length_nm=2e4, length_nm=max(rng.normal(0, 3e3), 0)),
        )
        row["metrics"] = json.dumps(findings.to_rows())
    sql.insert_many("barrier_measurements", rows)


def _insert_clinical_values(sql, rng, thickness_nm):
    """Insert four variables. eGFR falls with `thickness_nm`, and is censored at 90."""
    for variable, kind, unit in (
        ("eGFR", "number", "mL/min/1.73 m²"),
        ("Proteinuria", "number", "g/day"),
        ("Diabetes", "category", None),
        ("Biopsy date", "date", None),
    ):
        sql.insert("clinical_variables", variable=variable, kind=kind, unit=unit)
    rows = []
    for biopsy_id, value_nm in enumerate(thickness_nm.tolist(), start=1):
        egfr = max(round(rng.normal(100 - 0.1 * value_nm, 18)), 5)
        empty = {"biopsy_id": biopsy_id, "number": None, "censoring": None, "category": None, "date": None}
        rows += [
            empty | {"variable": "eGFR", "number": min(egfr, 90), "censoring": ">" if egfr > 90 else None},
            empty | {"variable": "Diabetes", "category": "Yes" if rng.normal(value_nm, 80) > 400 else "No"},
            empty | {"variable": "Biopsy date", "date": "2019-07-23"},
        ]
        if biopsy_id % 9:
            rows.append(empty | {"variable": "Proteinuria", "number": round(rng.lognormal(0.5, 0.8), 1)})
    sql.insert_many("clinical_values", rows)


def _add_example_image(study, shape):
    """Give one image pixels, the true mask as a drawn one, and a slightly wider mask as its prediction."""
    pixel_size = PixelSize(EXAMPLE_NM_PER_PX)
    truth = simulate_micrograph(1, thickness_nm=330, pixel_size=pixel_size, shape=shape)
    profile = thickness_profile(truth.mask, pixel_size)
    add_drawn_masks(study, {EXAMPLE_IMAGE_ID: profile.median_nm})
    masks = {"drawn": truth.mask, "predicted": cv2.dilate(truth.mask.view(np.uint8), None) > 0}
    key = {"image_id": EXAMPLE_IMAGE_ID}
    with study.transaction() as sql:
        picture_file = study.files.put(cv2.imencode(".png", truth.pixels)[1].tobytes(), ".png")
        sql.update("images", key, picture_file=picture_file, height_px=shape[0], width_px=shape[1])
        for origin, mask in masks.items():
            mask_file = study.files.put(encode_mask_png(mask), ".png")
            sql.update("masks", key | {"origin": origin}, mask_file=mask_file, barrier_file=None)
        profile_file = study.files.put(profile.to_bytes(), ".npz")
        sql.update("measurements", key, profile_file=profile_file, mad_nm=profile.mad_nm)
        sql.execute(
            "INSERT INTO model_scores BY NAME SELECT model_id, image_id, mask_id, nm_per_px, "
            "80 + 4 * model_id AS shared_px, 100 AS predicted_px, 100 AS drawn_px, 340 AS predicted_nm, "
            "330 AS drawn_nm FROM drawn_masks JOIN images USING (image_id) CROSS JOIN (SELECT model_id "
            "FROM models)"
        )
