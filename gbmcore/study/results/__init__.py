"""What the study has found, as tidy tables and for one patient."""
