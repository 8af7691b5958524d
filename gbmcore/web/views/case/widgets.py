"""The case page's navigation, and its widgets that save each change at once."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import streamlit as st

from gbmcore.errors import GbmError
from gbmcore.study.cases.states import CaseState
from gbmcore.web.context import escape_markdown

STATE_STYLES = {  # the label and the badge's colour
    CaseState.NEEDS_SCALE: ("Scale to confirm", "orange"),
    CaseState.TO_CHECK: ("Images to check", "gray"),
    CaseState.READY: ("Ready to sign", "blue"),
    CaseState.SIGNED: ("Signed", "green"),
    CaseState.NEEDS_AMENDMENT: ("Needs an amendment", "red"),
    CaseState.AMENDING: ("Being amended", "violet"),
}
OPEN_CASE_KEY = "case_open_biopsy_id"  # the case whose opening has been audited
_STYLE = Path(__file__).with_name("case.css").read_text(encoding="utf-8")
_UNKNOWN = object()
_ERROR_KEY = "case_error"
_MAX_ID_DIGITS = 9  # within the database's 32-bit ids


def show_page_style() -> None:
    st.html(f"<style>{_STYLE}</style>")


def format_state_badge(state: CaseState) -> str:
    label, color = STATE_STYLES[state]
    return f":{color}-badge[{label}]"


def get_query_id(name: str) -> int | None:
    text = st.query_params.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_ID_DIGITS else None


def navigate(**query: object) -> None:
    """Replace the URL's query, which holds the case and its view, so that a reload restores them."""
    dismiss_error()
    if query.get("biopsy") != get_query_id("biopsy"):
        st.session_state.pop(OPEN_CASE_KEY, None)
    st.query_params.from_dict({name: str(value) for name, value in query.items()})


def run_action(action: Callable[..., object], /, *args: Any, **kwargs: Any) -> bool:
    """Call `action` from a widget's callback, and return whether it succeeded. `show_error` shows why not."""
    dismiss_error()
    try:
        action(*args, **kwargs)
    except GbmError as error:
        st.session_state[_ERROR_KEY] = str(error)
        return False
    return True


def bind_action(action: Callable[..., object], /, *args: Any) -> Callable[[], None]:
    """Return a widget's callback that passes `action` and `args` to `run_action`."""

    def run_callback() -> None:
        run_action(action, *args)

    return run_callback


def dismiss_error() -> None:
    st.session_state.pop(_ERROR_KEY, None)


def show_error() -> None:
    """Show the error of the last action over the page, until it is dismissed or another action runs."""
    with st.container(key="case_error_bar", horizontal=True, wrap=False, vertical_alignment="center"):
        if message := st.session_state.get(_ERROR_KEY):
            st.error(escape_markdown(message))
            st.button("Dismiss", on_click=dismiss_error, key="case_dismiss_error")


def bind_widget(
    name: str, stored_value: object, save: Callable[[Any], object], *, parameter: str | None = "value"
) -> dict[str, Any]:
    """Return the arguments of a widget that shows `stored_value`, as `parameter`, and saves each change.

    A widget that disagrees with a changed `stored_value`, or with the outcome of `save`, is replaced by one
    with a new key. If its state were assigned instead, a browser that lags would report the previous value,
    which would be saved as the user's change.
    """
    state = st.session_state
    generation, shown_value = state.get(name, (0, stored_value))
    if shown_value != stored_value and state.get(f"{name} {generation}", _UNKNOWN) != stored_value:
        generation += 1
    state[name], key = (generation, stored_value), f"{name} {generation}"

    def save_change() -> None:
        # Streamlit also calls this for a removed widget whose value a lagging browser still reports.
        current_generation, last_value = state[name]
        value = state.get(key, last_value)
        if current_generation == generation and value != last_value:
            run_action(save, value)
            state[name] = generation, value  # last, so that an interrupted run is repeated

    return {"key": key, "on_change": save_change} | ({parameter: stored_value} if parameter else {})


def show_query_selector(parameter: str, titles: Mapping[str, str], selected: str, **query: object) -> None:
    """Show a control that sets the URL's `parameter` to a key of `titles`, beside the parameters `query`."""
    st.segmented_control(
        parameter.capitalize(),
        titles,
        format_func=titles.__getitem__,
        required=True,
        label_visibility="collapsed",
        **bind_widget(
            f"case_{parameter}",
            selected,
            lambda value: navigate(**query, **{parameter: value}),
            parameter="default",
        ),
    )
