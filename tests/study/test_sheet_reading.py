import datetime
import io
import re
import tracemalloc
import zipfile
from collections import namedtuple

import openpyxl
import pytest
import xlsxwriter
import xlwt

from gbmcore.limits import MAX_SHEET_ROWS
from gbmcore.spreadsheets import encode_csv, encode_excel
from gbmcore.study.importing.sheets.columns import Content
from gbmcore.study.importing.sheets.parsing import read_sheet
from tests.errors import raises_code

Formatted = namedtuple("Formatted", "value format_code displayed")
PATIENTS = [
    {"patient_id": "007", "sex": "female", "age_years": 34.5, "gbm_class": "thin"},
    {"patient_id": "Zoë-2", "sex": "male", "age_years": 61, "gbm_class": "thick"},
]


def parse_values(content, name="sheet.csv"):
    sheet = read_sheet(name, content.encode() if isinstance(content, str) else content)
    assert sheet.problems == []
    return [row.values for row in sheet.rows]


def format_problems(content, name="sheet.csv"):
    sheet = read_sheet(name, content.encode() if isinstance(content, str) else content)
    return "\n".join(map(str, sheet.problems))


def create_xlsx(fill_workbook):
    output = io.BytesIO()
    with xlsxwriter.Workbook(output) as book:
        fill_workbook(book)
    return output.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "patient_id,sex,age_years,gbm_class\n007,female,34.5,thin\nZoë-2,male,61,thick",
        "\ufeffPatient ID;Sex (M/F);Age (years);GBM class\r\n007;F;34,5;Thin\r\nZoë-2;M;61;THICK\r\n;;;\r\n",
        "Kidney cohort, 2026\nSite,Bologna\n\nID\tGender\tAge\tClass\n"
        "007\tf\t34.5 y\tthin\n\nZoe\u0308-2\tm\t61\tthick",
        'sep=,\nclass, patient_id , sex, age\rthin, 007 , Female., "34,5"\rthick, Zoë-2, ｍａｌｅ, 6.1E+01\r',
        "Patient,,Biopsy,\npatient_id,sex,age,class\n,,(months),\n007,F,414,thin\nZoë-2,M,732,thick\n",
        "patient_id,sex,age,class\n007,F,34.5,thin,\npatient_id,sex,age,class\nZoë-2,M,61,thick,\n",
    ],
)
def test_csv_dialects_parse_identically(content):
    assert parse_values(content) == PATIENTS


@pytest.mark.parametrize(
    "table",
    [
        "patient_id;thickness_nm\nA;1204,5",
        "patient_id;Thickness (µm)\nA;1,2045",
        "patient_id;MANUAL THICKNESS [UM]\nA;1.2045",
        "patient_id;thickness;unit\nA;1.2045;μm",
        "patient_id;thickness\nA;1.204,5 nm",
        "patient_id;thickness\n;nm\nA;1,204.5",
        "patient_id;thickness in nm\nA;1\u00a0204,5",
    ],
)
def test_thickness_is_converted_to_nanometres(table):
    assert parse_values(table) == [{"patient_id": "A", "thickness_nm": 1204.5}]


