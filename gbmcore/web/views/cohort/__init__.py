"""The views of the page Patients and images."""
