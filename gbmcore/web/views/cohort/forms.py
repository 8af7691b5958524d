"""Forms that edit stored values while other users may edit them too."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import streamlit as st


@dataclass(frozen=True)
class FormState:
    key: str
    baseline: dict[str, Any]  # the stored values when the form was first shown, by field name

    def get_widget_key(self, field_name: str) -> str:
        return f"{self.key} {field_name}"


def get_form_state(form_name: str, stored_values: Mapping[str, Any]) -> FormState:
    """Return a state that stays constant while the form is on screen, whatever `stored_values` becomes.

    Streamlit identifies an unkeyed widget by its default, so a concurrent change would discard typed input.
    """
    state: FormState | None = st.session_state.get(f"form {form_name}")
    if state is None or not any(state.get_widget_key(name) in st.session_state for name in state.baseline):
        state = st.session_state[f"form {form_name}"] = FormState(uuid.uuid4().hex, dict(stored_values))
    return state


def reset_form_state(form_name: str) -> None:
    """Make the next run fill the form from the stored values."""
    st.session_state.pop(f"form {form_name}", None)
