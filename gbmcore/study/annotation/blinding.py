"""Tracking which users have been shown an image's prediction or thickness."""

from collections.abc import Iterable
from typing import Literal, get_args

from gbmcore.store import masks as stored
from gbmcore.study.handle import Study

UnblindingKind = Literal["prediction", "thickness"]


def record_unblinding(study: Study, image_ids: Iterable[int], kind: UnblindingKind) -> None:
    """Record that the user is shown `kind` for `image_ids`. Call this before displaying it."""
    with study.read_transaction() as sql:
        new_ids = set(map(int, image_ids)) - stored.fetch_unblinded_image_ids(sql, study.user.name, [kind])
    if new_ids:
        with study.transaction(quiet=True) as sql:
            stored.insert_unblindings(sql, study.user.name, new_ids, kind)


def is_unblinded(study: Study, image_id: int, kind: UnblindingKind | None = None) -> bool:
    """Return whether the user has been shown `kind` for `image_id`, or any kind if that is None."""
    with study.read_transaction() as sql:
        return image_id in stored.fetch_unblinded_image_ids(
            sql, study.user.name, [kind] if kind else get_args(UnblindingKind)
        )
