"""Widgets of the pages for light-microscopy slides."""
