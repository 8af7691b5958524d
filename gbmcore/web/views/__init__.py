"""The sections from which pages are composed."""
