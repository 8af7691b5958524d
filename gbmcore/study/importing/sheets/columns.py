"""The columns that a sheet may have, and their accepted headings."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

from gbmcore.study.parsers import BIOPSY_FIELDS, NM_PER_UNIT, YEARS_PER_UNIT, normalize_word


class Content(Enum):
    """A type of record in a sheet. One sheet may have several; they are imported in this order."""

    PATIENTS = "Patients and biopsies"
    IMAGES = "Image list"
    MEASUREMENTS = "Manual measurements"


TEMPLATES = {
    Content.PATIENTS: ("patient_id", "sex", "site", "biopsy", *BIOPSY_FIELDS, "hospital_number", "notes"),
    Content.IMAGES: ("file", "patient_id", "biopsy", "glomerulus"),
    Content.MEASUREMENTS: ("patient_id", "biopsy", "file", "reader", "thickness_nm", "mad_nm"),
}
CLINICAL_KEY = "clinical_values"  # the field of a parsed row that holds its clinical variables
IDENTIFIERS = ("patient_id", "biopsy", "hospital_number", "file", "glomerulus")

# Each field's headings by priority: of "Patient ID" and "ID" in one sheet, the first is the patient's id.
_HEADINGS = {
    "patient_id": "patient id, study id, subject id, pseudonym, patient code, patient no, patient number, "
    "study no, study number, case id, patient, subject, case, record id, id, participant id",
    "sex": "sex, patient sex, gender",
    "site": "site, study site, centre, center, redcap data access group, data access group",
    "hospital_number": "hospital number, hospital no, hospital id, mrn",
    "notes": "notes, note, comments, comment, remarks",
    "biopsy": "biopsy, biopsy id, biopsy label, biopsy no, biopsy number",
    "age_years": "age, age at biopsy, patient age",
    "preparation": "preparation, tissue preparation, prep, embedding",
    "diagnosis": "diagnosis, dx",
    "gbm_class": "gbm class, membrane class, gbm thickness class, thickness class, class",
    "file": "file, file name, image file, image file name, image name, image, micrograph, path",
    "glomerulus": "glomerulus, glomerulus id, glomerulus no, glomerulus number, glom",
    "reader": "reader, measured by, pathologist, observer, rater",
    "thickness_nm": "thickness, manual thickness, gbm thickness, manual gbm thickness, manual median, "
    "manual, manual measurement, measurement",
    "mad_nm": "mad, manual mad",
    "unit": "unit, units, thickness unit",
}
_FIELDS = {
    heading.replace(" ", ""): (field, rank)
    for field, headings in _HEADINGS.items()
    for rank, heading in enumerate(headings.split(", "))
}
# These often head a column of names, so they are the id only where no other column could be.
AMBIGUOUS_ID_HEADINGS = ("patient", "subject", "case")
UNITS = {"age_years": YEARS_PER_UNIT, "thickness_nm": NM_PER_UNIT, "mad_nm": NM_PER_UNIT}
_MEASUREMENT_FIELDS = {"thickness_nm", "mad_nm", "unit", "reader"}
_UNSUPPORTED_UNITS = ("px", "pixels", "mm", "å", "days", "weeks")  # so that the error can name them


@dataclass(frozen=True)
class Column:
    field: str
    rank: int
    unit: str | None = None


# In a REDCap export, a column ranked before this one gives the patient id in place of the record id.
REDCAP_RECORD_ID = Column(*_FIELDS[AMBIGUOUS_ID_HEADINGS[0]])


@lru_cache(maxsize=1024)
def find_column(heading: str) -> Column | None:
    """Return the column that `heading` names, ignoring case, spacing and punctuation, or None."""
    name = normalize_word(heading)
    letters = "".join(re.findall(r"[^\W_]+", name))
    if letters in _FIELDS:
        return Column(*_FIELDS[letters])
    for unit in (*NM_PER_UNIT, *YEARS_PER_UNIT, *_UNSUPPORTED_UNITS):
        if letters.endswith(unit):
            stem = letters.removesuffix(unit)
            entry = _FIELDS.get(stem) or _FIELDS.get(stem.removesuffix("in"))
            if entry and entry[0] in UNITS:
                return Column(*entry, unit)
    hinted = re.fullmatch(r"([^(\[]+)[(\[].*[)\]]", name)  # such as "Sex (M/F)"
    column = find_column(hinted[1]) if hinted else None
    return column if column and (column.unit or column.field not in UNITS) else None


def infer_contents(fields: set[str]) -> frozenset[Content]:
    """Return the types of record in a sheet that has `fields`."""
    has_details = bool(fields & {"sex", *BIOPSY_FIELDS})
    # Beside a patient's details, a thickness with no reader may well be an exported automatic one.
    has_measurement_fields = (
        {"thickness_nm", "reader"} <= fields if has_details else bool(fields & _MEASUREMENT_FIELDS)
    )
    has_measurements = has_measurement_fields and bool(fields & {"patient_id", "file"})
    has_image_list = {"file", "patient_id"} <= fields and (
        not has_measurements or has_details or "glomerulus" in fields
    )
    is_present = {
        Content.PATIENTS: "patient_id" in fields
        and (has_details or not (has_measurements or has_image_list)),
        Content.IMAGES: has_image_list,
        Content.MEASUREMENTS: has_measurements,
    }
    return frozenset(content for content, present in is_present.items() if present)
