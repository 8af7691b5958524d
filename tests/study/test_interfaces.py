"""The command, Quick measure and a study give identical numbers for one file."""

import cv2
import numpy as np
import pytest

from benchmarks.interfaces import measure_in_study, measure_uploads, measure_with_command
from benchmarks.support.image_files import add_caption, write_calibrated_tiff
from gbmcore.imaging import PixelSize
from gbmcore.morphometry import thickness_profile
from gbmcore.simulation import simulate_micrograph

pytestmark = pytest.mark.slow
SCALE = PixelSize(15)


def test_each_interface_gives_identical_numbers_for_simulated_images(tmp_path):
    simulated = simulate_micrograph(5, thickness_nm=330, pixel_size=SCALE, shape=(640, 768))
    paths = [
        write_calibrated_tiff(tmp_path / "captioned.tif", add_caption(simulated.pixels), SCALE.nm_per_px),
        tmp_path / "16-bit.png",
        write_calibrated_tiff(tmp_path / "blank.tif", np.full((400, 400), 180, np.uint8), SCALE.nm_per_px),
    ]
    cv2.imwrite(paths[1], np.flipud(simulated.pixels).astype(np.uint16) * 37)
    scales = dict.fromkeys(paths, SCALE.nm_per_px)

    expected = measure_with_command(scales, threads=1)
    assert [numbers["reason_code"] for numbers in expected] == [None, None, "no_membrane"]
    true_nm = thickness_profile(simulated.mask, SCALE).median_nm
    assert [numbers["median_nm"] for numbers in expected[:2]] == pytest.approx([true_nm] * 2, rel=0.06)
    assert measure_uploads(scales, tmp_path / "uploads") == expected
    assert measure_in_study(scales, tmp_path / "study") == (expected, expected)
