"""Asserting on error codes."""

import pytest

from gbmcore.errors import GbmError


def raises_code(code, *, match=None):
    """Like `pytest.raises`, for a GbmError with this `code`."""
    return pytest.raises(GbmError, match=match, check=lambda error: error.code == code)
