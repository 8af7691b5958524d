"""Changing the study's settings."""

from typing import Any

from gbmcore.errors import InvalidInputError
from gbmcore.morphometry import METHODS
from gbmcore.store import settings as stored
from gbmcore.store.models import delete_scores
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.review.outcomes import recompute_outdated_reviews
from gbmcore.study.roles import Role, require_roles


@require_roles(Role.COORDINATOR)
def change_settings(
    study: Study,
    *,
    name: str | None = None,
    method: str | None = None,
    fix_and_accept: bool | None = None,
    readers_per_image: int | None = None,
    target_share: float | None = None,
) -> None:
    """Change the settings that are not None. Closed rounds are unaffected."""
    if name is not None and not (name := parsers.parse_label(name)):
        raise InvalidInputError("Give the study a name.", code="study_name_missing")
    if method not in (None, *METHODS):
        raise InvalidInputError(
            f"The method must be {' or '.join(METHODS)}, not {method}.", code="invalid_method"
        )
    if readers_per_image not in (None, 1, 2):
        raise InvalidInputError(
            f"An image has one or two readers, not {readers_per_image}.", code="invalid_reader_count"
        )
    if target_share is not None and not 0 < target_share <= 1:
        raise InvalidInputError(
            f"The target must be above 0% and at most 100%, not {target_share:.0%}.", code="invalid_target"
        )
    requested: dict[str, Any] = {
        "name": name,
        "method": method,
        "fix_and_accept": fix_and_accept,
        "readers_per_image": readers_per_image,
        "target_share": target_share,
    }
    with study.transaction() as sql:
        current = convert_to_stored(study.settings)
        changed = {key: value for key, value in requested.items() if value not in (None, current[key])}
        if changed:
            stored.write_settings(sql, **changed)
            recompute_outdated_reviews(sql)
            study.audit("change settings", old={key: current[key] for key in changed}, new=changed)
        if "method" in changed:
            delete_scores(sql)
