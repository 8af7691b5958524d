"""The Outline step on streamlit-drawable-canvas, with every workaround for that library."""
