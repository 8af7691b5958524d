"""Full disks, read-only media, killed processes and permissions. macOS and Windows calls are mocked."""

import errno
import os
import runpy
import shutil
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from gbmcore import atomic_io
from gbmcore.errors import ConflictError, GbmError
from gbmcore.store import connection_lock, settings
from gbmcore.store.database import Database
from gbmcore.study.backup import back_up, check, restore
from gbmcore.study.handle import create_study, open_study

FORMAT_1_BACKUP = Path(__file__).parents[1] / "fixtures" / "study-format-1.zip"
pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")

# Kills the process once a copy of the database is on disk.
KILLED_SCRIPT = """
import os, signal, sys, zipfile
from gbmcore.study.backup import back_up, restore
from gbmcore.study.handle import open_study
zipfile.ZipFile.__exit__ = lambda *_: os.killpg(0, signal.SIGKILL)
operation, source, target = sys.argv[1:]
back_up(open_study(source), target) if operation == "backup" else restore(source, target)
"""


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=["current format", "format 1"])
def study_directory(request, tmp_path):
    directory = tmp_path / "study"
    if request.param == "format 1":
        with zipfile.ZipFile(FORMAT_1_BACKUP) as archive:
            archive.extractall(directory)
    else:
        create_study_with_images(tmp_path, {"A": 3}).database.release()
    return directory


def test_backup_from_a_full_disk_succeeds(study_directory, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Database, "_increment_revision", raise_disk_full)
        study = open_study(study_directory)
        assert back_up(study, tmp_path / "backup.zip") == []
    assert "not recorded in the audit trail" in caplog.text
    restored = restore(tmp_path / "backup.zip", tmp_path / "restored")
    assert (check(restored), fetch_rows(restored, "SELECT count(*) FROM images")) == ([], [(3,)])
    # With free space, the handle that was opened on the full disk completes its upgrade.
    assert study.settings == restored.settings
    assert fetch_rows(study, "FROM formats ORDER BY ALL") == fetch_rows(restored, "FROM formats ORDER BY ALL")


def test_read_only_study_is_checked_and_backed_up_without_a_write(study_directory, tmp_path, monkeypatch):
    expected_files = read_files(study_directory)
    # Mocked, because permission bits do not bind root.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not Path(path).is_relative_to(study_directory))
    study = open_study(study_directory)
    assert check(study) == []
    assert back_up(study, tmp_path / "backup.zip") == []
    for write in (lambda: study.audit("edit"), lambda: study.files.put(b"new", ".png")):
        with pytest.raises(ConflictError) as raised:
            write()
        assert raised.value.code == "read_only_study"
    assert read_files(study_directory) == expected_files
    restored = restore(tmp_path / "backup.zip", tmp_path / "restored")
    assert (check(restored), fetch_rows(restored, "SELECT count(*) FROM images")) == ([], [(3,)])


@pytest.mark.parametrize("directory_exists", [False, True])
def test_failed_init_can_be_retried(tmp_path, monkeypatch, directory_exists):
    directory = tmp_path / "study"
    if directory_exists:
        directory.mkdir()
    with monkeypatch.context() as patch, pytest.raises(GbmError) as raised:
        patch.setattr(settings, "write_settings", raise_disk_full)
        create_study(directory)
    assert raised.value.code == "disk_full"
    assert list(tmp_path.rglob("*")) == [directory] * directory_exists
    assert create_study(directory).settings.name == "study"


@posix_only
def test_study_in_an_existing_directory_is_private(tmp_path):
    for name in ("created", "restored"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o775)
    back_up(create_study(tmp_path / "created"), tmp_path / "backup.zip")
    restore(tmp_path / "backup.zip", tmp_path / "restored")
    modes = [get_mode(tmp_path / name) for name in ("created", "restored", "backup.zip")]
    assert modes == [0o700, 0o700, 0o600]


@posix_only
def test_opening_revokes_world_access_and_keeps_deliberate_sharing(tmp_path, monkeypatch):
    directory = create_study(tmp_path / "study").folder
    for mode, expected_mode in [(0o755, 0o700), (0o775, 0o770), (0o750, 0o750)]:
        directory.chmod(mode)
        open_study(directory)
        assert get_mode(directory) == expected_mode
    directory.chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: directory.stat().st_uid + 1)
    open_study(directory)
    assert get_mode(directory) == 0o755


@posix_only
@pytest.mark.parametrize("operation", ["backup", "restore"])
def test_killed_process_leaves_no_copy_of_the_database(tmp_path, operation):
    study = create_study(tmp_path / "study")
    study.database.release()
    source = study.folder if operation == "backup" else FORMAT_1_BACKUP
    output_directory = tmp_path / "output"
    command = [sys.executable, "-c", KILLED_SCRIPT, operation, source, output_directory / "target"]
    assert subprocess.run(command, start_new_session=True, check=False).returncode == -9
    deadline = time.monotonic() + 20
    while any(output_directory.rglob("*.*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert read_files(output_directory) == {}


def test_staging_directory_left_by_a_power_cut_is_removed_and_a_live_one_is_kept(tmp_path):
    directory = tmp_path / "study"
    stale = directory / f"{atomic_io.STAGING_PREFIX}stale"
    with atomic_io.create_staging_directory(directory) as live:
        (live / "study.duckdb").write_bytes(b"patient data")
        shutil.copytree(live.parent, stale)
        create_study(directory)
        assert (stale.exists(), (live / "study.duckdb").exists()) == (False, True)


@posix_only
@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_file_and_its_directory_with_f_fullfsync(tmp_path, monkeypatch, is_supported):
    fcntl = Mock(F_FULLFSYNC=51)
    fcntl.fcntl.side_effect = None if is_supported else OSError(errno.ENOTSUP, "Not supported")
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "fsync", fsync := Mock())
    with atomic_io.write_atomically(tmp_path / "file") as partial:
        partial.write_text("new")
    assert [call.args[1] for call in fcntl.fcntl.call_args_list] == [51, 51]
    assert fsync.call_count == (0 if is_supported else 2)


def test_macos_commits_with_full_fsync_mode(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        config = runpy.run_path(connection_lock.__file__)["CONFIG"]
    with duckdb.connect(config=config) as connection:
        assert connection.execute("SELECT current_setting('fsync_mode')").fetchone() == ("FULL",)


def test_windows_replace_waits_for_a_reader_and_times_out_with_the_file_intact(tmp_path, monkeypatch):
    sharing_error = PermissionError(errno.EACCES, "Access is denied")
    sharing_error.winerror = 5
    errors, replace, target = [sharing_error] * 2, Path.replace, tmp_path / "file"

    def replace_unless_open(source, destination):
        if errors:
            raise errors.pop()
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with atomic_io.write_atomically(target) as partial:
        partial.write_text("first")
    errors.extend([sharing_error] * 1000)
    monkeypatch.setattr(atomic_io, "REPLACE_TIMEOUT_S", 0.05)
    with pytest.raises(ConflictError) as raised, atomic_io.write_atomically(target) as partial:
        partial.write_text("second")
    assert (raised.value.code, read_files(tmp_path)) == ("file_in_use", {target: b"first"})
