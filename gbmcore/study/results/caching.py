"""Cache keys of results: a study's revision, or a digest of tables."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Concatenate

import pandas as pd

from gbmcore.study.handle import Study

MAX_CACHED_SNAPSHOTS = 3  # one for each choice of masks


@dataclass(frozen=True)
class _RevisionKey:
    directory: Path
    revision: int
    study: Study = field(compare=False)  # its user is not part of the key


def cache_by_revision[**Options, Result](
    read: Callable[Concatenate[Study, Options], Result],
) -> Callable[Concatenate[Study, Options], Result]:
    """Share the result of `read` until the study changes. Callers must check roles first.

    Unconfined users share one cache, and the users who are confined to each site share another.
    """

    def read_revision(key: _RevisionKey, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        return read(key.study, *args, **kwargs)

    @cache
    def get_site_reader(_site: str | None) -> Callable[..., Result]:
        return lru_cache(maxsize=MAX_CACHED_SNAPSHOTS)(read_revision)

    @wraps(read)
    def read_cached(study: Study, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        key = _RevisionKey(study.folder, study.revision(), study)
        return get_site_reader(study.user.site)(key, *args, **kwargs)

    return read_cached


def compute_digest(values: Iterable[object]) -> str:
    """Return the SHA-256 of `values`: of a DataFrame's columns and cells, and of any other value's repr."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, pd.DataFrame):
            digest.update(repr((len(value), *value.columns)).encode())
            digest.update(
                pd.util.hash_pandas_object(value, index=False, categorize=False).to_numpy().tobytes()
            )
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()
