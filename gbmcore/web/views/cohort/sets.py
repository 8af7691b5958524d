"""The forms that select the held-out set and the core set."""

from collections.abc import Callable, Sized

import pandas as pd
import streamlit as st

from gbmcore.study.cohort import sets
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, queue_toast
from gbmcore.web.views.cohort.forms import get_form_state, reset_form_state
from gbmcore.web.views.view_selector import open_view

_HELD_OUT_FORM = "held out by hand"


def show_sets(study: Study) -> None:
    table = sets.list_memberships(study)
    if not table.images.sum():
        st.info(
            "Add micrographs first. Then hold some patients out for testing, and choose the images to draw."
        )
        st.button("Add the first micrographs", on_click=open_view, args=["upload"])
        return
    core_count, held_out_count = sets.suggest_set_sizes(int(table.images.sum()))
    left, right = st.columns(2, border=True)
    with left:
        _show_held_out_set(study, table, held_out_count)
    with right:
        _show_core_set(study, table, core_count)


def _show_sampling_form(
    study: Study, select_sample: Callable[..., Sized], default_count: int, *, item_name: str, count_label: str
) -> None:
    with st.form(f"{item_name} by seed", border=False), catch_and_show_errors():
        with st.container(horizontal=True, vertical_alignment="bottom"):
            count = st.number_input(count_label, min_value=0, value=default_count)
            seed = st.number_input(
                "Draw number",
                min_value=0,
                value=1,
                key=f"{item_name} seed",
                help="The same random seed gives the same selection.",
            )
            is_submitted = st.form_submit_button(f"Pick {item_name} at random")
        if is_submitted:
            queue_toast(f"{item_name.capitalize()} picked: {len(select_sample(study, count, seed=seed))}.")
            reset_form_state(_HELD_OUT_FORM)
            st.rerun()


def _show_held_out_set(study: Study, table: pd.DataFrame, default_count: int) -> None:
    held_out_patients = table[table.held_out]
    st.subheader("1. Held-out set", anchor=False)
    st.caption(
        "No model is trained on these patients, so their scores are independent. Once a training has begun, "
        "its patients cannot join this set, and those in it cannot leave."
    )
    st.write(
        f"Patients: **{len(held_out_patients):,}**. "
        f"Images: **{held_out_patients.images.sum():,}** of {table.images.sum():,}."
    )
    _show_sampling_form(
        study, sets.choose_held_out, default_count, item_name="patients", count_label="Images to hold out"
    )
    _show_held_out_form(study, table)


def _show_held_out_form(study: Study, table: pd.DataFrame) -> None:
    held_out_sites = sets.list_held_out_sites(study)
    eligible = table[~table.trained | table.by_hand]
    stored = {
        "by_patient": dict(zip(eligible.patient_id, eligible.by_hand, strict=True)),
        "by_site": {site: site in held_out_sites for site in sorted({*table.site.dropna(), *held_out_sites})},
    }
    labels = {"by_patient": "Held-out patients", "by_site": "Sites held out entirely, as an external test"}
    form = get_form_state(_HELD_OUT_FORM, stored)
    with st.form(form.key, border=False), catch_and_show_errors():
        changes = {}
        for name, flags in form.baseline.items():
            default = [option for option in flags if flags[option]]
            selected = st.multiselect(labels[name], list(flags), default, key=form.get_widget_key(name))
            changes[name] = {option: option in selected for option in sorted({*selected} ^ {*default})}
        if st.form_submit_button("Save held-out set"):
            sets.update_held_out(study, **changes)
            queue_toast("Saved.")
            reset_form_state(_HELD_OUT_FORM)
            st.rerun()


def _show_core_set(study: Study, table: pd.DataFrame, default_count: int) -> None:
    core = table[table.core_images > 0]
    st.subheader("2. Core set", anchor=False)
    st.caption(
        "Pathologists draw these images, and the first model learns from them. A new random choice keeps "
        "those on which drawing has begun."
    )
    st.write(
        f"Patients: **{len(core):,}**. Images: **{core.core_images.sum():,}** of {table.images.sum():,}."
    )
    _show_sampling_form(
        study, sets.choose_core_set, default_count, item_name="images", count_label="Images to draw"
    )
    st.button("Choose by hand, from thumbnails", on_click=open_view, args=["images"])
