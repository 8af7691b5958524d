"""A case's thumbnails, each with its thickness, scale question, glomerulus and check."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from html import escape
from itertools import batched
from pathlib import PurePosixPath

import streamlit as st

from gbmcore.morphometry.overlay import COLORMAP, Color
from gbmcore.study.cases import checks, editing
from gbmcore.study.cases.case import Case
from gbmcore.study.cases.images import CaseImage, ImageStatus
from gbmcore.study.cases.overlays import THUMBNAIL_COLOR_RANGE_NM, render_thumbnail
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.views.case.intake import get_upload_batch, show_add_images
from gbmcore.web.views.case.scale_question import show_bar_strip, show_scale_question
from gbmcore.web.views.case.widgets import bind_action, bind_widget, navigate

COLUMN_COUNT = 3
EXCLUSION_REASONS = (
    "No capillary wall",
    "Sclerotic glomerulus",
    "Poor focus or artefact",
    "Same field twice",
)
_NEW_GLOMERULUS = "\n"  # no label contains a line break
_STATUS_LABELS = {
    ImageStatus.EXCLUDED: "Excluded",
    ImageStatus.NO_SCALE: "No scale",
    ImageStatus.SCALE_CONFLICT: "Scale conflict",
    ImageStatus.PENDING: "Measuring…",
}


def show_gallery_actions(study: Study, case: Case) -> None:
    st.space("stretch")
    with st.popover(
        "Add images", icon=":material/add:", type="tertiary", key=f"case_add {get_upload_batch()}"
    ):
        show_add_images(study, case)
    if study.user.has(Role.PATHOLOGIST):
        mask_ids = {
            image.image_id: image.row["mask_id"] for image in case.select_images(ImageStatus.UNCHECKED)
        }
        st.button(
            "Mark all as checked",
            icon=":material/done_all:",
            type="primary",
            disabled=not mask_ids or bool(case.select_images(ImageStatus.PENDING)),
            on_click=bind_action(checks.check_images, study, case.biopsy_id, mask_ids),
            key="case_check_all",
        )


def show_gallery(study: Study, case: Case, errors: Mapping[int, str]) -> None:
    """Show a card for each image. `errors` holds, by image id, why one could not be processed."""
    with st.container(key="case_notices_bars"):
        show_bar_strip(study, case)
    legend: dict[str, Color] = {}
    labels = sorted(
        {label for image in case.images if (label := image.row["glomerulus"])},
        key=lambda label: (len(label), label),
    )
    for row in batched(case.images, COLUMN_COUNT, strict=False):
        for column, image in zip(st.columns(COLUMN_COUNT), row, strict=False):
            with column.container(key=f"case_card_{image.image_id}", gap=None):
                legend |= _show_thumbnail(study, case, image)
                with st.container(key=f"case_controls_{image.image_id}", gap="xsmall"):
                    if error := errors.get(image.image_id):
                        st.error(escape_markdown(error))
                    _show_controls(study, case, image, labels)
    if case.images:
        show_legend(legend.items())
        st.caption(
            "Click an image to enlarge or correct it. Under Glomerulus, **New** starts another glomerulus "
            "with that image and those after it, and a number moves one image."
        )


def show_image_badges(label: str, title: str, value: str, status: str) -> None:
    """Show `label`, with the tooltip `title`, and `value` over the thumbnail of the current container."""
    st.html(
        f'<div class="case-badges"><span title="{escape(title)}">{escape(label)}</span>'
        f'<b class="case-{status}">{escape(value)}</b></div>'
    )


def format_median(median_nm: float | None) -> str:
    return "No thickness" if median_nm is None else f"median {median_nm:.0f} nm"


def show_legend(entries: Iterable[tuple[str, Color]]) -> None:
    low_nm, high_nm = THUMBNAIL_COLOR_RANGE_NM
    gradient = ", ".join(f"rgb{tuple(color)}" for color in COLORMAP.tolist())
    marks = "".join(
        f'<span><i style="background: rgb{color}"></i>{escape(name)}</span>' for name, color in entries
    )
    st.html(
        f'<div class="case-legend"><span>{low_nm:.0f}<i style="width: 7rem; background: linear-gradient(to '
        f'right, {gradient})"></i>{high_nm:.0f} nm</span><span>dotted: not measured</span>{marks}</div>'
    )


def _show_thumbnail(study: Study, case: Case, image: CaseImage) -> Sequence[tuple[str, Color]]:
    """Show the overlay as a button that opens the image, and return the entries of its legend."""
    legend: Sequence[tuple[str, Color]] = ()
    with st.container(key=f"case_thumbnail_{image.image_id}", gap=None):
        with st.container(), catch_and_show_errors():
            # Rendering the images that still wait would delay the first overlay.
            if not (image.row["is_pending"] or (image.is_bar_pending and image.pixel_size is None)):
                thumbnail = render_thumbnail(study, case, image)
                st.image(
                    thumbnail.jpeg, width="stretch", output_format="JPEG", alt=f"Overlay of {image.label}"
                )
                legend = thumbnail.legend
        value = _STATUS_LABELS.get(image.status) or format_median(image.row["median_nm"])
        if image.status is ImageStatus.PENDING and not image.row["is_pending"]:
            value = "Reading the scale bar…"
        name = PurePosixPath(image.row["file_name"]).name
        show_image_badges(f"{image.label} · {name}", image.row["file_name"], value, image.status)
        st.button(
            f"Open {image.label}",
            disabled=not image.is_included,
            on_click=partial(navigate, biopsy=case.biopsy_id, image=image.image_id),
            key=f"case_open_image_{image.image_id}",
        )
    return legend


def _show_controls(study: Study, case: Case, image: CaseImage, glomerulus_labels: list[str]) -> None:
    image_id = image.image_id
    if not image.is_included:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(escape_markdown(image.row["excluded_reason"]))
            st.button(
                "Include again",
                type="tertiary",
                on_click=bind_action(editing.exclude_case_image, study, image_id, None),
                key=f"case_include_{image_id}",
            )
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.caption("Glomerulus", width="content")
        st.pills(
            f"Glomerulus of {image.label}",
            [*glomerulus_labels, _NEW_GLOMERULUS],
            format_func=lambda label: "New" if label == _NEW_GLOMERULUS else escape_markdown(label),
            label_visibility="collapsed",
            **bind_widget(
                f"case_glomerulus_{image_id}",
                image.row["glomerulus"],
                partial(_set_glomerulus, study, image_id),
                parameter="default",
            ),
        )
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        checked_by = image.row["checked_by"] if image.status is ImageStatus.CHECKED else None
        st.checkbox(
            f"Checked by {escape_markdown(checked_by)}" if checked_by else "Checked",
            disabled=not (image.has_result and study.user.has(Role.PATHOLOGIST)),
            **bind_widget(f"case_check_{image_id}", bool(checked_by), partial(_set_checked, study, image)),
        )
        show_exclude_button(study, image)
    show_scale_question(study, image)
    if image.has_result and image.row["median_nm"] is None:
        reason = image.row["reason"] or image.row["fault"] or ""
        st.caption(f"{escape_markdown(reason)} Open it to measure it by hand.")
    for reading in case.inputs.hand_readings:
        if reading["image_id"] == image_id:
            widths_nm = reading["widths_nm"]
            st.caption(
                f"By hand: {widths_nm[0]:.0f} to {widths_nm[-1]:.0f} nm "
                f"({escape_markdown(reading['reader'])}, n = {len(widths_nm)})"
            )


def show_exclude_button(study: Study, image: CaseImage) -> None:
    with st.popover("Exclude", type="tertiary", key=f"case_exclude_{image.image_id}"):
        st.selectbox(
            f"Why is {image.label} excluded? The report gives the reason.",
            EXCLUSION_REASONS,
            accept_new_options=True,
            placeholder="Choose or type a reason",
            **bind_widget(
                f"case_exclusion_{image.image_id}",
                None,
                partial(editing.exclude_case_image, study, image.image_id),
                parameter="index",
            ),
        )


def _set_glomerulus(study: Study, image_id: int, label: str | None) -> None:
    if label == _NEW_GLOMERULUS:
        editing.start_glomerulus(study, image_id)
    else:
        editing.assign_glomerulus(study, image_id, label or "")


def _set_checked(study: Study, image: CaseImage, is_checked: bool) -> None:
    if is_checked:
        checks.check_images(study, image.row["biopsy_id"], {image.image_id: image.row["mask_id"]})
    else:
        checks.uncheck_image(study, image.image_id)
