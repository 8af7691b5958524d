"""Preparing and de-identifying an export.

No analysis contains hospital numbers, notes, file names, headers or images. By default, the remaining typed
text is replaced by codes, ages are capped, and withdrawn patients' rows are removed.
"""

from collections.abc import Callable

import pandas as pd

from gbmcore.store.results import fetch_patient_ids
from gbmcore.study.handle import Study
from gbmcore.study.parsers import SERIAL_NUMBER
from gbmcore.study.results import characteristics
from gbmcore.study.results.clinical_export import deidentify_clinical_tables
from gbmcore.study.results.cohort import INCLUDED
from gbmcore.study.results.delivery import Export
from gbmcore.study.results.frozen import load_frozen_analysis
from gbmcore.study.results.live import compute_full_analysis
from gbmcore.study.results.tables import UNKNOWN, Selection, Tables
from gbmcore.study.roles import Role, require_roles

MAX_AGE_YEARS = 90  # HIPAA's Safe Harbor rule groups every age over 89
_READER_COLUMNS = ("reader", "first_reader", "second_reader")
_SITE_COLUMNS = ("site", "reference_site")


@require_roles(Role.COORDINATOR, Role.PI)
def prepare_export(
    study: Study,
    selection: Selection,
    render_files: Callable[[Tables], dict[str, bytes]],
    *,
    frozen: str | None = None,
    free_text: bool = False,
    include_withdrawn: bool = False,
) -> Export:
    """Return the export of the live analysis, or of the one `frozen` under that name."""
    analysis = (
        compute_full_analysis(study, selection) if frozen is None else load_frozen_analysis(study, frozen)
    )
    tables = analysis.tables
    if "characteristics" not in tables:  # frozen before format 3; the table only summarises `patients`
        inputs = characteristics.prepare_characteristic_inputs(tables)
        tables = tables | characteristics.build_characteristic_tables(*inputs)
    if frozen is not None and not include_withdrawn:
        with study.read_transaction() as sql:
            tables = _keep_patients(tables, fetch_patient_ids(sql))
    return Export(
        files=render_files(tables if free_text else _deidentify_tables(tables)),
        patient_count=tables["patients"]["patient_id"].nunique(),
        image_ids=tables["images"]["image_id"][tables["images"]["status"] == INCLUDED].tolist(),
        masks=analysis.facts["masks"],
        free_text=free_text,
        frozen_name=frozen,
    )


def _keep_patients(tables: Tables, enrolled_ids: set[str]) -> Tables:
    withdrawn_count = len(set(tables["patients"]["patient_id"]) - enrolled_ids)
    if not withdrawn_count:
        return tables
    kept = {
        name: table[table["patient_id"].isin(enrolled_ids)] if "patient_id" in table else table
        for name, table in tables.items()
    }
    caution = f"{tables['study']['caution'].iloc[0]} The withdrawn patients' own rows are not in this export."
    return kept | {"study": tables["study"].assign(caution=caution)}


def _deidentify_tables(tables: Tables) -> Tables:
    tables = deidentify_clinical_tables(tables)
    patients = tables["patients"]
    biopsies = pd.Series(
        _renumber_labels(patients, "biopsy", within="patient_id").array, patients["biopsy_id"]
    )
    coded = {
        name: table.assign(biopsy=table["biopsy_id"].map(biopsies)) if "biopsy" in table else table
        for name, table in tables.items()
    }
    coded["images"] = tables["images"].assign(
        glomerulus=_renumber_labels(tables["images"], "glomerulus", within="biopsy_id")
    )
    coded = _replace_text_with_codes(
        _replace_text_with_codes(coded, ("diagnosis",), "Diagnosis"), _READER_COLUMNS, "Reader"
    )
    return {name: _cap_ages(table) for name, table in _replace_sites(coded).items()}


def _replace_sites(tables: Tables) -> Tables:
    """Replace each site name by a code, in _SITE_COLUMNS and in the `group` of rows grouped by site."""
    codes = {UNKNOWN: UNKNOWN}

    def encode(sites: pd.Series) -> pd.Series:
        return sites.map(lambda site: codes.setdefault(site, f"Site {len(codes)}"), na_action="ignore")

    encode(tables["patients"]["site"])  # number the sites in the order of the patients
    coded = {}
    for name, table in tables.items():
        table = table.assign(**{column: encode(table[column]) for column in _SITE_COLUMNS if column in table})
        if "grouping" in table:
            is_site = table["grouping"] == "site"
            table = table.assign(group=table["group"].mask(is_site, encode(table["group"][is_site])))
        coded[name] = table
    return coded


def _cap_ages(table: pd.DataFrame) -> pd.DataFrame:
    if "age_years" in table:
        table = table.assign(age_years=table["age_years"].clip(upper=MAX_AGE_YEARS))
    if "characteristic" in table:
        quartiles = table[characteristics.QUARTILE_COLUMNS]
        is_capped = quartiles.gt(MAX_AGE_YEARS).mul(table["characteristic"] == "age_years", axis="index")
        table = table.assign(**quartiles.mask(is_capped, MAX_AGE_YEARS))
    if "remark" in table:  # it names an age that no reference range covers
        remarks = table["remark"].astype("str")
        table = table.assign(
            remark=remarks.str.replace(r"aged (9\d|1\d\d)\b", "aged 90 or older", regex=True)
        )
    return table


def _renumber_labels(table: pd.DataFrame, column: str, *, within: str) -> pd.Series:
    """Keep the labels of a group `within` if all are serial numbers, and otherwise number them from 1."""
    labels, groups = table[column].astype("str"), table[within]
    is_serial_number = (labels.str.fullmatch(SERIAL_NUMBER) | labels.isna()).groupby(groups).transform("all")
    order = pd.Series(pd.factorize(labels)[0], labels.index).where(labels.notna())
    return labels.where(
        is_serial_number, order.groupby(groups).rank(method="dense").astype("Int32").astype("str")
    )


def _replace_text_with_codes(tables: Tables, columns: tuple[str, ...], prefix: str) -> Tables:
    """Replace each text in `columns` with `prefix` and a number that is the same in every table."""
    codes: dict[str, str] = {}

    def encode(text: str) -> str:
        return codes.setdefault(text.casefold(), f"{prefix} {len(codes) + 1}")

    return {
        name: table.assign(
            **{each: table[each].map(encode, na_action="ignore") for each in columns if each in table}
        )
        for name, table in tables.items()
    }
