"""The entry script of every page: the account bar, the menu and the demo's notices.

It is not beside pages/, because Streamlit would then run a deep link's page without it.
"""

from html import escape
from pathlib import Path

import streamlit as st

from gbmcore.demo.preparation import get_demo_progress
from gbmcore.study.accounts.sessions import authenticate_token
from gbmcore.study.handle import Study
from gbmcore.web.auth.middleware import SIGN_IN_ENDED
from gbmcore.web.context import POLL_SECONDS, STUDY_KEY, escape_markdown, show_queued_toasts
from gbmcore.web.navigation import run_selected_page
from gbmcore.web.serving import get_cookie_name, get_served_study
from gbmcore.web.urls import build_url

_LOGO = Path(__file__).with_name("logo.svg").read_text(encoding="utf-8")
# The simulated-study notice overlays Streamlit's empty header, so that it takes no height.
_STYLE = """<style>
.stMainBlockContainer { padding-left: 2rem; padding-right: 2rem; }
.stElementContainer:has(.gbm-notice) { position: absolute; z-index: 999991; }
.gbm-notice { position: fixed; top: .55rem; right: 2rem; padding: .15rem .7rem; border-radius: 1rem;
              background: #FDEBC8; color: #6B4200; font-size: .9rem; white-space: nowrap; }
.gbm-bar { display: flex; flex-wrap: wrap; gap: .2rem 1rem; padding: 0 .5rem; font-size: .9rem; }
.gbm-bar span { flex-basis: 100%; font-weight: 600; overflow-wrap: anywhere; }
.gbm-bar a, .gbm-bar button { border: 0; padding: 0; background: none; font: inherit; color: #0072B2;
                              text-decoration: none; cursor: pointer; }
.st-key-page_tabs { position: relative; z-index: 999990; margin-bottom: -1rem;
                    border-bottom: 1px solid #D9DEE6; }
.stApp:has(.gbm-notice) .st-key-page_tabs { padding-right: 21rem; }
.stMain .st-key-page_tabs a { margin: 0 0 -1px; padding: .2rem .6rem; border-radius: 0; background: none;
                              border-bottom: 2px solid transparent; }
.stMain .st-key-page_tabs .st-key-current_tab a { border-color: #0072B2; }
.stMain [data-testid="stPageLink-NavLink"] > span { color: #0072B2; }
[data-testid="stToastContainer"] { top: auto; bottom: 2rem; }
[data-testid="stStatusWidget"] { position: fixed; top: auto; bottom: .5rem; right: 1rem; }
[data-testid="stSidebarHeader"] { height: 2.6rem; margin-bottom: 0; }
[data-testid="stSidebarHeader"] > :first-child { display: flex; align-items: center; gap: .5rem; }
[data-testid="stSidebarHeader"] > :first-child::after { content: "GBM Study"; font-weight: 600; }
.stElementContainer:has(.gbm-script) { display: none; }
</style>"""
# The second click of a double click repeats the action, or hits the control that has replaced the first one.
# Only the browser knows the click count (`detail`), so that click is dropped before Streamlit receives it.
_DOUBLE_CLICK_GUARD = """<span class="gbm-script"></span><script>
window.dropRepeatedClick ??= (event) => {
  if (event.detail > 1 && event.target.closest(".stButton, .stFormSubmitButton, .stCheckbox")) {
    event.preventDefault();
    event.stopImmediatePropagation();
    // A checkbox tracks its press from pointerdown, and synthesizes the missing click unless it is cancelled.
    event.target.dispatchEvent(new PointerEvent("pointercancel", { bubbles: true }));
  }
};
window.addEventListener("click", window.dropRepeatedClick, true);
</script>"""
# Streamlit's script threads share the session's requested page. If a live page calls st.rerun() just as a
# link is clicked, the stopped thread can overwrite that request, and the old page runs again. So a link
# whose page has not opened by the end of the run is clicked once more.
_NAVIGATION_RETRY = """<script>
window.navigationObserver ??= (() => {
  const LINKS = '[data-testid="stSidebarNavLink"], [data-testid="stPageLink-NavLink"]';
  const app = document.querySelector(".stApp");
  let clickedLink = null;
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, () => (clickedLink = null), true);
  addEventListener("click", (event) => {
    const opensHere = event.isTrusted && !(event.ctrlKey || event.metaKey || event.shiftKey);
    clickedLink = opensHere ? event.target.closest(LINKS)?.cloneNode() : null;
  });
  const observer = new MutationObserver(() => {
    if (app.dataset.testScriptState !== "notRunning" || !clickedLink) return;
    const { href, pathname } = clickedLink;
    clickedLink = null;
    if (pathname === location.pathname) return;
    [...document.querySelectorAll(LINKS)].find((link) => link.href === href)?.click();
  });
  observer.observe(app, { attributeFilter: ["data-test-script-state"] });
  return observer;
})();
</script>"""


def run_shell() -> None:
    study = get_served_study()
    user_study = authenticate_token(study, st.context.cookies.get(get_cookie_name(study), ""))
    if user_study is None:
        st.info(SIGN_IN_ENDED)
    else:
        show_app(user_study)


def show_app(study: Study) -> None:
    """Show the account bar, the menu and the selected page for the user of `study`."""
    # Without `page_icon`, the browser requests an icon from Google.
    st.set_page_config(page_icon=_LOGO, layout="wide", initial_sidebar_state=235)
    st.logo(_LOGO)
    st.session_state[STUDY_KEY] = study
    st.html(_STYLE)
    # A single container keeps the element indices below constant, so a notice does not remount the page.
    with st.container():
        st.html(_DOUBLE_CLICK_GUARD + _NAVIGATION_RETRY, unsafe_allow_javascript=True)
        _show_account_bar(study)
        if get_demo_progress(study):
            _show_demo_progress(study)
    show_queued_toasts()
    run_selected_page()


def _show_account_bar(study: Study) -> None:
    if study.settings.simulated:
        st.html('<mark class="gbm-notice">Simulated study: no patient, image or reader is real</mark>')
        controls_html = "<button>Switch role</button>"
    else:
        controls_html = (
            f'<a href="{escape(build_url("/password"))}">Change password</a><button>Sign out</button>'
        )
    site_html = f"<span>Site: {escape(study.user.site)}</span>" if study.user.site else ""
    st.sidebar.html(
        f'<form class="gbm-bar" method="post" action="{escape(build_url("/sign-out"))}">'
        f"<span>{escape(study.user.name)}</span>{site_html}{controls_html}</form>"
    )


@st.fragment(run_every=POLL_SECONDS)
def _show_demo_progress(study: Study) -> None:
    progress = get_demo_progress(study)
    if progress is None:
        st.rerun()
    if progress.failure:
        st.error(
            f"The demo stopped filling in: {escape_markdown(progress.failure)} Start it again to carry on."
        )
    else:
        st.progress(progress.fraction, f"Building the simulated study. {progress.step}…")
