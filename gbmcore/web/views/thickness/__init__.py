"""The parts of the Thickness page."""
