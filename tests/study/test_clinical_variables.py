"""Mapping a sheet's columns and codes, and the clinical variables that a mapping keeps."""

import io
from datetime import date

import openpyxl
import pytest
from typer.testing import CliRunner

from benchmarks.support.enrolment import fetch_rows
from gbmcore import back_up, check, create_study, map_sheet, restore
from gbmcore.cli import app
from gbmcore.store.clinical import fetch_clinical_values
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import rename_patient
from gbmcore.study.importing.sheets import clinical_records
from gbmcore.study.importing.sheets.clinical_cells import ColumnParser
from gbmcore.study.importing.sheets.mapping import Code, ColumnMapping
from gbmcore.study.importing.sheets.mapping_step import describe_sheet, load_mappings, save_mapping
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet, preview_sheet
from gbmcore.study.results.export import prepare_export
from gbmcore.study.results.frozen import freeze_analysis
from gbmcore.study.results.tables import Selection
from tests.errors import raises_code
from tests.pages import run_page

REDCAP = b"""record_id,redcap_data_access_group,sex,egfr,drug,diabetes,seen,form_complete
P1,north,1,>60,Rossi's mixture,1,2024-01-31,2
P2,south,0,"12,5",none,0,2023-12-01,2
"""
COLUMNS = [
    ColumnMapping("sex", "sex", codes=(Code("1", "male"), Code("0", "female"))),
    ColumnMapping("egfr", "number", "eGFR", "mL/min"),
    ColumnMapping("drug", "category"),
    ColumnMapping("diabetes", "category", codes=(Code("1", "yes"), Code("0", "no"))),
    ColumnMapping("seen", "date"),
]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return create_study(tmp_path_factory.mktemp("clinical") / "study")


def read_mapped(study, data, columns=None, name="sheet.csv"):
    if columns is not None:
        save_mapping(study, describe_sheet(study, name, data)[0].layout, columns)
    return read_sheet(name, data, mappings=load_mappings(study))


def get_texts(study):
    return {each.patient_id: each.texts for each in clinical_records.list_values(study)}


def parse_column(kind, cells, heading="value", **options):
    parser = ColumnParser(ColumnMapping(heading, kind, **options), cells)
    return [str(parser.parse_cell(cell) or "") for cell in cells]


@pytest.mark.parametrize(
    ("kind", "cells", "options", "expected"),
    [
        (
            "number",
            [">60", "< 0,1", "≥90", "−2", "NA", ".", "UNK"],
            {},
            [">60", "<0.1", ">90", "-2", "", "", ""],
        ),
        ("number", ["1.234", "0,5", "1.234,5"], {}, ["1234", "0.5", "1234.5"]),
        ("number", ["1.020", "1.5"], {}, ["1.02", "1.5"]),
        ("number", ["1,234", "5"], {"decimal": "."}, ["1234", "5"]),
        ("number", ["80 umol/l", "999", "700"], {"unit": "µmol/L"}, ["80", "999", "700"]),
        ("number", ["-99.0", "5", "999"], {"codes": (Code("-99", ""), Code("999", "999"))}, ["", "5", "999"]),
        (
            "date",
            ["31/01/2024", "01/02/2024", "2024-03-04 10:15"],
            {},
            ["2024-01-31", "2024-02-01", "2024-03-04"],
        ),
        ("date", ["1/2/1950", "1/2/24"], {"date_order": "mdy"}, ["1950-01-02", "2024-01-02"]),
        ("date", ["31-Jan-2024", "January 31st, 2024", "31JAN2024", "20240131"], {}, ["2024-01-31"] * 4),
        ("category", ["-", "++", "1+"], {}, ["-", "++", "1+"]),
        ("category", ["None", "2.0", " Minimal  change", "n/a"], {}, ["None", "2", "Minimal change", ""]),
    ],
)
def test_cells_are_read_as_meant(kind, cells, options, expected):
    assert parse_column(kind, cells, **options) == expected


