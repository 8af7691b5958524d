"""Glomerular basement membrane thickness from electron micrographs.

`__init__.pyi` lists the public API, which docs/reference.md describes. Each name is imported on first use.
"""

import lazy_loader

__version__ = "0.7.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
