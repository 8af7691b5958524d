import gc
import shutil
import sys
from functools import cache
from unittest import mock

import pytest

from gbmcore.store.database import Database, open_temporary_database
from gbmcore.store.formats import migrate_database

MAIN = sys.modules["__main__"]
CREATE_DATABASE = Database.create
# The files of each share a costly template study, or TensorFlow, so they go to one worker together.
SHARED_FIXTURE_DIRECTORIES = ("cases", "segmentation", "sites")

gc.set_threshold(50_000)  # at the default, collections take about 4% of the time


def pytest_collection_modifyitems(items):
    """Give each file to one xdist worker, so that its fixtures are built once."""
    for item in items:
        directory = item.path.parent.name
        group = directory if directory in SHARED_FIXTURE_DIRECTORIES else f"{directory}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.freeze()  # later collections skip the imported libraries


@pytest.fixture(autouse=True)
def restore_main_module():
    """Streamlit's AppTest leaves its script as `__main__`, which a spawned process would run again."""
    sys.modules["__main__"] = MAIN
    yield
    sys.modules["__main__"] = MAIN


@pytest.fixture(scope="session", autouse=True)
def copy_migrated_database(tmp_path_factory):
    """Run the migrations once, and give each new study a copy of the result."""

    @cache
    def create_template():
        with open_temporary_database(tmp_path_factory.mktemp("migrated")) as database:
            CREATE_DATABASE(database)
            migrate_database(database)
        return database.path

    with mock.patch.object(Database, "create", lambda self: shutil.copy(create_template(), self.path)):
        yield


@pytest.fixture
def run_migrations(monkeypatch):
    """Undo `copy_migrated_database`, so that `create_study` runs every migration."""
    monkeypatch.setattr(Database, "create", CREATE_DATABASE)
