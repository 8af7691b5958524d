"""A manuscript's figures, Word document and recomputing script, rendered from an export's tables."""
