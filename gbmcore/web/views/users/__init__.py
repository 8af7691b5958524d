"""The views of the People page."""
