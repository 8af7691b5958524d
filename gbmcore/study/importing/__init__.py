"""Importing sheets and micrographs, and matching files to patients."""
