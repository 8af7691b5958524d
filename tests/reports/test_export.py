import io
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from python_calamine import CalamineWorkbook
from sklearn.metrics import matthews_corrcoef
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.svm import SVC

from benchmarks.support.band_study import copy_study
from benchmarks.support.cohorts import add_readings, add_round, create_cohort_study
from gbmcore.reports.export import create_export_zip, export_study
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.handle import create_study
from gbmcore.study.results.frozen import freeze_analysis, list_frozen_analyses, load_frozen_analysis
from gbmcore.study.results.live import compute_full_analysis, get_live_analysis
from gbmcore.study.results.tables import Selection
from tests.errors import raises_code

pytestmark = pytest.mark.slow

NAME = "Quillfeather"
ODD_IDS = ["=1+1", "<script>x</script>", "**b** \"q\" 'r'", "../up", "007"]


@pytest.fixture
def study(template_study, tmp_path):
    return copy_study(template_study, tmp_path)


@pytest.fixture(scope="module")
def template_study(tmp_path_factory):
    study, medians = create_cohort_study(tmp_path_factory.mktemp("export"), patients=40)
    add_readings(study, f"Dr {NAME}", {image: nm + image % 7 for image, nm in medians.items()})
    return study


def unpack_zip(data):
    """Return every file of a ZIP, and of the workbook in it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return files | (unpack_zip(files["tables.xlsx"]) if "tables.xlsx" in files else {})


def test_scikit_learn_reproduces_the_exported_scores_from_the_exported_features(study, tmp_path):
    export_study(study, tmp_path / "out")
    patients = pd.read_csv(tmp_path / "out/patients.csv")
    predicted = cross_val_predict(
        make_pipeline(RobustScaler(), SVC()),
        patients[["min_nm", "max_nm", "median_nm", "mean_nm", "sd_nm"]],
        patients["gbm_class"],
        cv=StratifiedKFold(10, shuffle=True, random_state=0),
    )
    assert pd.read_csv(tmp_path / "out/svm_predictions.csv")["svm_class"].tolist() == list(predicted)
    mcc = pd.read_csv(tmp_path / "out/classification.csv")["mcc"][0]
    assert 0.3 < mcc < 1
    assert mcc == pytest.approx(matthews_corrcoef(patients["gbm_class"], predicted))
    assert patients.loc[0, ["patient_id", "age_years", "sex", "gbm_class"]].tolist() == [
        "P00",
        40,
        "female",
        "thin",
    ]
    methods = " ".join((tmp_path / "out/methods.txt").read_text(encoding="utf-8").split())
    assert "40 biopsies (10 thin, 20 normal, 10 thick) by stratified 10-fold" in methods
    assert "80 pairs from 40 patients" in methods
    assert "external test" not in methods


def test_default_export_contains_no_patient_name(study, tmp_path):
    pixels = np.random.default_rng(0).integers(40, 220, (256, 256), dtype=np.uint8)
    pixels[-30:] = 0
    pixels[-20, : len(NAME)] = list(NAME.encode())  # a caption strip, in which a search can find the name
    tifffile.imwrite(path := tmp_path / f"{NAME}.tif", pixels, description=f"Patient: {NAME}")
    enrol_patients(
        study, Enrolment("P00", notes=f"Mrs {NAME}", hospital_number=NAME, diagnosis=f"{NAME} family")
    )
    enrol_patients(study, Enrolment("N", biopsy=f"{NAME}-24"))
    add_micrograph(study, path, "N", glomerulus=NAME)
    freeze_analysis(study, NAME, Selection())
    for frozen in (None, NAME):
        files = unpack_zip(create_export_zip(study, Selection(), frozen=frozen))
        assert len(pd.read_csv(io.BytesIO(files["images.csv"]))) == 81
        assert [
            name for name, data in files.items() if NAME.lower().encode() in name.encode() + data.lower()
        ] == []
        assert not any(name.endswith((".png", ".tif", ".jpg")) for name in files)
    typed = unpack_zip(create_export_zip(study, Selection(), free_text=True))
    assert f"{NAME} family".encode() in typed["patients.csv"]
    assert f"Mrs {NAME}".encode() not in b"".join(typed.values())
    with study.read_transaction() as sql:
        assert sql.fetch_value("SELECT count(*) FROM audit WHERE action = 'export results'") == 3


def test_special_characters_in_ids_are_escaped_in_csv_excel_and_figures(study):
    enrol_patients(study, *(Enrolment(patient_id) for patient_id in ODD_IDS))
    with study.transaction() as sql:
        for biopsy_id, patient_id in enumerate(ODD_IDS, start=1):
            sql.update("biopsies", {"biopsy_id": biopsy_id}, patient_id=patient_id)
    files = unpack_zip(create_export_zip(study, Selection()))
    assert set(pd.read_csv(io.BytesIO(files["pairs.csv"]), dtype=str)["patient_id"]) >= {
        "'=1+1",
        *ODD_IDS[1:],
    }
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(files["tables.xlsx"])).get_sheet_by_name(
        "patients", load_merged_cells=False
    )
    assert {row[0] for row in sheet.to_python()} >= set(ODD_IDS)
    assert b"<script>x" not in files["figures.html"]
    assert b"&lt;script&gt;x" in files["figures.html"]


def test_the_dictionary_explains_every_exported_column(study):
    files = unpack_zip(create_export_zip(study, Selection()))
    dictionary = pd.read_csv(io.BytesIO(files.pop("data_dictionary.csv")))
    assert dictionary[dictionary["meaning"].isna()].to_numpy().tolist() == []
    assert set(zip(*dictionary[["table", "column"]].dropna().to_numpy().T, strict=True)) == {
        (name.removesuffix(".csv"), column)
        for name, data in files.items()
        if name.endswith(".csv")
        for column in pd.read_csv(io.BytesIO(data))
    }


def test_an_export_replaces_an_earlier_one_and_never_a_users_own_sheet(tmp_path):
    study = create_study(tmp_path / "study")
    export_study(study, tmp_path / "out")
    enrol_patients(study, Enrolment("007", sex="male"))
    export_study(study, tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/patients.csv", dtype=str)["patient_id"].tolist() == ["007"]
    (tmp_path / "patients.csv").write_text("mine")
    with raises_code("output_exists"):
        export_study(study, tmp_path)
    assert (tmp_path / "patients.csv").read_text() == "mine"
    with raises_code("output_not_writable"):
        export_study(study, tmp_path / "patients.csv")


def test_a_frozen_analysis_keeps_every_number_when_the_study_changes(study):
    then = compute_full_analysis(study, Selection()).tables
    freeze_analysis(study, "First", Selection())
    add_round(study, dict.fromkeys(range(1, 81), 300.0))
    withdraw_patient(study, "P03", "Asked to leave")
    kept = load_frozen_analysis(study, "First")
    for name, table in then.items():
        pd.testing.assert_frame_equal(
            kept.tables[name][table.columns],
            table.reset_index(drop=True),
            check_exact=True,
            check_column_type=False,
        )
    assert "withdrawn" in kept.facts["caution"]
    with raises_code("duplicate_analysis_name"):
        freeze_analysis(study, "first", Selection())


def test_erasure_removes_a_patient_from_a_frozen_analysis_and_adds_a_caution(study):
    freeze_analysis(study, "First", Selection())
    assert b"P03" in unpack_zip(create_export_zip(study, Selection(), frozen="First"))["pairs.csv"]
    erase_patient(study, "P03", "On request")
    assert list_frozen_analyses(study)[0].erased == 1
    files = unpack_zip(create_export_zip(study, Selection(), frozen="First"))
    assert not any(b"P03" in data for name, data in files.items() if name.endswith(".csv"))
    assert b"since erased" in files["study.csv"]


def read_table(files, name):
    return pd.read_csv(io.BytesIO(files[f"{name}.csv"]))


def test_results_of_two_models_are_neither_paired_nor_frozen(study):
    add_round(study, dict.fromkeys(range(1, 11), 300.0), trained_on=[f"P{n:02}" for n in range(30)])
    tables = get_live_analysis(study, Selection(), ()).tables
    assert tables["pairs"][["model_id", "in_training"]].to_numpy().tolist() == [[2, True]] * 10
    assert tables["images"]["model_id"].tolist() == [2] * 10 + [1] * 70
    for action in (partial(freeze_analysis, study, "Mixed"), partial(create_export_zip, study)):
        with raises_code("predictions_pending"):
            action(Selection())
    assert list_frozen_analyses(study) == []


def test_a_default_export_has_no_site_name_and_no_age_over_89(study):
    with study.transaction() as sql:
        sql.execute("UPDATE patients SET site = ? WHERE site = 'B'", NAME)
        sql.execute("UPDATE biopsies SET age_years = 97 WHERE patient_id = 'P01'")
    files = unpack_zip(create_export_zip(study, Selection()))
    assert not any(NAME.encode() in data or b"aged 97" in data for data in files.values())
    patients, groups = read_table(files, "patients"), read_table(files, "thickness_groups").set_index("group")
    assert patients["age_years"].tolist()[:3] == [40, 90, 40]
    assert groups["patients"]["Site 2"] == (patients["site"] == "Site 2").sum() == 13
    assert (
        read_table(unpack_zip(create_export_zip(study, Selection(), free_text=True)), "patients")[
            "age_years"
        ][1]
        == 97
    )


def test_a_frozen_export_omits_withdrawn_patients_unless_requested(study):
    freeze_analysis(study, "First", Selection())
    withdraw_patient(study, "P03", "Asked to leave")
    files = unpack_zip(create_export_zip(study, Selection(), frozen="First"))
    assert not any(b"P03" in data for name, data in files.items() if name.endswith(".csv"))
    assert (
        b"P03"
        in unpack_zip(create_export_zip(study, Selection(), frozen="First", include_withdrawn=True))[
            "pairs.csv"
        ]
    )


def test_a_failed_export_keeps_the_earlier_one_whole_and_is_not_audited(tmp_path, monkeypatch):
    study, output_directory = create_study(tmp_path / "study"), tmp_path / "out"
    enrol_patients(study, Enrolment("A1", diagnosis=NAME))
    expected = {
        path.name: path.read_bytes() for path in export_study(study, output_directory, free_text=True)
    }
    rename = Path.rename

    def fail_for_one_file(source, target):
        if source.parent.name == "new" and source.name == "patients.csv":
            raise PermissionError(13, "Permission denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_for_one_file)
    with raises_code("output_not_writable"):
        export_study(study, output_directory)
    assert {path.name: path.read_bytes() for path in output_directory.iterdir()} == expected
    (tmp_path / "patients.csv").write_text("mine")
    with raises_code("output_exists"):
        export_study(study, tmp_path)
    with study.read_transaction() as sql:
        assert sql.fetch_value("SELECT count(*) FROM audit WHERE action = 'export results'") == 1
