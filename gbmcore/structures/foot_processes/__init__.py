"""Foot-process width and effacement, from the filtration slits on the wall's epithelial edge."""
