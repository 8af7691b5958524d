"""Light-microscopy slides in a study: intake, labels, review, readings and models."""
