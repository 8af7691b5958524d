from types import SimpleNamespace

import numpy as np
import pytest

from gbmcore.demo.simulated_reader import sample_caliper_lines
from gbmcore.imaging import PixelSize


def test_calipers_are_perpendicular_and_skip_a_repeated_axis_point():
    points = np.array([(50.0, col) for col in (10, 11, 12, 12, 13)])
    profile = SimpleNamespace(
        points=points, measured=np.ones(5, bool), loop=np.zeros(5), thickness_nm=np.full(5, 300.0)
    )
    lines = dict(sample_caliper_lines(profile, PixelSize(10), (100, 100), np.random.default_rng(0)))
    assert len(lines) == 3
    for start, end in lines.values():
        assert start[1] == end[1]
        assert abs(start[0] - end[0]) == pytest.approx(30, rel=0.2)  # 3 SD of the simulated error
