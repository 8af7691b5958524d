"""The selector of a page's views. The URL stores the selection, so that links and reloads restore it."""

from collections.abc import Callable, Mapping

import streamlit as st

_SELECTOR_KEY = "view_selector"


def open_view(view: str, **query: object) -> None:
    """Replace the URL's query with `view` and `query`."""
    st.query_params.from_dict({"view": view} | {name: str(value) for name, value in query.items()})


def select_view(
    titles: Mapping[str, str], *, default: str | None = None, on_change: Callable[[], None] | None = None
) -> str:
    """Show the selector, and return the key of `titles` that the URL names, else `default` or the first.

    The widget does not use `bind="query-params"`: when a page is left, Streamlit removes the parameters
    that its widgets bind, even from the link that is being followed.
    """

    def open_selected_view() -> None:
        open_view(st.session_state[_SELECTOR_KEY])
        if on_change:
            on_change()

    requested = st.query_params.get("view", "")
    view = requested if requested in titles else default or next(iter(titles))
    st.session_state[_SELECTOR_KEY] = view
    st.segmented_control(
        "Part of the page",
        titles,
        format_func=titles.__getitem__,
        required=True,
        key=_SELECTOR_KEY,
        on_change=open_selected_view,
        label_visibility="collapsed",
    )
    return view
