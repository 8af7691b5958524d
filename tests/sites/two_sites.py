"""A study with one fully annotated patient at each of two sites, and a third patient with no site.

Every text outside OWN_SITE contains MARKER, and every typed number contains MARKER_NUMBER.
"""

import dataclasses
import hashlib
import io
import re
import threading
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum

import numpy as np
import pandas as pd
from pypdf import PdfReader

from benchmarks.support.band_study import (
    add_band,
    create_band_mask,
    create_band_study,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.barrier_study import patch_predictions
from benchmarks.support.cases import check_and_sign
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.slides import NM_PER_PX, create_phantom
from gbmcore.simulation.slides import write_pyramid
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.store import frozen, uploads
from gbmcore.store.catalogue import find_columns
from gbmcore.store.files import FileStore
from gbmcore.structures.glomeruli.labels import LabelKind
from gbmcore.study.accounts.users import add_account, list_accounts
from gbmcore.study.annotation import calipers, masks
from gbmcore.study.cases import editing
from gbmcore.study.cases.signing import start_amendment
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.importing.sheets.mapping import ColumnMapping
from gbmcore.study.importing.sheets.mapping_step import describe_sheet, load_mappings, save_mapping
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.results.ranges import change_range
from gbmcore.study.roles import Role
from gbmcore.study.slides.intake import add_slide
from gbmcore.study.slides.labelling import LabelChange, change_labels
from gbmcore.study.slides.readings import save_slide_reading

OWN_SITE = "St Mary's"  # the apostrophe must be escaped in SQL
MARKER, MARKER_NUMBER = "zqxwv", "777.0625"
USER_NAME = "ann"
LINES = {f"line{col}": ((100.0, col), (130.0, col)) for col in (50, 150, 250)}


@dataclasses.dataclass(frozen=True)
class Patient:
    patient_id: str
    site: str | None
    text: str
    number: str
    biopsy_id: int
    image_id: int  # drawn and signed
    review_image_id: int


OWN = Patient("N1", OWN_SITE, "own", "310.5", 1, 1, 2)
OTHER = Patient(f"{MARKER}1", f"{MARKER} site", MARKER, MARKER_NUMBER, 2, 3, 4)
SITELESS_ID = f"{MARKER}2"


def create_two_site_study(directory):
    study = create_band_study(directory, patients="")
    add_account(study, "root", Role)
    add_account(study, USER_NAME, Role, site=OWN_SITE)
    add_account(study, f"{MARKER} reader", [Role.PATHOLOGIST], site=OTHER.site)
    for patient, width_px in ((OWN, 30), (OTHER, 44)):
        fields = dict.fromkeys(("hospital_number", "notes", "diagnosis"), patient.text)
        fields |= {"site": patient.site, "sex": "female", "age_years": 40, "preparation": "resin"}
        for seed in (patient.image_id, patient.review_image_id):
            add_band(study, patient.patient_id, seed, create_band_mask(width_px), **fields)
    add_band(study, SITELESS_ID, 5)
    with patch_predictions():
        catch_up(study)
    for patient in (OWN, OTHER):
        _annotate_patient(study, patient)
    change_range(study, new=replace(PUBLISHED[0], site=OTHER.site, source=MARKER))
    with study.transaction() as sql:
        tables = {"patients": pd.DataFrame({"patient_id": [OWN.patient_id, OTHER.patient_id]})}
        frozen.insert_analysis(sql, MARKER, MARKER, tables, frozen.encode_rows(tables))
        uploads.add_files(sql, USER_NAME, [(f"{MARKER}.tif", OTHER.biopsy_id)])
        uploads.set_outcome(sql, USER_NAME, 0, "ok", MARKER)
    catch_up(study)
    return study


def _annotate_patient(study, patient):
    reader, image_id = sign_in_reader(study, f"{patient.text} reader"), patient.image_id
    masks.save_mask(reader, image_id, create_band_mask(30 + image_id), base_id=None)
    calipers.record_lines(reader, image_id, LINES)
    calipers.finish_reading(reader, image_id)
    submit_verdicts(reader, patient.review_image_id, accept=[0])
    save_mapping(
        study,
        describe_sheet(study, "a.csv", b"patient_id,egfr\nA,1\n")[0].layout,
        [ColumnMapping("egfr", "number", "eGFR")],
    )
    for text in (
        f"patient_id,egfr\n{patient.patient_id},{patient.number}\n",
        f"patient_id,reader,thickness_nm\n{patient.patient_id},{patient.text},{patient.number}\n",
        f"patient_id,file\n{patient.patient_id},{patient.text}.tif\n",
    ):
        import_sheet(study, read_sheet("a.csv", text.encode(), mappings=load_mappings(study)))
    write_pyramid(
        path := study.folder.parent / f"{patient.text}.tiff", create_phantom(patient.biopsy_id), NM_PER_PX
    )
    slide_id = add_slide(study, path, patient.patient_id)  # equals `biopsy_id`
    change_labels(reader, slide_id, [LabelChange(patient.text, LabelKind.GLOMERULI_REGION)])
    save_slide_reading(reader, slide_id, glomerulus_count=patient.biopsy_id)
    editing.set_accession_number(study, patient.biopsy_id, patient.text)
    editing.set_comment(reader, patient.biopsy_id, patient.text)
    check_and_sign(reader, patient.biopsy_id)
    start_amendment(reader, patient.biopsy_id, patient.text)  # so that the case can be edited


def remove_other_sites(study):
    for patient_id in (OTHER.patient_id, SITELESS_ID):
        erase_patient(study, patient_id, "control")
    with study.transaction() as sql:
        for table in ("frozen_analyses", "frozen_rows", "upload_files"):
            sql.execute(f"DELETE FROM {table}")
        sql.execute(
            "UPDATE reference_ranges "
            "SET ranges = to_json(list_filter(ranges::JSON[], lambda entry: (entry ->> 'site') IS NULL))"
        )
        sql.execute("DELETE FROM accounts WHERE site = ?", OTHER.site)
    return study


def get_confined_study(study):
    return study.with_user(next(each.user for each in list_accounts(study) if each.user.name == USER_NAME))


def fetch_foreign_rows(study):
    """Return, as text, the rows that refer to a patient outside OWN_SITE, and every study-wide record."""
    keys = {
        "patient_id": [OTHER.patient_id, SITELESS_ID],
        "biopsy_id": [2, 3],
        "image_id": [3, 4, 5],
        "slide_id": [2],
    }
    with study.read_transaction() as sql:
        columns = find_columns(sql, "|".join(keys))
    selects = [
        *(f"{table} t WHERE list_contains({keys[column]}, {column})" for table, column in columns),
        *(f"{table} t" for table in ("settings", "rounds", "models", "reference_ranges", "frozen_analyses")),
    ]
    return sorted(fetch_rows(study, " UNION ALL ".join(f"SELECT t::TEXT FROM {each}" for each in selects)))


def serialize_value(value):
    """Return all the content of `value` as text, with archives and PDFs decoded."""
    match value:
        case FileStore() | threading.Thread():
            return ""
        case bytes() if value.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(value)) as archive:
                return serialize_value({name: archive.read(name) for name in archive.namelist()})
        case bytes() if value.startswith(b"%PDF"):
            return " ".join(page.extract_text() for page in PdfReader(io.BytesIO(value)).pages)
        case bytes() if value.startswith((b"\x89PNG", b"\xff\xd8")):
            return hashlib.sha256(value).hexdigest()
        case bytes():
            return value.decode(errors="replace")
        case np.ndarray():
            return hashlib.sha256(value.tobytes()).hexdigest()
        case pd.DataFrame() | pd.Series():
            return value.to_csv()
        case Mapping():
            return serialize_value(list(value.items()))
        case list() | tuple():
            return f"[{', '.join(map(serialize_value, value))}]"
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, Enum):
            names = [field.name for field in dataclasses.fields(value) if field.name != "revision"]
            return serialize_value([getattr(value, name) for name in names])
        case _:
            return str(value)


def find_markers(text):
    """Return each marker in `text` with its context."""
    return [
        text[max(0, match.start() - 40) : match.end() + 40]
        for match in re.finditer(f"{MARKER}|{re.escape(MARKER_NUMBER)}", text)
    ]
