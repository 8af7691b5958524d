"""The question on an image's card when its scale is missing, in doubt or contradicted by its bar."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from gbmcore.imaging import PixelSize
from gbmcore.study.cases import scales
from gbmcore.study.cases.case import Case
from gbmcore.study.cases.images import CaseImage, ImageStatus
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.views.case.widgets import bind_action, navigate

SCALE_TASK = "scale"


def show_bar_strip(study: Study, case: Case) -> None:
    """Show the bars that would give several images their only scale side by side, to confirm at once."""
    images = [
        image
        for image in case.select_images(ImageStatus.NO_SCALE)
        if image.bar_pixel_size and not (image.bar_pixel_size.doubt or image.row["stated_nm_per_px"])
    ]
    if len(images) < 2:
        return
    with st.container(horizontal=True, vertical_alignment="center", key="case_bar_strip"):
        for image in images:
            assert image.bar is not None
            with st.container(horizontal=True, vertical_alignment="center", width=300, gap="xsmall"):
                with st.container(width=180):
                    _show_bar(study, image)
                st.markdown(
                    f"{image.label}  \nreads **{escape_markdown(image.bar['bar_label'])}**", width=100
                )
        st.button(
            f"Confirm these {len(images)} scale bars",
            type="primary",
            on_click=bind_action(scales.accept_bar_scales, study, images),
            key="case_accept_bars",
        )


def show_scale_question(study: Study, image: CaseImage) -> None:
    if image.status not in (ImageStatus.NO_SCALE, ImageStatus.SCALE_CONFLICT):
        return
    from_bar, stated_nm_per_px = image.bar_pixel_size, image.row["stated_nm_per_px"]
    stated = PixelSize(stated_nm_per_px) if stated_nm_per_px else None

    def show_button(
        label: str, action: Callable[..., None], argument: object, *, is_primary: bool = False
    ) -> None:
        st.button(
            label,
            type="primary" if is_primary else "secondary",
            on_click=bind_action(action, study, argument),
            key=f"case_{action.__name__}_{image.image_id}",
        )

    with st.container(key=f"case_scale_{image.image_id}", gap="xsmall"):
        _show_bar(study, image)
        st.markdown(_describe_question(image, stated))
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            if from_bar and image.pixel_size:
                show_button("Use the bar", scales.accept_bar_scales, [image])
                show_button(f"Keep {image.pixel_size.nm_per_px:.4g}", scales.keep_scale, image)
            elif from_bar and not from_bar.doubt:
                show_button("Confirm the bar", scales.accept_bar_scales, [image], is_primary=True)
            elif stated:
                show_button("Use the file's", scales.accept_stated_scale, image)
            st.button(
                "Set by hand" if from_bar else "Set the scale",
                type="tertiary" if from_bar else "secondary",
                on_click=partial(
                    navigate, biopsy=image.row["biopsy_id"], image=image.image_id, task=SCALE_TASK
                ),
                key=f"case_set_scale_{image.image_id}",
            )


def _show_bar(study: Study, image: CaseImage) -> None:
    with catch_and_show_errors():
        if (crop := scales.load_bar_crop(study, image)) is not None:
            st.image(crop, width="stretch", output_format="PNG", alt=f"Scale bar of {image.label}")


def _describe_question(image: CaseImage, stated: PixelSize | None) -> str:
    from_bar, in_use = image.bar_pixel_size, image.pixel_size
    if image.is_bar_pending:
        return "Looking for a scale bar…"
    if image.bar and from_bar:
        reading = (
            f"The bar reads **{escape_markdown(image.bar['bar_label'])}**: {from_bar.nm_per_px:.4g} nm/px"
        )
        if other := in_use or stated:
            source = "the file states" if other == stated else "the scale was set to"
            conjunction = "and" if other.is_close_to(from_bar) else "but"
            return f"{reading}, {conjunction} {source} {other.nm_per_px:.4g}."
        return f"{reading}. {escape_markdown(from_bar.doubt or '')}"
    has_bar = image.bar and image.bar["crop_box"]
    finding = "The bar's label is unclear." if has_bar else "No scale bar was found."
    return f"{escape_markdown(image.row['scale_doubt'] or 'The file states no scale.')} {finding}"
