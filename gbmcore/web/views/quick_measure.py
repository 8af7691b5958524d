"""Quick measure's inputs: scale bars to confirm, the patient's details, and adding the files to the study."""

from collections.abc import Mapping

import numpy as np
import streamlit as st

from gbmcore.batch.uploads import UploadBatch
from gbmcore.biopsy.inputs import Subject
from gbmcore.imaging import PixelSize
from gbmcore.imaging.bar_reading import BarReading
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.views.case.intake import show_start_case
from gbmcore.web.views.scale_bar import show_close_up


def confirm_bars(bars: Mapping[str, tuple[BarReading, np.ndarray]]) -> dict[str, PixelSize]:
    """Show each file's bar beside its reading, and return the scales once the user confirms them."""
    scales = {name: reading.pixel_size for name, (reading, _) in bars.items() if reading.pixel_size}
    if not scales:
        return {}
    with st.container(border=True):
        st.markdown("These files state no scale. Check that each scale bar has been read correctly.")
        with st.container(horizontal=True):
            for name, (reading, close_up) in bars.items():
                with st.container(width="content"):
                    show_close_up(close_up)
                    st.caption(
                        f"{escape_markdown(name)}: **{reading.label}**, {scales[name].nm_per_px:.4g} nm/px"
                    )
        is_confirmed = st.button("Confirm the scale bar" + "s" * (len(scales) > 1), type="primary")
    return scales if is_confirmed else {}


def prompt_for_subject() -> Subject:
    """Ask for what selects the reference range. A field that is empty or invalid is unknown."""
    heading, sex_column, age_column, preparation_column = st.columns(
        [3, 2, 2, 2], vertical_alignment="bottom"
    )
    heading.subheader("Pooled as one biopsy", anchor=False)
    sex = sex_column.selectbox("Sex", parsers.SEXES, None, placeholder="Unknown", key="quick.sex")
    age_text = age_column.text_input("Age at biopsy (years)", placeholder="Unknown", key="quick.age")
    preparation = preparation_column.selectbox(
        "Preparation", parsers.PREPARATIONS, None, placeholder="Unknown", key="quick.preparation"
    )
    age_years = None
    with catch_and_show_errors():
        age_years = parsers.parse_age_years(age_text)
    return Subject(age_years, sex, preparation)


def show_add_to_study(study: Study, batch: UploadBatch, subject: Subject) -> None:
    with st.popover("Add to the study", icon=":material/add:"):
        st.markdown("The files become a case, where you can check them and sign the report.")
        patient_id = st.text_input(
            "Patient's study id", placeholder="A pseudonym, such as P-017", key="quick.patient_id", live=True
        ).strip()
        if patient_id:
            with catch_and_show_errors():
                show_start_case(
                    study,
                    batch.uploads,
                    patient_id,
                    pixel_size=batch.default_scale,
                    scales=batch.scales,
                    subject=subject,
                )