@pytest.mark.parametrize(
    ("table", "expected_text"),
    [
        ("patient_id,thickness\nA,312", "Row 2, thickness: “312” has no unit"),
        ("patient_id,thickness_nm\nA,0.312", "outside 30–5000 nm"),
        ("patient_id,thickness_um\nA,312", "outside 30–5000 nm"),
        ("patient_id;thickness_nm\nA;1,204", "marks thousands"),
        ("patient_id,thickness_px\nA,40", "unit “px”"),
        ("patient_id,thickness_nm,unit\nA,312,µm", "Make them agree"),
        ("patient_id,thickness_nm\nA,300-400", "not a number"),
        ("patient_id,thickness_nm\nA,312,5", "3 cells under 2 headings"),
        ("patient_id,age,notes\nA,34,\nB,34,5,", "Row 3: It has 4 cells"),
        ("patient_id,sex\nA,1", "Write female or male"),
        ("patient_id,age\nA,1961", "outside 0–120 years"),
        ("patient_id,age\n1.23E+11,40", "rounded this id"),
        ("patient_id,age\nA,40\n\nMean,40", "Row 4: “Mean” looks like a row of totals"),
        ("patient_id,age\nA,40\nExported on 3 May,", "looks like a note"),
        ("patient_id,biopsy\nA,#N/A", "the error #N/A"),
        ("patient_id,age\n,40", "names no patient"),
    ],
)
def test_invalid_row_is_reported_with_its_cause(table, expected_text):
    assert expected_text in format_problems(table)


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("a.csv", b"", "empty_file"),
        ("a.csv", b"patient_id,sex\n", "empty_sheet"),
        ("a.csv", b"patient_id,reader,width\nA,Ana,300\n", "missing_column"),
        ("a.csv", b"name,sex\nA,F\n", "missing_header"),
        ("a.csv", bytes(range(256)), "unknown_encoding"),
        ("a.txt", "patient_id,site\nA,Zürich".encode("utf-16")[:-1], "unknown_encoding"),
        ("a.csv", b"ID,Patient,Sex\nP1,Maria Rossi,F\n", "duplicate_column"),
        ("a.csv", b"patient_id,sex,Sex\nA,F,M\n", "duplicate_column"),
        ("a.csv", b"patient_id\n" + b"A\n" * (MAX_SHEET_ROWS + 1), "sheet_too_large"),
        ("a.xlsx", b"patient_id,sex\nA,F\n", "invalid_workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_invalid_file_is_rejected(name, data, code):
    with raises_code(code):
        read_sheet(name, data)


def test_unclosed_quotation_mark_names_its_line():
    with raises_code("invalid_csv_quoting", match="Line 2"):
        read_sheet("a.csv", b'patient_id,notes\nA,"open\nB,x\n')


def test_excel_ids_read_as_they_are_shown():
    def fill_workbook(book):
        worksheet = book.add_worksheet()
        worksheet.write_row(2, 1, ["patient_id", "site"])
        worksheet.write(3, 1, 7, book.add_format({"num_format": "000"}))
        worksheet.write(4, 1, 8, book.add_format({"num_format": '"P-"00'}))
        worksheet.write(5, 1, 123456789012)
        worksheet.merge_range(3, 2, 5, 2, "Bologna")

    assert parse_values(create_xlsx(fill_workbook), "a.xlsx") == [
        {"patient_id": patient_id, "site": "Bologna"} for patient_id in ("007", "P-08", "123456789012")
    ]


def create_xls(table, *, merged=None):
    """`merged` is the (row, column) of a cell that also covers the one below it."""
    book, output = xlwt.Workbook(), io.BytesIO()
    worksheet = book.add_sheet("Cohort")
    for row, cells in enumerate(table):
        for col, cell in enumerate(cells):
            if isinstance(cell, Formatted):
                worksheet.write(row, col, cell.value, xlwt.easyxf(num_format_str=cell.format_code))
            else:
                worksheet.write(row, col, cell)
    if merged:
        worksheet.merge(merged[0], merged[0] + 1, merged[1], merged[1])
    book.save(output)
    return output.getvalue()


def create_ods(table, *, merged=None):
    def format_cell(position, cell):
        value, _, cell = cell if isinstance(cell, Formatted) else (cell, None, cell)
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        span = f'table:number-rows-spanned="{2 if position == merged else 1}"'
        return (
            f'<table:table-cell office:value-type="{kind}" {span}><text:p>{cell}</text:p></table:table-cell>'
        )

    body = "".join(
        f"<table:table-row>{''.join(format_cell((row, col), cell) for col, cell in enumerate(cells))}"
        "</table:table-row>"
        for row, cells in enumerate(table)
    )
    names = ("office", "table", "text")
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names
    )
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Cohort">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return output.getvalue()


@pytest.mark.parametrize("create_workbook", [create_xls, create_ods])
def test_xls_and_ods_parse_like_csv(create_workbook):
    name = f"a.{create_workbook.__name__.removeprefix('create_')}"
    table = [["Kidney cohort"], list(PATIENTS[0]), *(list(patient.values()) for patient in PATIENTS)]
    assert parse_values(create_workbook(table), name) == PATIENTS
    merged = create_workbook([["patient_id", "site"], [7, "Bologna"], [8]], merged=(1, 1))
    assert parse_values(merged, name) == [
        {"patient_id": patient_id, "site": "Bologna"} for patient_id in "78"
    ]
    with raises_code("invalid_workbook"):
        read_sheet(name, create_workbook(table)[:300])


