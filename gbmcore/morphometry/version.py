"""The identity of the thickness algorithm. This module imports nothing, so opening a study loads no NumPy."""

METHODS = ("subpixel", "paper")
MEASUREMENT_VERSION = 4  # increment on any change to the results: stored measurements then become stale
