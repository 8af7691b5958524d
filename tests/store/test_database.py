import shutil
import subprocess
import sys
import threading
import zipfile

import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from gbmcore.errors import ConflictError, InvalidFileError
from gbmcore.store.formats import BACKUPS, MIGRATIONS, fetch_format_version, migrate_database
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.backup import back_up, check, restore
from gbmcore.study.handle import create_study, open_study
from tests.errors import raises_code

CURRENT_FORMAT = max(int(path.name) for path in MIGRATIONS.glob("[0-9]*"))
WRITER = """
import sys
from gbmcore.study.handle import open_study
study = open_study(sys.argv[1])
for count in range(int(sys.argv[2])):
    study.audit("other", new=count)
    print(count, flush=True)
"""


@pytest.fixture
def study(tmp_path):
    return create_study(tmp_path / "study")


def count_audit_entries(study, action):
    return fetch_rows(study, "SELECT count(*) FROM audit WHERE action = ?", action)[0][0]


def test_a_nested_use_case_rolls_back_with_the_outer_transaction(study):
    before = study.revision()
    with pytest.raises(ZeroDivisionError), study.transaction():
        study.audit("inner")
        assert count_audit_entries(study, "inner") == 1
        raise ZeroDivisionError
    assert (count_audit_entries(study, "inner"), study.revision()) == (0, before)


def test_a_read_sees_a_snapshot_and_does_not_block_a_write(study):
    with study.read_transaction():
        assert count_audit_entries(study, "save") == 0
        writer = threading.Thread(target=study.audit, args=["save"])
        writer.start()
        writer.join()
        assert count_audit_entries(study, "save") == 0
    assert count_audit_entries(study, "save") == 1


@pytest.mark.slow
def test_concurrent_threads_and_processes_lose_no_write(study):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, study.folder, "60"], stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        threads = [threading.Thread(target=lambda: [study.audit("own") for _ in range(20)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        other.stdout.read()
    assert (count_audit_entries(study, "own"), count_audit_entries(study, "other")) == (80, 60)
    assert fetch_rows(study, "SELECT count(*) = count(DISTINCT audit_id) FROM audit") == [(True,)]


@pytest.mark.slow
def test_a_killed_writer_keeps_acknowledged_writes_and_releases_the_lock(study):
    before = study.revision()
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, study.folder, "9999"], stdout=subprocess.PIPE
    ) as other:
        for _ in range(25):
            other.stdout.readline()
        other.kill()
        acknowledged = 25 + len(other.stdout.readlines())
    assert study.revision() > before
    study.audit("own")
    assert count_audit_entries(study, "other") in (acknowledged, acknowledged + 1)
    assert fetch_rows(study, "SELECT count(*) = count(DISTINCT audit_id) FROM audit") == [(True,)]
    assert check(study) == []


def test_compaction_removes_deleted_values_from_disk(study):
    study.audit("note", new="Rumpelstiltskin")
    study.database.release()
    assert b"Rumpelstiltskin" in study.database.path.read_bytes()
    with study.transaction() as sql:
        sql.execute("DELETE FROM audit WHERE action = 'note'")
    study.database.compact()
    assert not any(b"Rumpelstiltskin" in file.read_bytes() for file in study.folder.iterdir())


def add_migration(tmp_path, script):
    migrations = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    next_migration = migrations / str(CURRENT_FORMAT + 1)
    next_migration.mkdir()
    (next_migration / "change.sql").write_text(script)
    return migrations


def test_a_migration_backs_up_first_and_an_older_release_rejects_its_result(study, tmp_path):
    migrate_database(
        study.database, migrations=add_migration(tmp_path, "ALTER TABLE audit ADD COLUMN extra TEXT")
    )
    migrated = study.database.path.read_bytes()
    with raises_code("study_format_too_new"):
        open_study(study.folder)
    assert study.database.path.read_bytes() == migrated

    (tmp_path / "before").mkdir()
    shutil.copy(
        study.folder / BACKUPS / f"format-{CURRENT_FORMAT}.duckdb", tmp_path / "before" / "study.duckdb"
    )
    assert open_study(tmp_path / "before").settings == study.settings


def test_a_migration_that_fails_halfway_changes_nothing(study, tmp_path):
    migrations = add_migration(tmp_path, "DELETE FROM audit; SELECT error('halfway')")
    with pytest.raises(Exception, match="halfway"):
        migrate_database(study.database, migrations=migrations)
    with study.read_transaction() as sql:
        assert (fetch_format_version(sql), count_audit_entries(study, "create study")) == (CURRENT_FORMAT, 1)


def test_create_and_open_reject_invalid_directories(study, tmp_path):
    for directory in (study.folder, tmp_path):
        with pytest.raises(ConflictError):
            create_study(directory)
    with raises_code("invalid_study_path"):
        create_study(tmp_path / "absent" / "why?")
    with raises_code("study_not_found"):
        open_study(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


@pytest.mark.slow
def test_a_study_can_be_moved_and_its_old_path_is_not_recreated(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 1})
    study.database.release()
    moved = open_study(study.folder.rename(tmp_path / "Dr O'Neil's étude #2"))
    assert check(moved) == []
    moved.database.compact()
    assert find_image(moved, 1).patient_id == "A"
    with raises_code("study_moved"):
        study.audit("late")
    assert not study.folder.exists()


def test_check_names_the_image_of_each_corrupt_file_and_each_broken_reference(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 3})
    first, second = (study.files.path(find_image(study, i).picture_file) for i in (1, 2))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-1] + b"?")
    with study.transaction() as sql:
        sql.execute("DELETE FROM patients")
    faults = sorted(check(study))
    assert [(fault[:7], fault.split()[-1]) for fault in faults[1:]] == [
        ("Image 1", "missing."),
        ("Image 2", "damaged."),
    ]
    assert "biopsies point to patients" in faults[0]
    with pytest.raises(InvalidFileError, match=second.name[:12]):
        study.files.read(second.name)


def test_a_corrupt_database_raises_a_user_error(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 1})
    study.database.compact()
    content = bytearray(study.database.path.read_bytes())
    for offset in range(100_000, len(content), 2**18):  # once in every block
        content[offset] ^= 0xFF
    study.database.path.write_bytes(content)
    with raises_code("database_unavailable"):
        check(open_study(study.folder))


@pytest.mark.slow
def test_a_backup_restores_a_writable_snapshot(tmp_path):
    study = create_study_with_images(tmp_path, {"007": 2})
    images = fetch_rows(study, "FROM study_images ORDER BY image_id")
    assert back_up(study, tmp_path / "monday.zip") == []
    study.audit("later")
    restored = restore(tmp_path / "monday.zip", tmp_path / "again")
    assert fetch_rows(restored, "FROM study_images ORDER BY image_id") == images
    assert (check(restored), count_audit_entries(restored, "later")) == ([], 0)
    assert fetch_rows(restored, "SELECT count(*) = count(DISTINCT audit_id) FROM audit") == [(True,)]
    with pytest.raises(ConflictError):
        back_up(study, tmp_path / "monday.zip")
    with pytest.raises(ConflictError):
        restore(tmp_path / "monday.zip", study.folder)


def test_restoring_a_truncated_or_foreign_archive_leaves_no_study(study, tmp_path):
    back_up(study, tmp_path / "whole.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "whole.zip").read_bytes()[:-200])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("letter.txt", "Dear")
    for name in ("cut.zip", "other.zip"):
        with raises_code("invalid_backup"):
            restore(tmp_path / name, tmp_path / "new" / "study")
        assert not any((tmp_path / "new").iterdir())
