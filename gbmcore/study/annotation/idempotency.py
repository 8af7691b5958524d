"""Applying a browser's numbered edits exactly once, however often they are sent."""

from collections.abc import Callable, Mapping

from gbmcore.store import idempotency
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@require_roles(Role.PATHOLOGIST)
def apply_once[Edit](
    study: Study,
    stream: str,
    edits: Mapping[int, Edit],
    apply: Callable[[list[Edit]], None],
    *,
    quiet: bool = False,
) -> None:
    """Call `apply` with the `edits` whose sequence numbers are new to `stream`, in order.

    The edits and the last sequence number are committed in one transaction.
    """
    stream = f"{study.user.name}/{stream}"
    with study.transaction(quiet=quiet) as sql:
        last_number = idempotency.fetch_last_sequence_number(sql, stream)
        if new_edits := [edits[number] for number in sorted(edits) if number > last_number]:
            apply(new_edits)
            idempotency.save_sequence_number(sql, stream, max(edits))
