"""Marks for tests that read third-party real images."""

import pytest

from benchmarks.support.shared import SHARED

__all__ = ["SHARED", "needs_shared"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real micrographs in ../shared are absent")
