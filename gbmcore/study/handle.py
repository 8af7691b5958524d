"""Creating and opening a study, and the handle through which a user acts on it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from gbmcore.atomic_io import (
    STAGING_PREFIX,
    create_staging_directory,
    replace_atomically,
    sync_path,
    translate_disk_full_errors,
)
from gbmcore.errors import ConflictError, GbmError, InvalidInputError
from gbmcore.morphometry import MEASUREMENT_VERSION
from gbmcore.store import audit, settings
from gbmcore.store.audit import AuditEntry
from gbmcore.store.database import DATABASE_NAME, Database, get_database, open_temporary_database
from gbmcore.store.files import FileStore
from gbmcore.store.formats import count_unchecked_images, migrate_database
from gbmcore.store.models import delete_scores
from gbmcore.store.permissions import create_private_directory, revoke_world_access
from gbmcore.store.site_files import SiteFileStore
from gbmcore.store.sql import Sql
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as
from gbmcore.study.roles import OPERATOR, User

UNWRITABLE_CODES = ("read_only_study", "disk_full")


@dataclass(frozen=True)
class Settings:
    name: str = store_as("name", "GBM study")
    key: str = store_as("key", "")  # random; identifies the study wherever its directory is
    laboratory_name: str = store_as("laboratory_name", "")  # printed on signed reports
    simulated: bool = store_as("simulated", False)
    method: str = store_as("method", "subpixel")
    fix_and_accept: bool = store_as("fix_and_accept", True)
    readers_per_image: Literal[1, 2] = store_as("readers_per_image", 1)
    # Curti et al. stopped once readers accepted 80% of the patches.
    target_share: Annotated[float, {"gt": 0, "le": 1}] = store_as("target_share", 0.8)
    code_version: int = store_as("code_version", MEASUREMENT_VERSION)  # a change makes measurements stale


@dataclass(frozen=True)
class Study:
    folder: Path
    user: User

    def with_user(self, user: User) -> Study:
        """Return this study for `user`, who inherits the current user's confinement to a site."""
        return replace(self, user=user if self.user.site is None else replace(user, site=self.user.site))

    def lift_confinement(self) -> Study:
        """Return this study with every site's rows. A confined user must not be shown their values."""
        return replace(self, user=replace(self.user, site=None))

    @property
    def database(self) -> Database:
        return get_database(self.folder)

    @property
    def files(self) -> FileStore:
        directory = self.folder / "files"
        return FileStore(directory) if self.user.site is None else SiteFileStore(directory, self.user.site)

    @property
    def settings(self) -> Settings:
        with self.read_transaction() as sql:
            return parse_stored(Settings, settings.read_settings(sql))

    def revision(self) -> int:
        return self.database.revision()

    def read_transaction(self) -> AbstractContextManager[Sql]:
        database = self._get_upgraded_database()
        return database.confine(database.read_transaction(), self.user.site)

    def transaction(self, *, quiet: bool = False) -> AbstractContextManager[Sql]:
        database = self._get_upgraded_database()
        return database.confine(database.transaction(quiet=quiet), self.user.site)

    def _get_upgraded_database(self) -> Database:
        if self.database.is_upgrade_pending:
            _upgrade_database(self.database)
        return self.database

    def audit(self, action: str, **details: Any) -> None:
        """Append one AuditEntry to the audit trail, within the open transaction if there is one."""
        self.audit_all([AuditEntry(action, **details)])

    def audit_all(self, entries: Sequence[AuditEntry]) -> None:
        with self.transaction() as sql:
            audit.append_entries(sql, self.user.name, entries)


def create_study(folder: Path | str, *, name: str | None = None, simulated: bool = False) -> Study:
    """Create an empty study in the new or empty directory `folder`, and return it."""
    directory = Path(folder).resolve()
    initial_settings = convert_to_stored(
        Settings(name=name or directory.name, key=uuid.uuid4().hex, simulated=simulated)
    )
    with stage_study(directory) as staged:
        staged.database.create()
        migrate_database(staged.database)
        with staged.transaction() as sql:
            settings.write_settings(sql, **initial_settings)
            staged.audit("create study", new=initial_settings)
    return Study(directory, OPERATOR)


@contextmanager
def stage_study(directory: Path) -> Iterator[Study]:
    """Yield a study in a staging directory, and move it into the empty `directory` if the block succeeds."""
    require_empty_directory(directory)
    get_database(directory).is_upgrade_pending = False  # also validates the path before anything is created
    has_existed = directory.exists()
    try:
        with translate_disk_full_errors():
            create_private_directory(directory)
        with create_staging_directory(directory) as staging:
            with open_temporary_database(staging):
                yield Study(staging, OPERATOR)
            require_empty_directory(directory)
            for path in staging.rglob("*"):
                sync_path(path)
            for path in [*staging.iterdir()]:
                if path.name != DATABASE_NAME:
                    path.rename(directory / path.name)
            replace_atomically(staging / DATABASE_NAME, directory / DATABASE_NAME)  # last: it marks a study
    except OSError as error:
        raise InvalidInputError(
            f"Cannot create a study in {directory}: {error.strerror}.", code="directory_not_writable"
        ) from error
    finally:
        if not has_existed:
            with suppress(OSError):  # succeeds only if the directory is still empty
                directory.rmdir()


def open_study(folder: Path | str) -> Study:
    """Return the study in `folder`, migrated to the latest format, for a user with every role.

    A study that is read-only or on a full disk opens too, so that it can be checked and backed up. Its
    upgrade is then deferred to the first other use.
    """
    study = Study(Path(folder).resolve(), OPERATOR)
    if not is_study(study.folder):
        raise InvalidInputError(
            f"There is no study in {study.folder}. Create one with gbm init.", code="study_not_found"
        )
    revoke_world_access(study.folder)
    try:
        _upgrade_database(study.database)
    except GbmError as error:
        if error.code not in UNWRITABLE_CODES:
            raise
        study.database.is_upgrade_pending = True
    return study


def _upgrade_database(database: Database) -> None:
    migrate_database(database)
    with database.read_transaction() as sql:
        stored, unchecked_count = settings.read_settings(sql), count_unchecked_images(sql)
    if unchecked_count:
        from gbmcore.store.image_upgrade import check_upgraded_images  # imports the image readers

        check_upgraded_images(database)
    expected = convert_to_stored(Settings()) | stored | {"code_version": MEASUREMENT_VERSION}
    if expected != stored:
        with database.transaction() as sql:
            settings.write_settings(sql, **expected)
            if stored.get("code_version") != MEASUREMENT_VERSION:
                delete_scores(sql)
    database.is_upgrade_pending = False


def is_study(path: Path) -> bool:
    return (path / DATABASE_NAME).is_file()


def require_empty_directory(directory: Path) -> None:
    if is_study(directory):
        raise ConflictError(f"There is already a study in {directory}.", code="study_exists")
    if directory.is_file() or any(not path.name.startswith(STAGING_PREFIX) for path in directory.glob("*")):
        raise ConflictError(
            f"{directory} is not empty. Give the study a new or empty folder.", code="directory_not_empty"
        )
