"""The current user's study, and the error messages, toasts and polling that pages share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from gbmcore.demo.preparation import get_demo_progress
from gbmcore.errors import GbmError
from gbmcore.study.handle import Study

STUDY_KEY = "shell_study"
_TOAST_QUEUE_KEY = "shell_toasts"
POLL_SECONDS = 1.5
DEMO_POLL_SECONDS = 10  # each rerun takes the database from the process that fills the demo
_ASCII_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit substitutes URLs, :emoji: and arrows after it has processed backslash escapes. A word joiner
# (U+2060) inside them prevents the substitution.
_STREAMLIT_SUBSTITUTIONS = re.compile(r"(?i)(:(?=\S)|@|www(?=\.)|[<-](?=[->])|[<>~](?==))")


def get_current_study() -> Study:
    """Return the study for the signed-in user."""
    return st.session_state[STUDY_KEY]


def escape_markdown(text: object) -> str:
    """Escape `text` for a label or message, which Streamlit renders as Markdown."""
    return _ASCII_PUNCTUATION.sub(r"\\\g<0>", _STREAMLIT_SUBSTITUTIONS.sub("\\1\u2060", str(text)))


@contextmanager
def catch_and_show_errors() -> Iterator[None]:
    """Catch a GbmError in the block, show its message, and continue after the block."""
    try:
        yield
    except GbmError as error:
        st.error(escape_markdown(error))


def show_uncaught_error(error: Exception) -> bool:
    """Show a message for an `error` that no page caught. Streamlit has already logged it."""
    if isinstance(error, GbmError):
        st.error(escape_markdown(error))
    else:
        st.error(
            "This page could not be finished. What was already saved is safe. Reload the page; if this "
            "happens again, ask whoever runs the server to look at its terminal."
        )
    return True


def queue_toast(message: str) -> None:
    """Show `message` at the start of the next run, so that it survives `st.rerun()`."""
    st.session_state.setdefault(_TOAST_QUEUE_KEY, []).append(message)


def show_queued_toasts() -> None:
    for message in st.session_state.pop(_TOAST_QUEUE_KEY, []):
        st.toast(message, icon=":material/check:")


def rerun_on_change(study: Study) -> None:
    """Rerun the page whenever the revision of `study` changes. Call this before reading the study."""
    displayed_revision = study.revision()

    @st.fragment(run_every=DEMO_POLL_SECONDS if get_demo_progress(study) else POLL_SECONDS)
    def poll_revision() -> None:
        if study.revision() != displayed_revision:
            st.rerun()

    poll_revision()
