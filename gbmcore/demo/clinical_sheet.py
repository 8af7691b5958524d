"""The demo's clinical variables, imported as a mapped sheet."""

from collections.abc import Sequence

import numpy as np

from gbmcore.simulation.cohort import SimulatedPatient
from gbmcore.spreadsheets import encode_csv
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.mapping import ColumnMapping
from gbmcore.study.importing.sheets.mapping_step import describe_sheet, load_mappings, save_mapping
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet

SHEET_NAME = "simulated-clinical-variables.csv"
COLUMNS = (
    ColumnMapping("egfr", "number", "Simulated eGFR", "mL/min/1.73 m²"),
    ColumnMapping("proteinuria", "number", "Simulated proteinuria", "g/day"),
    ColumnMapping("haematuria", "category", "Simulated haematuria"),
)
# Arbitrary values, under which a thick membrane goes with a low eGFR, effacement with proteinuria, and a thin
# membrane with haematuria.
MEDIAN_EGFR = {"thin": 95, "normal": 80, "thick": 45}
HAEMATURIA_PROBABILITY = {"thin": 0.9, "normal": 0.35, "thick": 0.15}
FOOT_PROCESS_WIDTH_NM_AT_1_G_PER_DAY = 750


def import_clinical_variables(study: Study, cohort: Sequence[SimulatedPatient], seed: int) -> None:
    rng = np.random.default_rng(seed)
    content = encode_csv(
        ["patient_id", *(column.heading for column in COLUMNS)],
        [_simulate_row(patient, rng) for patient in cohort],
    )
    (table,) = describe_sheet(study, SHEET_NAME, content)
    save_mapping(study, table.layout, COLUMNS)
    import_sheet(study, read_sheet(SHEET_NAME, content, mappings=load_mappings(study)))


def _simulate_row(patient: SimulatedPatient, rng: np.random.Generator) -> list[object]:
    proteinuria = (patient.foot_process_width_nm / FOOT_PROCESS_WIDTH_NM_AT_1_G_PER_DAY) ** 2
    return [
        patient.patient_id,
        round(MEDIAN_EGFR[patient.gbm_class] * rng.lognormal(0, 0.2)),
        round(proteinuria * rng.lognormal(0, 0.4), 1),
        "yes" if rng.random() < HAEMATURIA_PROBABILITY[patient.gbm_class] else "no",
    ]
