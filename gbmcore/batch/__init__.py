"""Inspecting, measuring and training on files, with no study."""
