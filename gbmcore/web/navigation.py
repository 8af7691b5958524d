"""The menu, the page table, the roles that may open each page, and links between pages."""

from dataclasses import dataclass
from enum import Enum

import streamlit as st

from gbmcore.study.roles import Role
from gbmcore.web.context import get_current_study
from gbmcore.web.serving import APP_DIRECTORY

COORDINATOR, PATHOLOGIST, PI = Role.COORDINATOR, Role.PATHOLOGIST, Role.PI
ANALYSIS_PARAMETER, ANALYSIS_ID_KEY = "frozen", "frozen_analysis_id"  # in the URL, and in the session state


class MenuEntry(Enum):
    """A job, in menu order. Its pages are shown as tabs. The menu has at most 10 entries."""

    CASES = "Cases", "clinical_notes"
    OVERVIEW = "Round progress", "dashboard"
    PATIENTS = "Patients and images", "groups"
    QUEUE = "My queue", "checklist"
    DRAW = "Draw", "draw"
    REVIEW = "Review patches", "grid_on"
    TRAINING = "Training", "model_training"
    THICKNESS = "Thickness", "bar_chart"
    RESULTS = "Results", "monitoring"
    ADMINISTRATION = "Administration", "tune"

    def __init__(self, label: str, icon: str) -> None:
        self.label, self.icon = label, f":material/{icon}:"


@dataclass(frozen=True)
class Page:
    entry: MenuEntry
    title: str
    roles: set[Role]


# Each key is a file name in pages/ and a URL path. An entry opens the first of its pages that the user may
# open. Use cases check roles independently of this table.
PAGES = {
    "case": Page(MenuEntry.CASES, "Cases", {COORDINATOR, PATHOLOGIST}),
    "quick_measure": Page(MenuEntry.CASES, "Quick measure", {COORDINATOR, PATHOLOGIST, PI}),
    "overview": Page(MenuEntry.OVERVIEW, "Overview", {COORDINATOR, PI}),
    "quality": Page(MenuEntry.OVERVIEW, "Data quality", {COORDINATOR}),
    "patients": Page(MenuEntry.PATIENTS, "Patients and images", {COORDINATOR}),
    "sheets": Page(MenuEntry.PATIENTS, "Import sheets", {COORDINATOR}),
    "annotations": Page(MenuEntry.PATIENTS, "Annotations", {COORDINATOR}),
    "scales": Page(MenuEntry.PATIENTS, "Scales and captions", {COORDINATOR}),
    "slides": Page(MenuEntry.PATIENTS, "Slides", {COORDINATOR}),
    "queue": Page(MenuEntry.QUEUE, "My queue", {PATHOLOGIST}),
    "calipers": Page(MenuEntry.QUEUE, "Measure by hand", {PATHOLOGIST}),
    "slide_reading": Page(MenuEntry.QUEUE, "Slides", {PATHOLOGIST}),
    "draw": Page(MenuEntry.DRAW, "Draw", {PATHOLOGIST}),
    "review": Page(MenuEntry.REVIEW, "Review patches", {PATHOLOGIST}),
    "train": Page(MenuEntry.TRAINING, "Train", {COORDINATOR}),
    "models": Page(MenuEntry.TRAINING, "Models", {COORDINATOR, PI}),
    "slide_models": Page(MenuEntry.TRAINING, "Slide models", {COORDINATOR}),
    "thickness": Page(MenuEntry.THICKNESS, "Thickness", {COORDINATOR, PI}),
    "findings": Page(MenuEntry.THICKNESS, "Foot processes and deposits", {COORDINATOR, PI}),
    "results": Page(MenuEntry.RESULTS, "Live results", {COORDINATOR, PI}),
    "agreement": Page(MenuEntry.RESULTS, "Agreement and regression", {COORDINATOR, PI}),
    "stratification": Page(MenuEntry.RESULTS, "Stratification", {COORDINATOR, PI}),
    "sites": Page(MenuEntry.RESULTS, "Sites", {COORDINATOR, PI}),
    "clinical": Page(MenuEntry.RESULTS, "Clinical variables", {COORDINATOR, PI}),
    "light_microscopy": Page(MenuEntry.RESULTS, "Light microscopy", {COORDINATOR, PI}),
    "exports": Page(MenuEntry.RESULTS, "Exports", {COORDINATOR, PI}),
    "people": Page(MenuEntry.ADMINISTRATION, "People", {COORDINATOR}),
    "ranges": Page(MenuEntry.ADMINISTRATION, "Reference ranges", {COORDINATOR, PI}),
    "derived_ranges": Page(MenuEntry.ADMINISTRATION, "Derive a range", {COORDINATOR, PI}),
    "audit": Page(MenuEntry.ADMINISTRATION, "Audit trail", {COORDINATOR}),
}
# The pages that a site-confined account may open. The others concern the whole study.
SITE_PAGES = {
    *("case", "quick_measure", "quality", "patients", "sheets", "annotations", "scales"),
    *("queue", "calipers", "draw", "review"),
    *("thickness", "findings", "results", "agreement", "stratification", "clinical", "exports"),
    *("slides", "slide_reading", "light_microscopy"),
}
# For a user with several roles, the first matching entry applies.
LANDING_PAGES = {COORDINATOR: "overview", PATHOLOGIST: "queue", PI: "results"}
SITE_LANDING_PAGES = LANDING_PAGES | {COORDINATOR: "patients"}


