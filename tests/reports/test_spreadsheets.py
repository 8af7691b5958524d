import io
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from gbmcore.spreadsheets import convert_to_table, encode_csv, encode_excel

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", " =1+1"]
HARMLESS = ["<script>x</script>", "**bold**", "a \"b\", 'c'", "../x", "007", "Müller", "a\nb", "{=1+1}"]


def read_csv(data):
    return pd.read_csv(io.BytesIO(data), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("text", FORMULAS)
def test_csv_formula_is_prefixed_with_an_apostrophe(text):
    assert read_csv(encode_csv([text], [[text]])).to_dict("list") == {"'" + text: ["'" + text]}


def test_other_text_and_negative_numbers_reach_a_csv_unchanged():
    result = read_csv(encode_csv(["id", "bias_nm"], [[text, -1.5] for text in HARMLESS]))
    assert result.to_dict("list") == {"id": HARMLESS, "bias_nm": ["-1.5"] * len(HARMLESS)}


def test_excel_holds_every_text_as_typed_and_no_formula_or_link():
    texts = [*FORMULAS, *HARMLESS, "https://example.org"]
    data = encode_excel({"patients": (["id", "age"], [[text, np.int64(3)] for text in texts])})
    rows = (
        CalamineWorkbook.from_filelike(io.BytesIO(data))
        .get_sheet_by_name("patients", load_merged_cells=False)
        .to_python()
    )
    assert rows == [["id", "age"], *([text, 3] for text in texts)]
    sheet = zipfile.ZipFile(io.BytesIO(data)).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet


def test_missing_values_of_a_data_frame_are_blank():
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": pd.array([None, 2], "Int64"), "c": ["x", None]})
    assert encode_csv(*convert_to_table(frame)) == b"a,b,c\r\n1.5,,x\r\n,2,\r\n"


def test_writing_a_csv_does_not_load_pandas():
    code = "import sys, gbmcore.spreadsheets as s; s.encode_csv('a', []); print('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
