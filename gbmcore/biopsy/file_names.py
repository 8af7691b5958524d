"""The glomerulus that a micrograph's path names."""

import re

_GLOMERULUS = re.compile(r"(?<![^\W_])g(?:lom(?:erulus)?)?[ _-]?0*(\d+)(?![^\W_])")


def parse_glomerulus(path: str) -> str | None:
    """Return the number of the glomerulus that `path` names, as in "G2" or "glomerulus_02"."""
    match = _GLOMERULUS.search(path.casefold())
    return match[1] if match else None