def can_open_page(name: str) -> bool:
    user = get_current_study().user
    return user.has(*PAGES[name].roles) and (user.site is None or name in SITE_PAGES)


def show_page_link(name: str, label: str | None = None, disabled: bool = False, /, **query: object) -> None:
    """Show a link to the page `name` with the parameters `query`, if the user may open that page."""
    if can_open_page(name):
        st.page_link(
            _create_page(name),
            label=label,
            icon=PAGES[name].entry.icon,
            query_params=_build_query(name, query),
            disabled=disabled,
        )


def switch_page(name: str, **query: object) -> None:
    st.switch_page(_create_page(name), query_params=_build_query(name, query))


def get_menu() -> dict[MenuEntry, list[str]]:
    """Return the user's menu entries, each with the names of the pages that the user may open."""
    names = list(filter(can_open_page, PAGES))
    menu = {entry: [name for name in names if PAGES[name].entry is entry] for entry in MenuEntry}
    return {entry: entry_names for entry, entry_names in menu.items() if entry_names}


def run_selected_page() -> None:
    """Show the user's menu and tabs, and run the selected page. Other roles' pages are not registered."""
    menu = get_menu()
    pages = [st.Page(_open_landing_page, title="GBM Study", default=True, visibility="hidden")]
    for entry, (first_name, *other_names) in menu.items():
        title = entry.label if other_names else PAGES[first_name].title
        pages += [_create_page(first_name, title, entry.icon), *map(_create_page, other_names)]
    selected = st.navigation(pages, expanded=True)
    if page := PAGES.get(selected.url_path):
        st.set_page_config(page_title=page.title)
        _show_tabs(menu[page.entry], selected.url_path)
    selected.run()


def _show_tabs(names: list[str], selected_name: str) -> None:
    """Show a tab for each page in `names`, and highlight their menu entry on every one of them."""
    if len(names) == 1:
        return
    st.html(
        f'<style>[data-testid="stSidebarNavLink"][href$="/{names[0]}"] {{ background: #97A6C340; '
        "* { font-weight: 600; } }</style>"
    )
    with st.container(key="page_tabs", horizontal=True, gap="xxsmall"):
        for name in names:
            with st.container(key="current_tab" if name == selected_name else None, width="content"):
                st.page_link(_create_page(name), query_params=_build_query(name, {}))


def _open_landing_page() -> None:
    user = get_current_study().user
    landing_pages = LANDING_PAGES if user.site is None else SITE_LANDING_PAGES
    switch_page(next(name for role, name in landing_pages.items() if user.has(role)))


def _create_page(name: str, menu_label: str | None = None, icon: str | None = None) -> st.Page:
    """Return the page `name`. The menu shows it only if it has a `menu_label`."""
    return st.Page(
        APP_DIRECTORY / "pages" / f"{name}.py",
        title=menu_label or PAGES[name].title,
        icon=icon,
        url_path=name,
        visibility="visible" if menu_label else "hidden",
    )


def _build_query(name: str, query: dict[str, object]) -> dict[str, str]:
    """Return `query` as text. A link to a page of results keeps the chosen frozen analysis."""
    analysis_id = st.query_params.get(ANALYSIS_PARAMETER) or st.session_state.get(ANALYSIS_ID_KEY)
    if analysis_id and PAGES[name].entry in (MenuEntry.THICKNESS, MenuEntry.RESULTS):
        query = {ANALYSIS_PARAMETER: analysis_id} | query
    return {key: str(value) for key, value in query.items()}
