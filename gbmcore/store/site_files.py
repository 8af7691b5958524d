"""The file store of a site-confined account."""

from collections.abc import Iterable
from dataclasses import dataclass

from gbmcore.errors import PermissionDeniedError
from gbmcore.store.catalogue import fetch_referenced_files
from gbmcore.store.database import get_database
from gbmcore.store.files import FileStore

# By store: a revision, and the names that its site's rows referenced then.
_readable_names: dict[SiteFileStore, tuple[int, set[str]]] = {}


@dataclass(frozen=True)
class SiteFileStore(FileStore):
    """Reads only the files that the rows of `site` reference, and removes none."""

    site: str

    def read(self, name: str) -> bytes:
        database = get_database(self.folder.parent)
        revision = database.revision()
        cached_revision, names = _readable_names.get(self, (None, set()))
        if cached_revision != revision or name not in names:  # a quiet transaction adds files at one revision
            with database.confine(database.read_transaction(), self.site) as sql:
                names = set(fetch_referenced_files(sql))
            _readable_names[self] = revision, names
        if name not in names:
            raise PermissionDeniedError("This file is not one of your site's.", code="site_confined")
        return super().read(name)

    def remove(self, names: Iterable[str]) -> None:
        raise TypeError("SiteFileStore cannot remove files, because another site's rows may reference them.")
