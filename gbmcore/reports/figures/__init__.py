"""Plotly figures, shared by pages and exports."""
