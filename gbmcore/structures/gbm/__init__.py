"""Training data and calibration for the glomerular basement membrane."""
