"""The forms that add an account, change its roles and site, and create its password link."""

from urllib.parse import urljoin

import streamlit as st

from gbmcore.study.accounts.invitations import LINK_LIFETIME, create_invitation
from gbmcore.study.accounts.users import (
    Account,
    add_account,
    list_accounts,
    set_disabled,
    set_roles,
    set_site,
)
from gbmcore.study.handle import Study
from gbmcore.study.results.ranges import list_sites
from gbmcore.study.roles import Role
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast
from gbmcore.web.urls import build_url, get_home_url, is_private_server

_LINK_KEY = "people_link"
ROLES_HELP = (
    "A coordinator runs the study and sees everything. A pathologist draws, reviews and measures, blind to "
    "class and diagnosis. A PI sees and exports results. One person may hold several roles."
)
ALL_SITES = "All sites"


def show_accounts(study: Study) -> None:
    accounts = {account.user.name: account for account in list_accounts(study)}
    table_column, form_column = st.columns([3, 2], gap="large")
    with table_column:
        _show_link()
        time_column = st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm")
        rows = [_build_table_row(account) for account in accounts.values()]
        st.dataframe(rows, hide_index=True, placeholder="", column_config={"Last sign-in (UTC)": time_column})
        st.caption(ROLES_HELP)
    with form_column:
        _show_add_form(study, len(accounts))
        with st.container(border=True):
            name = st.selectbox("**Change an account**", accounts, None, placeholder="Choose a person")
            if name is not None:
                _show_edit_form(study, accounts[name])


def _build_table_row(account: Account) -> dict[str, object]:
    state = "disabled" if account.disabled else "active" if account.has_password else "no password yet"
    return {
        "Name": account.user.name,
        "Roles": ", ".join(role for role in Role if account.user.has(role)),
        "Site": account.user.site or ALL_SITES,
        "State": state,
        "Last sign-in (UTC)": account.signed_in_at,
    }


def _show_add_form(study: Study, account_count: int) -> None:
    with st.form(f"add_person_{account_count}"):  # the key changes, clearing the form, only on success
        name = st.text_input("**Add a person**", placeholder="The name that they will sign in with")
        roles = st.pills("Roles", list(Role), selection_mode="multi", label_visibility="collapsed")
        site = _select_site(study, None, key=f"new_site_{account_count}")
        if st.form_submit_button("Add", type="primary"):
            with catch_and_show_errors():
                _create_invitation_link(study, add_account(study, name, roles, site=site).name)


def _select_site(study: Study, current_site: str | None, *, key: str) -> str | None:
    options = list(dict.fromkeys([ALL_SITES, *list_sites(study), current_site or ALL_SITES]))
    selected = st.selectbox(
        "Patients that they can see",
        options,
        options.index(current_site or ALL_SITES),
        key=key,
        accept_new_options=True,
        help="Choose a site, or type a new one, to confine the account to its patients.",
    )
    return None if selected == ALL_SITES else selected


def _show_edit_form(study: Study, account: Account) -> None:
    name, current_roles = account.user.name, [role for role in Role if account.user.has(role)]
    roles = st.pills(
        "Their roles",
        list(Role),
        default=current_roles,
        selection_mode="multi",
        key=f"roles_{name}",
        label_visibility="collapsed",
    )
    site = _select_site(study, account.user.site, key=f"site_{name}_{account.user.site}")
    with st.container(horizontal=True):
        is_save_clicked = st.button("Save roles", disabled=set(roles) == set(current_roles))
        is_site_clicked = st.button("Save site", disabled=site == account.user.site)
        is_link_clicked = st.button("New password link", disabled=account.disabled)
        is_toggle_clicked = st.button("Enable" if account.disabled else "Disable")
    with catch_and_show_errors():
        if is_link_clicked:
            _create_invitation_link(study, name)
        if is_save_clicked:
            set_roles(study, name, roles)
        if is_site_clicked and (removed_count := set_site(study, name, site)):
            queue_toast(f"Their assignments at other sites ({removed_count}) were removed.")
        if is_toggle_clicked:
            set_disabled(study, name, disabled=not account.disabled)
        if is_save_clicked or is_site_clicked or is_toggle_clicked:
            st.session_state.pop(_LINK_KEY, None)
            queue_toast(f"The account of {escape_markdown(name)} has been changed.")
            st.rerun()


def _create_invitation_link(study: Study, name: str) -> None:
    # The browser's URL is also valid behind a proxy.
    link = urljoin(
        st.context.url or get_home_url(), build_url(f"/welcome?link={create_invitation(study, name)}")
    )
    st.session_state[_LINK_KEY] = name, link
    st.rerun()


def _show_link() -> None:
    if _LINK_KEY in st.session_state:
        name, link = st.session_state[_LINK_KEY]
        st.success(
            f"Give this link to {escape_markdown(name)}, and nobody else. It lets them choose a "
            f"password. It works once, within {LINK_LIFETIME.days} days."
        )
        st.code(link, language=None, wrap_lines=True)
        if is_private_server():
            st.caption(
                "The study is served to this computer alone, so the link opens only here. To keep your own "
                "sign-in, open it in a private window."
            )
