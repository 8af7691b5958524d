"""The Draw page's version controls: status, history, approval, conflicts, import and export."""

import secrets
from collections.abc import Callable

import numpy as np
import streamlit as st

from gbmcore.imaging import (
    MASK_SUFFIXES,
    AmbiguousMaskClassError,
    encode_segmentation_geojson,
    encode_segmentation_png,
    read_segmentation,
    validate_mask,
)
from gbmcore.imaging.discovery import VECTOR_SUFFIXES
from gbmcore.limits import MAX_MASK_PAYLOAD_MB, MAX_TEXT_CHARACTERS
from gbmcore.study.annotation import drafts, masks
from gbmcore.study.annotation.masks import Drawing, MaskVersion
from gbmcore.study.handle import Study
from gbmcore.web.canvas.component import defer_errors, save_strokes
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast
from gbmcore.web.viewer import show_viewer

SIDE_WIDTH_PX = 270
ORIGIN_LABELS = {"drawn": "Drawn", "imported": "Imported", "corrected": "Corrected from a prediction"}
# A prompt can appear between two strokes, so it overlays the page and does not shift the image.
_FLOATING_PROMPT_STYLE = """<style>
div:has(> .st-key-draw_conflict, > .st-key-draw_empty_mask) {
  position: fixed; bottom: 1rem; z-index: 1000; width: clamp(32rem, 100vw - 41rem, 54rem); padding: .5rem;
  border-radius: .5rem; background: white; box-shadow: 0 2px 12px #0006;
}
</style>"""
EMPTY_MASK_WARNING = "This mask is empty. Once it is saved, the model learns that this image has no membrane."
_EMPTY_MASK_IMAGE_ID_KEY = "draw_empty_mask_image_id"


class ConfirmationRequiredError(Exception):
    """Raised by an action's use case that changed nothing, because the page must ask a question first."""


def get_drawing_revision() -> str:
    """Return a token that changes whenever the page replaces the draft.

    It is stored in the URL, so that it survives a server restart.
    """
    return st.query_params.get("edition", "")


def show_action_button(
    label: str, success_message: str, use_case: Callable[[], object], **options: object
) -> None:
    """Show a button whose `use_case` replaces the draft, after the canvas's strokes have been saved."""

    def handle_click() -> None:
        save_strokes()
        with defer_errors():
            try:
                use_case()
            except ConfirmationRequiredError:
                return
            st.query_params["edition"] = secrets.token_hex(3)
            queue_toast(success_message)

    st.button(label, on_click=handle_click, **options)  # type: ignore[arg-type]


def save_nonempty_version(study: Study, image_id: int) -> None:
    """Save the draft as a version. If it is empty, have `show_empty_mask_question` ask first."""
    drawing = masks.open_drawing(study, image_id)
    if drawing.is_draft and not drawing.mask.any():
        st.session_state[_EMPTY_MASK_IMAGE_ID_KEY] = image_id
        raise ConfirmationRequiredError
    drafts.save_version(study, image_id)


def show_empty_mask_question(study: Study, drawing: Drawing) -> None:
    image_id = drawing.image.image_id
    if (
        st.session_state.get(_EMPTY_MASK_IMAGE_ID_KEY) != image_id
        or not drawing.is_draft
        or drawing.mask.any()
    ):
        st.session_state.pop(_EMPTY_MASK_IMAGE_ID_KEY, None)
        return
    st.html(_FLOATING_PROMPT_STYLE)
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", key="draw_empty_mask"):
        st.warning(EMPTY_MASK_WARNING)
        show_action_button(
            "Save it: there is no membrane",
            "Saved as an empty mask.",
            lambda: drafts.save_version(study, image_id),
        )
        st.button("Keep drawing", on_click=st.session_state.pop, args=(_EMPTY_MASK_IMAGE_ID_KEY, None))


