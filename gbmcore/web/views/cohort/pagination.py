"""Pagination of long tables."""

import math
from collections.abc import Sequence

import pandas as pd
import streamlit as st

from gbmcore.web.context import escape_markdown

MESSAGES_PER_PAGE = 8


def paginate_table(table: pd.DataFrame, page_size: int, *, key: str) -> pd.DataFrame:
    """Return the selected page of `table`. Show the pagination control only for more than one page."""
    page_count = math.ceil(len(table) / page_size)
    page = st.pagination(page_count, key=f"{key} of {page_count}") if page_count > 1 else 1
    return table.iloc[(page - 1) * page_size : page * page_size]


def show_messages(rows: Sequence[Sequence[str]], headings: Sequence[str], *, key: str) -> None:
    """Show `rows` in a table whose cells wrap, because a data grid truncates long messages."""
    st.table(
        paginate_table(pd.DataFrame(rows, columns=headings), MESSAGES_PER_PAGE, key=key).map(escape_markdown),
        hide_index=True,
    )
