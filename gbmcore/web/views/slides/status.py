"""A slide's state and figures in words."""

from gbmcore.statistics.light_microscopy import format_figures
from gbmcore.store.slides import SlideRow
from gbmcore.study.slides.state import get_figures


def format_slide_state(row: SlideRow) -> str:
    """Return what the slide is waiting for, which reveals none of its figures."""
    if row["excluded_reason"]:
        return f"Excluded: {row['excluded_reason']}"
    if row["is_pending"]:
        return "Being analysed"
    if row["fault"]:
        return f"Not analysed: {row['fault']}"
    if row["is_count_checked"]:
        return "Count checked" if row["is_ifta_checked"] or row["ifta_area_mm2"] is None else "IFTA to review"
    return "To outline" if row["glomerulus_count"] is None else "Glomeruli to review"


def format_slide_figures(row: SlideRow) -> str:
    figures = get_figures(row)
    return format_figures(figures.glomerulus_count, figures.sclerotic_count, figures.ifta_fraction)
