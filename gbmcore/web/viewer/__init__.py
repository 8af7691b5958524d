"""The micrograph viewer: a Streamlit component, its ES modules, and the routes that they call."""

from gbmcore.web.viewer.component import resume_saving, show_ruler, show_viewer, show_workbench

__all__ = ["resume_saving", "show_ruler", "show_viewer", "show_workbench"]
