"""Users, their roles, and the role check on entry points."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, cast

from gbmcore.errors import PermissionDeniedError
from gbmcore.study.confinement import is_site_use_case


class Role(StrEnum):
    COORDINATOR = "coordinator"
    PATHOLOGIST = "pathologist"
    PI = "PI"


@dataclass(frozen=True)
class User:
    name: str
    roles: frozenset[Role]
    site: str | None = None  # if set, the user is confined to this site's patients

    def has(self, *roles: Role) -> bool:
        """Return whether the user has any of `roles`."""
        return not self.roles.isdisjoint(roles)

    def can_call(self, use_case: Any) -> bool:
        """Return whether the user passes the checks of `use_case`, which has `require_roles`."""
        return self.has(*use_case.roles) and (self.site is None or is_site_use_case(use_case))


# A command-line user can read the study's files anyway. Account names cannot contain parentheses.
OPERATOR = User("(command line)", frozenset(Role))
AUTOMATIC = User("(automatic)", frozenset(Role))


def require_roles[UseCase: Callable[..., Any]](*roles: Role) -> Callable[[UseCase], UseCase]:
    """Restrict a use case to users with one of `roles`, and expose them as its `.roles`.

    A site-confined user is refused as well, unless `confinement.SITE_USE_CASES` lists the use case.
    """

    def decorate(use_case: UseCase) -> UseCase:
        @functools.wraps(use_case)
        def check_and_call(study: Any, *args: Any, **kwargs: Any) -> Any:
            if not study.user.has(*roles):
                raise PermissionDeniedError(
                    f"Only a {' or a '.join(roles)} can do this.", code="role_required"
                )
            if study.user.site is not None and not is_site_use_case(use_case):
                raise PermissionDeniedError(
                    "This concerns the whole study, and your account is confined to one site. Ask the "
                    "coordinator of the whole study.",
                    code="site_confined",
                )
            return use_case(study, *args, **kwargs)

        check_and_call.roles = frozenset(roles)  # type: ignore[attr-defined]
        return cast(UseCase, check_and_call)

    return decorate
