"""Masks, drafts, excluded regions, caliper readings and blinding."""
