"""One biopsy's way from a directory of micrographs to a signed report."""
