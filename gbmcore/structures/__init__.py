"""What is particular to each anatomical structure."""
