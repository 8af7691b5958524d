import numpy as np
import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_training, write_image
from gbmcore import import_paths
from gbmcore.store import catalogue, models
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.audit_trail import AuditFilter, export_audit_trail, find_entries
from gbmcore.study.backup import check
from gbmcore.study.cohort import sets
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, rename_patient, resolve_patient_id
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.training_set import build_training_set
from gbmcore.study.parsers import is_person_name
from gbmcore.study.results.frozen import freeze_analysis, load_frozen_analysis
from gbmcore.study.results.tables import Selection
from tests.errors import raises_code

UNIQUE_TEXT = "Qzxwvutsrq"  # short and unique, so that the database stores it uncompressed


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    return create_study_with_images(directory, {"7": 1, "B": 1})


def count_references(study, patient_id):
    with study.read_transaction() as sql:
        return {
            table: sql.fetch_value(f"SELECT count(*) FROM {table} WHERE patient_id = ?", patient_id)
            for table, _ in catalogue.find_columns(sql, "patient_id")
        }


def find_files_containing(study, text):
    study.database.release()
    return [path for path in study.folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def import_text(study, path, text):
    path.write_text(text, encoding="utf-8")
    (outcome,) = import_paths(study, [path])
    return outcome


@pytest.mark.slow
def test_rename_updates_every_table_and_frozen_analysis(study):
    record_training(study, ["7"])
    freeze_analysis(study, "Draft", Selection())
    tables_before = load_frozen_analysis(study, "Draft").tables
    counts_before = count_references(study, "7")
    assert all(counts_before[table] for table in ("audit", "biopsies", "frozen_rows", "training_patients"))

    assert rename_patient(study, "7", " 007 ") == "007"

    assert not any(count_references(study, "7").values())
    expected = counts_before | {"audit": counts_before["audit"] + 1, "patient_renames": 1}
    assert count_references(study, "007") == expected
    assert check(study) == []
    for name, table in load_frozen_analysis(study, "Draft").tables.items():
        assert table.equals(tables_before[name].replace({"patient_id": {"7": "007"}})), name
    assert resolve_patient_id(study, "7") == "007"


def test_running_training_is_credited_to_the_renamed_patient(study):
    job_id = record_training(study, ["7"], state="running")
    rename_patient(study, "7", "007")
    with study.transaction() as sql:
        models.link_training_to_model(sql, job_id, 1)
    assert fetch_rows(study, "SELECT patient_id, model_id FROM training_patients") == [("007", 1)]
    with raises_code("trained_patient"):
        sets.hold_out_patients(study, ["007"])


@pytest.mark.slow
def test_rename_keeps_the_train_test_split(tmp_path):
    study = create_study_with_images(tmp_path, {f"P{index}": 1 for index in range(5)})
    for image_id in range(1, 6):
        save_mask(study, image_id, np.eye(96, 128, dtype=bool), base_id=None)
    expected = build_training_set(study)
    assert len(expected.test_patients) == 1
    # A split that hashed the current ids would survive these 5 renames with probability 0.2 ** 5.
    for old_prefix, new_prefix in zip("PQRST", "QRSTU", strict=True):
        with study.transaction():
            for index in range(5):
                rename_patient(study, f"{old_prefix}{index}", f"{new_prefix}{index}")
        assert build_training_set(study).sources == expected.sources


def test_two_patients_can_swap_ids(study):
    rename_patient(study, "7", "T1")
    with raises_code("former_patient_id"):
        rename_patient(study, "B", "7")
    rename_patient(study, "B", "7", confirmed=True)
    rename_patient(study, "T1", "B", confirmed=True)
    assert fetch_rows(study, "SELECT patient_id FROM study_images ORDER BY image_id") == [("B",), ("7",)]
    assert resolve_patient_id(study, "7") == "7"


def test_invalid_rename_changes_nothing(study):
    enrol_patients(study, Enrolment("E1"))
    erase_patient(study, "E1", "Asked by letter")
    expected = {
        "B": "duplicate_patient_id",
        "b": "similar_patient_id",
        "e1": "erased_patient_id",
        " ": "missing_patient_id",
        "Maria Rossi": "patient_id_is_name",
    }
    for new_id, code in expected.items():
        with raises_code(code):
            rename_patient(study, "7", new_id)
    with raises_code("unknown_patient"):
        rename_patient(study, "X", "Y")
    assert fetch_rows(study, "SELECT patient_id FROM patients ORDER BY 1") == [("7",), ("B",)]


def test_old_sheet_does_not_enrol_a_renamed_patient_again(study, tmp_path):
    rename_patient(study, "B", "C")
    assert import_text(study, tmp_path / "old.csv", "patient_id,sex\nB,F").status == "refused"
    assert fetch_rows(study, "SELECT patient_id FROM patients ORDER BY 1") == [("7",), ("C",)]


@pytest.mark.slow
def test_erasure_after_a_rename_removes_the_former_id(tmp_path):
    study = create_study_with_images(tmp_path, {UNIQUE_TEXT: 1, "B": 1})
    for patient_id in (UNIQUE_TEXT, "B"):  # B's audit line names the entry's previous patient
        import_text(study, tmp_path / "list.csv", f"file,patient_id\nlater.tif,{patient_id}")
    freeze_analysis(study, "Draft", Selection())
    rename_patient(study, UNIQUE_TEXT, "A")
    assert find_files_containing(study, UNIQUE_TEXT)
    erase_patient(study, "A", "Asked by letter")
    assert find_files_containing(study, UNIQUE_TEXT) == []
    assert fetch_rows(study, "SELECT patient_id FROM study_images") == [("B",)]


@pytest.mark.slow
def test_old_sheet_does_not_enrol_an_erased_patient_under_a_former_id(study, tmp_path):
    for old_id, new_id in (("7", "T1"), ("T1", "T2")):
        rename_patient(study, old_id, new_id)
    erase_patient(study, "T2", "Asked by letter")
    assert import_text(study, tmp_path / "old.csv", "patient_id,sex\n7,F").status == "refused"
    for former_id in ("007", "t1"):
        with raises_code("erased_former_id"):
            enrol_patients(study, Enrolment(former_id))
    enrol_patients(study, Enrolment("T3"))
    enrol_patients(study, Enrolment("T1"), confirmed=True)
    assert import_text(study, tmp_path / "new.csv", "patient_id,sex\nT1,F").status == "ok"
    assert fetch_rows(study, "SELECT patient_id FROM patients ORDER BY 1") == [("B",), ("T1",), ("T3",)]


@pytest.mark.slow
def test_erasure_keeps_no_tombstone_of_a_name(tmp_path):
    study, name = create_study(tmp_path / "study"), f"Maria {UNIQUE_TEXT}"
    enrol_patients(study, Enrolment(name), confirmed=True)
    enrol_patients(study, Enrolment("Anna Bianchi"), confirmed=True)
    erase_patient(study, rename_patient(study, "Anna Bianchi", "P1"), "Asked by letter")
    erase_patient(study, name, "Asked by letter")
    assert fetch_rows(study, "FROM erased_id_digests") == []
    assert find_files_containing(study, UNIQUE_TEXT) == []
    assert len(fetch_rows(study, "FROM audit WHERE action = 'erase patient'")) == 2


@pytest.mark.slow
def test_audit_trail_names_files_until_erasure(study, tmp_path):
    import_text(study, tmp_path / f"{UNIQUE_TEXT}.csv", "patient_id,sex\n7,F\nB,M")
    list(import_paths(study, [write_image(tmp_path / "7" / f"{UNIQUE_TEXT}.tif", 9)]))
    entries = find_entries(study, AuditFilter(UNIQUE_TEXT))
    assert set(entries.file_name) == {
        f"{UNIQUE_TEXT}.csv",
        f"{tmp_path.parent.name}/{tmp_path.name}/7/{UNIQUE_TEXT}.tif",
    }
    assert UNIQUE_TEXT not in export_audit_trail(study, AuditFilter()).to_csv()
    erase_patient(study, "7", "Asked by letter")
    assert find_files_containing(study, UNIQUE_TEXT) == []
    assert find_entries(study, AuditFilter("2.tif")).patient_id.tolist() == ["B"]


@pytest.mark.parametrize(
    "name",
    [
        *("Maria Rossi", "ROSSI, M", "M. Rossi", "Rossi M.", "maria.rossi", "MariaRossi", "ROSSI^MARIA"),
        *("Zoë_Müller", "Иван Петров", "Maria Rossi 12/03/1962"),
    ],
)
def test_full_name_is_recognized(name):
    assert is_person_name(name)


@pytest.mark.parametrize("patient_id", ["007", "Case 12", "Case B", "GBM-AAB", "P-1-B", "Site A 14", "kqzt"])
def test_pseudonym_is_not_taken_for_a_name(patient_id):
    assert not is_person_name(patient_id)


def test_name_becomes_an_id_only_when_confirmed(study, tmp_path):
    with raises_code("patient_id_is_name"):
        enrol_patients(study, Enrolment("Maria Rossi"))
    assert import_text(study, tmp_path / "new.csv", "patient_id,sex\nMaria Rossi,F").status == "refused"
    files = [write_image(tmp_path / name, 9) for name in ("Maria Rossi/a.tif", "Maria Rossi.tif")]
    assert [outcome.status for outcome in import_paths(study, files)] == ["refused", "refused"]
    assert len(fetch_rows(study, "FROM patients")) == 2
    enrol_patients(study, Enrolment("Maria Rossi"), confirmed=True)
    assert import_text(study, tmp_path / "new.csv", "patient_id,sex\nMaria Rossi,F").status == "ok"
