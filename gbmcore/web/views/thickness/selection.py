"""Select boxes whose value is a query parameter, so that a link or a reload shows the same record or none."""

from collections.abc import Collection, Sequence

import streamlit as st


def select_from_query(
    parameter: str, options: Collection[str], *, default: str | None, width: int, resets: Sequence[str] = ()
) -> str | None:
    """Show a select box bound to the query `parameter`. Return None if its value is not in `options`.

    `default` applies only while the parameter is absent. A new selection removes the parameters `resets`.
    """
    key = f"thickness_{parameter}"

    def update_query() -> None:
        for name in (parameter, *resets):
            st.query_params.pop(name, None)
        if st.session_state[key] is not None:
            st.query_params[parameter] = st.session_state[key]

    requested = st.query_params.get(parameter) or default
    st.session_state[key] = requested if requested in options else None
    if requested is not None and requested != st.query_params.get(parameter):
        st.query_params[parameter] = requested
    return st.selectbox(
        parameter.capitalize(), list(options), index=None, key=key, on_change=update_query, width=width
    )