@pytest.mark.parametrize(
    ("kind", "cells", "options", "code"),
    [
        ("number", ["1,234", "5"], {}, "ambiguous_number"),
        ("number", ["-99", "5"], {}, "possible_missing_code"),
        ("number", ["999", "90"], {}, "possible_missing_code"),
        ("number", ["1-2"], {}, "invalid_number"),
        ("number", ["1e999"], {}, "invalid_number"),
        ("number", ["1.1 mg/dL"], {"unit": "µmol/L"}, "conflicting_units"),
        ("number", ["20240131"], {}, "identifying_column"),
        ("number", ["1931"], {"heading": "year_of_birth"}, "identifying_column"),
        ("number", ["4857773456", "9434765919"], {}, "identifying_column"),
        ("date", ["01/02/2024"], {}, "ambiguous_date"),
        ("date", ["31/01/2024", "01/31/2024", "01/02/2024"], {}, "ambiguous_date"),
        ("date", ["01/31/2024"], {"date_order": "dmy"}, "conflicting_date_order"),
        ("date", ["30/02/2024"], {}, "invalid_date"),
        ("category", ["Maria Rossi", "Jan Novak", "Li Wei"], {}, "identifying_column"),
        ("category", ["Rossi", "Rossi"], {"heading": "Last name"}, "identifying_column"),
        ("category", [f"remark {letter}" for letter in "abcdefgh"], {}, "identifying_column"),
        ("category", ["2024-01-31"], {}, "identifying_column"),
    ],
)
def test_ambiguous_or_identifying_cells_are_refused(kind, cells, options, code):
    with raises_code(code):
        parse_column(kind, cells, **options)


def test_codes_are_never_guessed_and_are_remembered_for_one_layout_only(study):
    assert [problem.column for problem in read_mapped(study, REDCAP).problems] == ["sex"] * 2
    import_sheet(study, read_mapped(study, REDCAP, COLUMNS))
    assert fetch_rows(study, "SELECT patient_id, sex, site FROM patients ORDER BY 1") == [
        ("P1", "male", "north"),
        ("P2", "female", "south"),
    ]
    assert get_texts(study)["P2"] == {"diabetes": "no", "drug": "none", "eGFR": "12.5", "seen": "2023-12-01"}
    preview = preview_sheet(study, read_mapped(study, REDCAP.replace(b"egfr", b"EGFR")))
    assert (preview.edits, preview.problems) == ([], [])
    assert "1 = male, 0 = female" in preview.remarks[0]
    other = b"patient_id,sex,egfr\nP3,1,50\n"
    assert read_mapped(study, other).problems
    proposals = [column.proposal for column in describe_sheet(study, "other.csv", other)[0].columns]
    assert proposals[1:] == [ColumnMapping("sex", "sex"), COLUMNS[1]]
    with raises_code("invalid_sheet"):
        import_sheet(
            study, read_mapped(study, b"id,x\nP1,1\n", [ColumnMapping("x", "number", "egfr", "mL/s")])
        )


def test_a_workbook_with_unknown_headings_is_read_through_its_mapping(study):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["Register 2024"],
        ["Kürzel", "Alter", "Datum", "Dichte"],
        ["P1", 18, date(2024, 2, 1), 1.025],
    ):
        book.active.append(row)
    book.save(buffer)
    with raises_code("missing_header"):
        read_mapped(study, buffer.getvalue(), name="a.xlsx")
    targets = {"Kürzel": "patient_id", "Datum": "date", "Dichte": "number"}
    columns = [
        ColumnMapping("Alter", "age_years", unit="months"),
        *(ColumnMapping(*pair) for pair in targets.items()),
    ]
    import_sheet(study, read_mapped(study, buffer.getvalue(), columns, "a.xlsx"))
    assert get_texts(study) == {"P1": {"Datum": "2024-02-01", "Dichte": "1.025"}}
    assert fetch_rows(study, "SELECT age_years FROM biopsies") == [(1.5,)]


def test_a_workbooks_text_cell_does_not_settle_its_decimal_separator(study):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["id", "count"], ["P1", "1.250"], ["P2", 0.5]):
        book.active.append(row)
    book.save(buffer)
    (problem,) = read_mapped(study, buffer.getvalue(), [ColumnMapping("count", "number")], "a.xlsx").problems
    assert problem.location == "Row 2"


def test_repeated_visits_neither_add_biopsies_nor_overwrite_each_other(study):
    data = b"record_id,redcap_repeat_instrument,redcap_repeat_instance,age,egfr\nP1,,,40,\nP1,labs,1,,50\n"
    import_sheet(study, read_mapped(study, data, [COLUMNS[1]]))
    assert get_texts(study) == {"P1": {"eGFR": "50"}}
    (problem,) = preview_sheet(study, read_mapped(study, data + b"P1,labs,2,,45\n")).problems
    assert "50 and also 45" in problem.message


