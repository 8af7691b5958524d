"""One biopsy's report, from its images' measurements to its paragraph and PDF, with or without a study."""