@pytest.mark.parametrize("create_workbook", [create_xls, create_ods])
def test_xls_and_ods_apply_number_formats(create_workbook):
    row = [Formatted(8, "000", "008"), Formatted(18.3, '0" months"', "18 months")]
    data = create_workbook([["patient_id", "age"], row])
    assert parse_values(data, f"a.{create_workbook.__name__.removeprefix('create_')}") == [
        {"patient_id": "008", "age_years": 1.525}
    ]


def test_missing_value_marker_is_not_a_biopsy_label():
    labels = [row.get("biopsy") for row in parse_values("id,biopsy\nA,NA\nB,NaN\nC,n/a\nD,2.0E+00")]
    assert labels == [None, None, None, "2"]


def create_formatted_xlsx(heading, value, format_code):
    def fill_workbook(book):
        worksheet = book.add_worksheet()
        worksheet.write_row(0, 0, [heading, "sex" if heading == "patient_id" else "patient_id"])
        worksheet.write(1, 0, value, book.add_format({"num_format": format_code}))
        worksheet.write(1, 1, "F")

    return create_xlsx(fill_workbook)


@pytest.mark.parametrize(
    ("value", "format_code", "expected_id"),
    [
        (8, "000;@", "008"),
        (24009, r"00\-000", "24-009"),
        (124009, "00-000", "124-009"),
        (10, '"P"000"-B"', "P010-B"),
        (11, "[$-409]000", "011"),
        (12, "000_)", "012"),
        (13, "[Red]000;[Blue]-000", "013"),
        (14, '"No. "General', "No. 14"),
        (15, "@", "15"),
        (16, "#,##0", "16"),
        (24.1, "000.00", "024.10"),
        ("17a", '"P-"@', "P-17a"),
        ("18a", "000", "18a"),
    ],
)
def test_id_reads_as_its_number_format_displays_it(value, format_code, expected_id):
    (row,) = parse_values(create_formatted_xlsx("patient_id", value, format_code), "a.xlsx")
    assert row["patient_id"] == expected_id


@pytest.mark.parametrize(
    ("heading", "value", "format_code", "expected"),
    [
        ("age", 18, '0" months"', 1.5),
        ("age", 18, r"General\ \m\o", 1.5),
        ("age", 40.25, '0" y"', 40.25),
        ("age", 34.5, "# ?/?", 34.5),
        ("age", 0, '_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)', 0),
        ("thickness", 0.3125, '0.00\\ "µm"', 312.5),
        ("thickness", 0.3125, '#.##" µm"', 312.5),
        ("thickness_nm", 1204.5, "#,##0", 1204.5),
        ("thickness_nm", 312.5, "0.0E+00", 312.5),
    ],
)
def test_quantity_takes_the_unit_of_its_format_and_is_not_rounded(heading, value, format_code, expected):
    (row,) = parse_values(create_formatted_xlsx(heading, value, format_code), "a.xlsx")
    assert list(row.values()) == [expected, "F"]


@pytest.mark.parametrize(
    ("heading", "value", "format_code", "expected_text"),
    [
        ("age", 0.4, "0%", "Cell A2"),
        ("age", 18, '[<24]0" months";0" y"', "Cell A2"),
        ("thickness_nm", 312, '0.000," µm"', "Cell A2"),
        ("age", 18, '0" weeks"', "Row 2, age"),
        ("patient_id", 24009, "#,##0", "Row 2, patient_id"),
        ("patient_id", 1234567890123456789, "0", "Row 2, patient_id"),
    ],
)
def test_ambiguous_number_format_names_the_cell(heading, value, format_code, expected_text):
    assert expected_text in format_problems(create_formatted_xlsx(heading, value, format_code), "a.xlsx")


