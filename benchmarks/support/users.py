"""User accounts for tests and benchmarks."""

from gbmcore.study.accounts.users import add_account, list_accounts
from gbmcore.study.roles import OPERATOR


def create_user_study(study, *roles, name=None):
    """Return `study` for the account `name`, which is created with `roles` if it does not exist."""
    name, operator = name or " and ".join(roles), study.with_user(OPERATOR)
    users = {account.user.name: account.user for account in list_accounts(operator)}
    return study.with_user(users.get(name) or add_account(operator, name, roles))


def expire_sessions(study):
    with study.transaction() as sql:
        sql.execute("UPDATE tokens SET expires_at = utc_now() - INTERVAL 1 SECOND WHERE purpose = 'session'")