def test_values_and_variables_are_corrected_without_losing_another_users_change(study):
    import_sheet(study, read_mapped(study, REDCAP, COLUMNS))
    shown = clinical_records.list_values(study)[0]
    clinical_records.correct_values(study, shown, shown.texts | {"eGFR": "999", "seen": ""})
    clinical_records.correct_values(study, shown, shown.texts | {"diabetes": "NO"})
    with raises_code("stale_value"):
        clinical_records.correct_values(study, shown, shown.texts | {"eGFR": "45"})
    clinical_records.edit_variable(study, "eGFR", new_name="GFR", unit="mL/min/1.73 m²")
    clinical_records.remove_variable(study, "drug")
    assert get_texts(study)["P1"] == {"diabetes": "no", "GFR": "999", "seen": ""}
    import_sheet(study, read_mapped(study, REDCAP))  # the mapping follows the variables
    assert get_texts(study)["P1"] == {"diabetes": "yes", "GFR": ">60", "seen": "2024-01-31"}


@pytest.mark.slow
def test_export_freezing_renaming_backup_and_erasure_cover_clinical_values(study, tmp_path):
    def export_as_text(**options):
        def render_files(tables):
            return {"all.csv": "".join(table.to_csv() for table in tables.values()).encode()}

        return (
            prepare_export(study, Selection(), render_files, frozen="first", **options)
            .files["all.csv"]
            .decode()
        )

    import_sheet(study, read_mapped(study, REDCAP, COLUMNS))
    import_sheet(
        study, read_mapped(study, b"id,age_at_onset\nP1,97.25\n", [ColumnMapping("age_at_onset", "number")])
    )
    freeze_analysis(study, "first", Selection())
    rename_patient(study, "P1", "P9")
    identifying = ["Rossi", "2024-01-31", "97.25"]
    assert [text for text in identifying if text in export_as_text(free_text=True)] == identifying
    deidentified = export_as_text()
    assert [text for text in identifying if text in deidentified] == []
    assert "P9,1,eGFR,number,mL/min,60.0,>" in deidentified
    back_up(study, tmp_path / "backup.zip")
    assert get_texts(restore(tmp_path / "backup.zip", tmp_path / "restored")) == get_texts(study)
    erase_patient(study, "P9", "Consent withdrawn")
    with study.read_transaction() as sql:
        assert set(fetch_clinical_values(sql)["patient_id"]) == {"P2"}
    assert b"Rossi" not in b"".join(path.read_bytes() for path in study.folder.rglob("*") if path.is_file())
    assert check(study) == []


def test_the_command_prints_a_mapping_that_is_refused_until_its_codes_are_answered(study, tmp_path):
    sheet, mapping = tmp_path / "redcap.csv", tmp_path / "mapping.toml"
    sheet.write_bytes(REDCAP)
    template = CliRunner().invoke(app, ["map-sheet", str(study.folder), str(sheet)]).stdout
    mapping.write_text(template, encoding="utf-8")
    with raises_code("invalid_mapping"):
        map_sheet(study, sheet, mapping=mapping)
    answered = template.replace('"1" = "?", "0" = "?"', '"1" = "female", "0" = "male"')
    mapping.write_text(answered + '\n[egfr]\nread_as = "number"\n', encoding="utf-16")
    map_sheet(study, sheet, mapping=mapping)
    assert CliRunner().invoke(app, ["import", str(study.folder), str(sheet)]).exit_code == 0
    assert fetch_rows(study, "SELECT sex FROM patients ORDER BY patient_id") == [("female",), ("male",)]
    assert get_texts(study)["P1"] == {"egfr": ">60"}
    mapping.write_bytes(b"")
    map_sheet(study, sheet, mapping=mapping)
    assert load_mappings(study) == {}


@pytest.mark.slow
def test_the_page_asks_for_each_code_before_it_imports_and_then_corrects_a_value(study):
    def find_widget(widgets, label):
        return next(widget for widget in widgets if widget.label == label)

    page = run_page("sheets", study)
    page.file_uploader[0].upload("redcap.csv", REDCAP).run()
    assert find_widget(page.button, "Save the mapping").disabled
    find_widget(page.selectbox, "1 means").set_value("male")
    find_widget(page.selectbox, "0 means").set_value("female")
    page.multiselect[0].select("egfr").run()
    find_widget(page.button, "Save the mapping").click().run()
    find_widget(page.button, "Import").click().run()
    assert fetch_rows(study, "SELECT sex FROM patients ORDER BY patient_id") == [("male",), ("female",)]
    page = run_page("sheets", study, query={"view": "clinical"})
    find_widget(page.selectbox, "Correct the values of").set_value(1).run()
    page.text_input[0].set_value("<15")
    find_widget(page.button, "Save the values").click().run()
    assert get_texts(study) == {"P1": {"egfr": "<15"}, "P2": {"egfr": "12.5"}}
