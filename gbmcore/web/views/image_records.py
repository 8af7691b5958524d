"""Image records on the coordinator's pages: the one in the URL, and the one last displayed."""

import re

import streamlit as st

from gbmcore.errors import InvalidInputError
from gbmcore.store.micrographs import ImageRecord
from gbmcore.study.cohort.images import get_image_record
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown


def find_linked_image(study: Study) -> ImageRecord | None:
    """Return the record of the `image` query parameter, and show a message if it is unknown or withdrawn."""
    image_id = st.query_params["image"]
    with catch_and_show_errors():
        if not re.fullmatch(r"[0-9]{1,9}", image_id):
            raise InvalidInputError(f"There is no image “{image_id}” in this study.", code="unknown_image")
        image = get_image_record(study, int(image_id))
        if image["withdrawn"]:
            st.warning(
                escape_markdown(f"{image['label']} belongs to {image['patient_id']}, who has been withdrawn.")
            )
        return image
    return None


def swap_displayed_record(key: str, image: ImageRecord) -> list[ImageRecord]:
    """Store `image` under `key`, and return the previous run's record, which the user acted on."""
    previous = st.session_state.get(key)
    st.session_state[key] = image
    return [previous] if previous else []
