"""The laboratory's reference ranges."""

from dataclasses import astuple, dataclass
from typing import Any

import streamlit as st

from gbmcore.errors import ConflictError
from gbmcore.statistics import ranges as rule
from gbmcore.statistics.ranges import ESTIMATORS, PUBLISHED, ReferenceRange
from gbmcore.study import parsers
from gbmcore.study.results.ranges import (
    change_range,
    find_successor,
    get_reference_ranges,
    list_sites,
    parse_range,
    restore_published_ranges,
)
from gbmcore.web.context import catch_and_show_errors, get_current_study, queue_toast
from gbmcore.web.navigation import show_page_link

NEW, EITHER = "Add a new range", "either"
OVERWRITE = "Save mine in place of theirs"
SEXES = [EITHER, *parsers.SEXES]


@dataclass
class Edit:
    """The open form. It outlives reruns, so that a save is checked against what the user saw."""

    key: str
    opened: ReferenceRange | None
    has_conflict: bool = False
    successor: ReferenceRange | None = None  # what stood in place of `opened` at the last conflict


def format_choice(reference: ReferenceRange) -> str:
    return f"Change: {ESTIMATORS[reference.estimator]}, {reference.population}"


def finish_edit(message: str) -> None:
    queue_toast(message)
    st.session_state["ranges_saved"] = st.session_state.get("ranges_saved", 0) + 1
    st.session_state.pop("range_edit", None)
    st.rerun()


def show_form(edit: Edit) -> None:
    """Show the form of `edit`. Numbers use text fields, because a number field reads 229,5 as 2295."""
    old = edit.opened
    values: tuple[Any, ...] = astuple(old) if old else ("direct", *[None] * 5, "", None)
    estimator, sex, *numbers, source, site = values
    sites = sorted({*list_sites(study), *([site] if site else [])})
    with st.form(f"range {edit.key}"):
        columns = st.columns([3, 2, 2, 2, 2, 2])
        estimator = columns[0].selectbox(
            "Estimator",
            ESTIMATORS,
            list(ESTIMATORS).index(estimator),
            format_func=lambda name: ESTIMATORS[name].capitalize(),
        )
        sex = columns[1].selectbox("Sex", SEXES, SEXES.index(sex or EITHER))
        titles = ("From age (years)", "To age (years)", "Lower limit (nm)", "Upper limit (nm)")
        first, last, low, high = (
            column.text_input(title, "" if number is None else f"{number:g}")
            for column, title, number in zip(columns[2:], titles, numbers, strict=True)
        )
        source = st.text_input("Source", source, placeholder="A paper, or your laboratory's own series")
        if sites:
            site = st.selectbox(
                "Site",
                [None, *sites],
                [None, *sites].index(site),
                format_func=lambda name: name or "Every site",
                help="For its own patients, a site's range takes the place of one for every site.",
                width=280,
            )
        buttons = st.container(horizontal=True)
        save = buttons.form_submit_button("Save", type="primary")
        remove = old is not None and buttons.form_submit_button("Remove this range")
        overwrite = edit.has_conflict and buttons.form_submit_button(OVERWRITE)
        if edit.has_conflict and buttons.form_submit_button("Discard mine"):
            finish_edit("Your change is discarded.")
    with catch_and_show_errors():
        try:
            if save or overwrite:
                sex = None if sex == EITHER else sex
                new = parse_range(
                    estimator, sex, ages=(first, last), limits=(low, high), source=source, site=site
                )
                change_range(study, old=edit.successor if overwrite else old, new=new)
                finish_edit("The range is saved.")
            if remove:
                change_range(study, old=old)
                finish_edit("The range is removed.")
        except ConflictError:
            edit.has_conflict, edit.successor = True, old and find_successor(get_reference_ranges(study), old)
            st.rerun()
    if edit.has_conflict:
        st.error(
            "Your change was not saved, because somebody else changed or removed this range while you were "
            "editing it. The table shows the ranges as they are now, and the form keeps your values."
        )


study = get_current_study()
save_count = st.session_state.get("ranges_saved", 0)
st.title("Reference ranges")
st.caption(
    "What counts as normal depends on the estimator, the age, the sex and the laboratory, so set your own. "
    "A value is only ever compared with a range of its own estimator. A change applies at once to every "
    "verdict, but not to frozen analyses."
)
ranges = get_reference_ranges(study)
if ranges:
    rows = [
        {
            "Estimator": ESTIMATORS[each.estimator].capitalize(),
            "For": each.population,
            "Normal": each.limits,
            "Source": each.source,
        }
        for each in ranges
    ]
    st.dataframe(rows, hide_index=True)
else:
    st.info("There is no range, so no biopsy gets a verdict. Add one, or go back to the published ones.")
show_page_link("derived_ranges", "Derive a range from your normal biopsies")

ranges_by_label = {format_choice(each): each for each in ranges}
edit = st.session_state.get("range_edit")
if edit and edit.opened:  # stays selectable even if somebody else removes it
    ranges_by_label.setdefault(format_choice(edit.opened), edit.opened)
choice = st.selectbox("Add or change", [NEW, *ranges_by_label], key=f"range_chosen_{save_count}", width=480)
if edit is None or edit.key != f"{choice} {save_count}":
    edit = st.session_state["range_edit"] = Edit(f"{choice} {save_count}", ranges_by_label.get(choice))
show_form(edit)
if set(ranges) != set(PUBLISHED):
    with st.popover("Go back to the published ranges"):
        st.markdown("This replaces every range above with those of Haas 2006. The audit trail keeps yours.")
        restore = st.button("Replace them")
    if restore:
        with catch_and_show_errors():
            restore_published_ranges(study, expected=st.session_state["ranges_displayed"])
            finish_edit("The published ranges are back.")
st.session_state["ranges_displayed"] = ranges

st.subheader("Borderline and provisional")
st.markdown(
    """
- A biopsy is **borderline** when its 95% interval crosses a limit. With too few glomeruli for an interval, it
  is borderline when they lie on both sides of a limit.
- A class is **provisional** until a pathologist has drawn or accepted every mask that it rests on.
"""
)

st.subheader("When no verdict is given")
st.markdown(
    f"""
One rule holds for the range, the SVM's class of a new patient and the PDF. Each says why instead.

- No “thin” or “normal” on tissue recovered from paraffin, or of unknown preparation: paraffin reads too thin.
- No verdict outside the ages of a range, or with no age.
- None from the corrected harmonic mean once over {rule.MAX_DROPPED_FRACTION:.0%} of the length was dropped.
- None from the direct mean on under {rule.MIN_DIRECT_LENGTH_NM / 1000:g} µm of perpendicular section.
"""
)
