"""Importing and exporting the masks and calipers of many images at once."""