def show_status(study: Study, drawing: Drawing) -> None:
    """Show the mask's status. Its height is constant while the reader draws, so the image does not shift."""
    history = masks.list_versions(study, drawing.image.image_id)
    sent_back = [
        version
        for version in history
        if version.mask_id == drawing.base_id and version.approval == "sent back"
    ]
    if drawing.is_draft:
        origin = " from a prediction" if drawing.from_prediction else ""
        line = f"**Your draft{origin} is kept as you draw.** It counts once you save it as a version."
    elif drawing.model_mask_id:
        line = "This is the model's mask. Your changes count once you save them."
    elif drawing.head is None:
        line = "Nothing is drawn yet. Outline every membrane: the model learns the rest as background."
    else:
        line = (
            "This version was sent back. The last approved one, if any, counts until it is corrected."
            if sent_back
            else _format_version_summary(drawing.head)
        )
    if drawing.drafting:
        line = f":orange[Also being drawn by {escape_markdown(', '.join(drawing.drafting))}.] {line}"
    st.caption(line, wrap=False)
    for version in sent_back:
        st.caption(_format_version_summary(version))


def show_conflict(study: Study, drawing: Drawing) -> None:
    """If a version was saved after the draft began, offer to merge with it or to supersede it."""
    head, image_id = drawing.head, drawing.image.image_id
    if not drawing.is_draft or head is None or head.mask_id == drawing.base_id:
        return
    st.html(_FLOATING_PROMPT_STYLE)
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", key="draw_conflict"):
        st.warning(
            f"{escape_markdown(head.author)} saved this mask while you were drawing. See it under Versions."
        )
        show_action_button(
            "Add my changes to theirs",
            "Your draft now holds both. Look it over, then save it.",
            lambda: drafts.rebase_draft(study, image_id, head.mask_id, merge=True),
        )
        show_action_button(
            "Keep only mine",
            "Your draft can now be saved. Their version stays in the history.",
            lambda: drafts.rebase_draft(study, image_id, head.mask_id, merge=False),
        )


def show_discard_button(study: Study, image_id: int) -> None:
    st.caption("This drops every change since the last version, and cannot be undone.")
    show_action_button("Discard my draft", "Draft discarded.", lambda: masks.discard_draft(study, image_id))


def show_start_options(study: Study, drawing: Drawing) -> None:
    image = drawing.image
    if drawing.is_draft:
        show_discard_button(study, image.image_id)
        st.caption("To import a mask or start from the prediction, save or discard your draft first.")
        return
    if drawing.head is None:
        show_action_button(
            "This image shows no membrane",
            "Saved as an empty mask.",
            lambda: masks.save_mask(study, image.image_id, np.zeros(image.shape, bool), base_id=None),
        )
    if not image.held_out:
        show_action_button(
            "Start from the prediction",
            "The prediction is now your draft.",
            lambda: drafts.start_from_prediction(study, image.image_id),
        )
        st.caption("The mask records this. It can train the model, but never serve as a test of it.")
    _show_import(study, drawing)


def _show_import(study: Study, drawing: Drawing) -> None:
    image = drawing.image
    upload = st.file_uploader(
        "A mask drawn elsewhere: PNG, QuPath GeoJSON or ImageJ ROIs",
        type=sorted(MASK_SUFFIXES),
        max_upload_size=MAX_MASK_PAYLOAD_MB,
        key=f"draw_upload/{image.image_id}/{get_drawing_revision()}",
    )
    if upload is None:
        return
    with catch_and_show_errors():
        try:
            segmentation = read_segmentation(upload.getvalue(), image.shape)
        except AmbiguousMaskClassError as error:
            mask_class = st.selectbox(
                "This file has several classes. Which is the membrane?",
                error.classes,
                index=None,
                key=f"draw_mask_class/{upload.file_id}",
            )
            if mask_class is None:
                return
            segmentation = read_segmentation(upload.getvalue(), image.shape, mask_class=mask_class)
        validate_mask(segmentation.mask, image.compute_valid_area())
        if upload.name.lower().endswith(VECTOR_SUFFIXES):
            st.caption(
                "This imports the membrane and the regions of class Ignore. A coordinator can import caliper "
                "lines on the page Annotations."
            )
        is_empty = not segmentation.mask.any()
        if is_empty:
            st.warning(EMPTY_MASK_WARNING)
        show_action_button(
            "Import it: there is no membrane" if is_empty else "Import it as a new version",
            "Mask imported.",
            lambda: drafts.import_mask(study, image.image_id, segmentation, base_id=drawing.base_id),
            type="secondary" if is_empty else "primary",
        )


