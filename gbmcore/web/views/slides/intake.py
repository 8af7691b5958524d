"""The forms that add slides, import outlines and correct a slide's record."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from gbmcore.errors import GbmError
from gbmcore.imaging.slide import SLIDE_SUFFIXES
from gbmcore.limits import MAX_MASK_PAYLOAD_MB
from gbmcore.store.slides import SlideRow, format_slide_label
from gbmcore.structures.glomeruli.labels import LabelKind
from gbmcore.study.handle import Study
from gbmcore.study.slides import exchange, intake
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast
from gbmcore.web.views.scale_bar import show_scale_input

KIND_NAMES: dict[LabelKind | None, str] = {
    None: "Do not import",
    LabelKind.GLOMERULUS: "Open glomerulus",
    LabelKind.SCLEROTIC: "Sclerotic glomerulus",
    LabelKind.IFTA: "IFTA",
    LabelKind.CORTEX: "Cortex",
    LabelKind.GLOMERULI_REGION: "Region in which every glomerulus is outlined",
    LabelKind.IFTA_REGION: "Region in which all IFTA is outlined",
}
MAX_LISTED_CLASSES = 30
_BATCH_KEY = "slide_upload_batch"


def show_slide_uploader(study: Study, patient_id: str, biopsy: str) -> None:
    """Add slides by upload or, for a coordinator of the whole study, by path."""
    batch = st.session_state.get(_BATCH_KEY, 0)
    uploads = st.file_uploader(
        "Slides (SVS, NDPI, TIFF, PNG or JPEG)",
        sorted(SLIDE_SUFFIXES),
        accept_multiple_files=True,
        key=f"slide_files {batch}",
    )
    sources: list[tuple[str, Callable[..., int]]] = [
        (each.name, partial(intake.upload_slide, study, each.name, each)) for each in uploads
    ]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if study.user.can_call(intake.add_slide):
            path = st.text_input(
                "Or, for a large file, its path on the study's computer", key=f"slide_path {batch}"
            )
            if path := path.strip().strip("\"'"):  # Windows quotes a copied path
                sources.append((path, partial(intake.add_slide, study, path)))
        scale = None
        with st.container(width=300), catch_and_show_errors():
            scale = show_scale_input("nm per pixel, if the file states none", key=f"slide_scale {batch}")
        is_clicked = st.button("Add the slides", type="primary", key=f"slide_add {batch}")
    if is_clicked and not sources:
        st.warning("Choose a file first.")
    elif is_clicked:
        progress, failure_count = st.progress(0.0), 0
        for index, (name, add_source) in enumerate(sources):
            progress.progress(index / len(sources), f"Checking and copying {escape_markdown(name)}…")
            try:
                slide_id = add_source(patient_id, biopsy=biopsy, nm_per_px=scale.nm_per_px if scale else None)
                queue_toast(f"{format_slide_label(slide_id)} is added.")
            except GbmError as error:
                failure_count += 1
                st.error(escape_markdown(f"{name}: {error}"))
        progress.empty()
        if not failure_count:
            st.session_state[_BATCH_KEY] = batch + 1
            st.rerun()


def show_slide_actions(study: Study, row: SlideRow) -> None:
    """Show the controls that import and export the slide's outlines, correct its scale and exclude it."""
    slide_id = row["slide_id"]
    with st.container(horizontal=True):
        with st.popover("Import outlines"), st.container(width=480), catch_and_show_errors():
            _show_import_form(study, slide_id)
        st.download_button(
            "Export outlines",
            partial(exchange.export_outlines, study, slide_id),
            f"slide-{slide_id}.geojson",
            "application/geo+json",
            on_click="ignore",
            key=f"slide_export {slide_id}",
        )
        with st.popover("Correct the scale"), catch_and_show_errors():
            scale = show_scale_input(
                f"nm per pixel (now {row['nm_per_px']:g})", key=f"slide_new_scale {slide_id}"
            )
            if st.button("Save the scale", key=f"slide_save_scale {slide_id}") and scale:
                intake.set_slide_scale(study, slide_id, scale.nm_per_px)
                st.rerun()
        if row["fault"] and st.button("Analyse it again", key=f"slide_retry {slide_id}"):
            intake.retry_slide(study, slide_id)
            st.rerun()
        if row["excluded_reason"]:
            if st.button("Include it again", key=f"slide_include {slide_id}"):
                intake.exclude_slide(study, slide_id, None)
                st.rerun()
        else:
            with st.popover("Exclude"), catch_and_show_errors():
                reason = st.text_input("Reason", key=f"slide_reason {slide_id}")
                if st.button("Exclude the slide", key=f"slide_exclude {slide_id}"):
                    intake.exclude_slide(study, slide_id, reason)
                    st.rerun()


def _show_import_form(study: Study, slide_id: int) -> None:
    upload = st.file_uploader(
        "QuPath GeoJSON or Aperio XML",
        ["geojson", "json", "xml"],
        max_upload_size=MAX_MASK_PAYLOAD_MB,
        key=f"slide_outlines {slide_id}",
    )
    if upload is None:
        return
    outlines, options = exchange.read_outline_file(upload.getvalue()), list(KIND_NAMES)
    class_counts = outlines.class_counts.most_common(MAX_LISTED_CLASSES)
    kinds = {
        name: st.selectbox(
            escape_markdown(f"{name} ({count:,})"),
            options,
            options.index(exchange.suggest_kind(name)),
            KIND_NAMES.__getitem__,
            key=f"slide_kind {upload.file_id} {name}",
        )
        for name, count in class_counts
    }
    if omitted_count := outlines.other_count + len(outlines.areas) - sum(count for _, count in class_counts):
        st.caption(f"{omitted_count:,} more shapes, such as lines and points, are not imported.")
    complete_kinds = [
        kind
        for kind, text in (
            (LabelKind.GLOMERULI_REGION, "every glomerulus"),
            (LabelKind.IFTA_REGION, "all the IFTA"),
        )
        if st.checkbox(f"The file outlines {text} of the whole slide", key=f"slide_{kind} {upload.file_id}")
    ]
    is_independent = st.checkbox(
        "They were drawn without sight of a model's outlines, so they may test one",
        key=f"slide_blind {upload.file_id}",
    )
    if st.button("Import", type="primary", key=f"slide_import {upload.file_id}"):
        count = exchange.import_outlines(
            study, slide_id, outlines, kinds, complete_kinds=complete_kinds, is_independent=is_independent
        )
        queue_toast(f"Outlines imported: {count:,}.")
        st.rerun()