def test_formula_is_read_by_its_cached_value_and_named_without_one():
    def fill_workbook(book):
        worksheet = book.add_worksheet()
        worksheet.write_row(0, 0, ["patient_id", "age"])
        worksheet.write_column(1, 0, "AB")
        worksheet.write_formula("B2", "=2024-1980", None, 44)
        worksheet.write_formula("B3", "=2024-1980")  # XlsxWriter stores the placeholder 0

    sheet = read_sheet("a.xlsx", create_xlsx(fill_workbook))
    assert [row.values for row in sheet.rows] == [{"patient_id": "A", "age_years": 44}]
    assert "Cell B3 holds a formula" in sheet.problems[0].message

    book, output = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["patient_id", "age", "notes", "height"])
    book.active.append(["A", "=2024-1980", '="a"&"b"', "=1+1"])
    book.save(output)
    assert re.findall(r"Cell (\w+)", format_problems(output.getvalue(), "a.xlsx")) == ["B2", "C2"]


@pytest.mark.parametrize(("address", "text"), [("XFD1201", " "), ("XFD1048576", " "), ("XFD2", "checked")])
@pytest.mark.slow
def test_distant_cell_does_not_increase_memory(address, text):
    def fill_workbook(book):
        worksheet = book.add_worksheet()
        worksheet.write_column(0, 0, ["patient_id", *(f"P{number}" for number in range(500))])
        worksheet.write(address, text)

    data = create_xlsx(fill_workbook)
    tracemalloc.start()
    try:
        assert len(parse_values(data, "a.xlsx")) == 500
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "encoding", "separator"),
    [("a.csv", "cp1252", ";"), ("a.txt", "cp1252", "\t"), ("a.txt", "utf-16", "\t"), ("a.csv", "utf-8", ",")],
)
def test_short_sheet_decodes_as_excel_saved_it(name, encoding, separator):
    sites = ("Münster", "Genève", "Tromsø", "Århus", "Málaga", "São Paulo", "Forlì", "St Mary’s – Œuvre")
    for site in (*sites, "Mondovì", "Guimarães", "Orléans"):  # each is also valid in a similar code page
        data = f"patient_id{separator}site\r\nP01{separator}{site}\r\n".encode(encoding)
        assert parse_values(data, name) == [{"patient_id": "P01", "site": site}]


def test_accent_at_the_end_of_a_long_windows_1252_sheet_is_decoded():
    text = "patient_id,notes\n" + f"A,{'x' * 1000}\n" * 300 + "B,Münster\n"
    assert parse_values(text.encode("cp1252"))[-1]["notes"] == "Münster"


def test_an_id_that_excel_turned_into_a_date_is_refused():
    def fill_workbook(book):
        worksheet = book.add_worksheet()
        worksheet.write_row(0, 0, ["patient_id", "sex"])
        worksheet.write_datetime(1, 0, datetime.date(2026, 1, 2), book.add_format({"num_format": "d-mmm"}))

    assert "Row 2, patient_id: Cell A2 holds a date" in format_problems(create_xlsx(fill_workbook), "a.xlsx")


def test_content_is_inferred_per_worksheet():
    data = encode_excel(
        {
            "Key": (["column", "meaning"], [["patient_id", "the pseudonym"], ["sex", "F or M"]]),
            "People": (["patient_id", "sex", "height"], [["A", "F", 170]]),
            "Files": (["file", "patient_id"], [["a.tif", "A"]]),
            "Manual": (["file", "thickness_nm"], [["a.tif", 312]]),
        }
    )
    sheet = read_sheet("a.xlsx", data)
    assert [row.contents for row in sheet.rows] == [{content} for content in Content]
    assert sheet.unread == ["worksheet “Key”", "column “height”"]


@pytest.mark.parametrize(
    "text", ["=1+1", "-3", "@a", "<script>alert(1)</script>", "**b**", 'O\'Neil "x"', "../x"]
)
def test_special_characters_round_trip_through_exports(text):
    table = (["patient_id", "notes"], [[text, text]])
    expected = [{"patient_id": text, "notes": text}]
    assert parse_values(encode_csv(*table)) == expected
    assert parse_values(encode_excel({"Patients": table}), "a.xlsx") == expected