def show_versions(study: Study, drawing: Drawing) -> None:
    image = drawing.image
    history = masks.list_versions(study, image.image_id)
    if not history:
        st.info("This image has no version yet. Outline its membrane, then press Save as a version.")
        return
    with st.container(horizontal=True, wrap=False):
        viewer_area = st.container()
        sidebar = st.container(width=SIDE_WIDTH_PX)
    names = [f"{len(history) - i}: {version.author}" for i, version in enumerate(history)]
    name = sidebar.selectbox("Version", names)
    version = history[names.index(name)]
    segmentation = masks.load_mask(study, version.mask_id)
    with viewer_area:
        show_viewer(
            image.image_id,
            key="draw_version",
            mask=segmentation.mask,
            regions=segmentation.regions,
            exclusions=segmentation.raster_exclusions,
            pixel_size=image.pixel_size,
            height=None,
        )
    with sidebar:
        independence_note = (
            "Made without sight of a prediction." if version.independent else "Not for use as test truth."
        )
        st.markdown(f"{_format_version_summary(version)} {independence_note}")
        if version != history[0]:
            show_action_button(
                "Go back to this version",
                "This version is now your draft.",
                lambda: drafts.start_from_version(study, image.image_id, version.mask_id),
            )
        elif version.author != study.user.name:
            _show_approval_form(study, version)
        stem = f"{image.label} version {name.partition(':')[0]}".lower().replace(" ", "-")
        _show_download_button(
            study, drawing, version, "PNG", f"{stem}.mask.png", lambda: encode_segmentation_png(segmentation)
        )
        _show_download_button(
            study,
            drawing,
            version,
            "QuPath GeoJSON",
            f"{stem}.geojson",
            lambda: encode_segmentation_geojson(segmentation),
        )


def _show_download_button(
    study: Study,
    drawing: Drawing,
    version: MaskVersion,
    format_name: str,
    name: str,
    encode_mask: Callable[[], bytes | str],
) -> None:
    def export_mask() -> bytes | str:
        drafts.record_mask_export(study, drawing.image.image_id, version.mask_id, format_name)
        return encode_mask()

    st.download_button(
        f"Download as {format_name}", export_mask, name, on_click="ignore", icon=":material/download:"
    )


def _show_approval_form(study: Study, version: MaskVersion) -> None:
    key = f"draw_note/{version.mask_id}"
    st.text_area("What should change?", key=key, max_chars=MAX_TEXT_CHARACTERS, height=80)

    def record_approval(approved: bool) -> None:
        masks.check_mask(study, version.mask_id, approved=approved, note=st.session_state[key])

    with st.container(horizontal=True):
        show_action_button("Approve", "Approved.", lambda: record_approval(True), type="primary")
        show_action_button("Send back", "Sent back.", lambda: record_approval(False))


def _format_version_summary(version: MaskVersion) -> str:
    author = escape_markdown(version.author)
    creation_text = f"{ORIGIN_LABELS[version.origin]} by {author}, {version.created_at:%d %b %Y %H:%M} UTC."
    if version.approval == "unchecked":
        return f"{creation_text} It counts now; no second reader has checked it."
    note = f": {escape_markdown(' '.join(version.note.split()))}" if version.note else "."
    return (
        f"{creation_text} **{version.approval.capitalize()} by {escape_markdown(version.checked_by)}**{note}"
    )
