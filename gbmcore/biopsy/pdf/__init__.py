"""The PDF of a biopsy's report."""

from gbmcore.biopsy.pdf.document import render_pdf

__all__ = ["render_pdf"]
