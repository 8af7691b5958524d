"""Patients, their micrographs, the core and held-out sets, and erasure."""
