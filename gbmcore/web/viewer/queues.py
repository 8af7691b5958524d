"""A reader's queue in the format of the viewer's image picker."""

from typing import Any

import pandas as pd
import streamlit as st
from pydantic import BaseModel

from gbmcore.study.handle import Study
from gbmcore.study.review.queues import claim_review
from gbmcore.web.viewer.tasks import Count


class ClaimRequest(BaseModel):
    image_ids: list[Count]


def claim_first_available(study: Study, request: ClaimRequest) -> dict[str, int | None]:
    return {"image_id": claim_review(study, request.image_ids)}


def get_requested_image_id(queue: pd.DataFrame) -> int:
    """Return the image that the URL names, or else the first. Stop the page if it is not in `queue`."""
    if "image" not in st.query_params:
        return int(queue.image_id.iloc[0])
    matches = queue.image_id[queue.image_id.astype(str) == st.query_params["image"]]
    if matches.empty:
        st.warning(
            "The image that this link names is not in your list. It may have been withdrawn, "
            "given to a colleague or finished, or the link may be mistyped."
        )
        st.button("Open the first image in my list", on_click=_clear_linked_image)
        st.stop()
    return int(matches.iloc[0])


def _clear_linked_image() -> None:
    st.query_params.pop("image", None)


def build_picker_data(queue: pd.DataFrame) -> dict[str, Any]:
    return {
        "queue": queue.fillna({"note": ""}).to_dict("records"),
        "image_id": get_requested_image_id(queue),
        "is_linked": "image" in st.query_params,
    }
