import struct

import mrcfile
import numpy as np
import pytest

from benchmarks.support.image_files import convert_to_rgb, create_texture, write_mrc
from gbmcore.imaging import PixelSize, read_micrograph
from tests.errors import raises_code

PIXELS = create_texture()
BOTTOM_UP = PIXELS[::-1].copy()
SIGNED = (BOTTOM_UP.astype(np.int16) - 128).astype(np.int8)


@pytest.mark.parametrize(
    ("stored", "header"),
    [
        (SIGNED, {}),
        (SIGNED, {"imod_flags": 1}),
        (SIGNED, {"nversion": 0}),
        (BOTTOM_UP.view(np.int8), {"imod_flags": 0}),
        (BOTTOM_UP.view(np.int8), {"nversion": 0, "dmin": 0, "dmax": 255, "map": b"", "machst": 0}),
        *((BOTTOM_UP.astype(dtype), {}) for dtype in ("<i2", ">i2", "<u2", ">u2", "<f2", "<f4", ">f4")),
        (PIXELS.astype("u2"), {"exttyp": b"FEI2", "nversion": 20140}),
        (PIXELS.astype("u2"), {"mapr": -2}),
    ],
)
def test_mrc_modes_are_read_as_imod_displays_them(tmp_path, stored, header):
    micrograph = read_micrograph(write_mrc(tmp_path / "a.mrc", stored, **header))
    np.testing.assert_array_equal(micrograph.pixels, PIXELS)
    assert (micrograph.pixel_size, micrograph.scale_doubt) == (PixelSize(10), None)


def test_rgb_mrc_is_read_as_grayscale(tmp_path):
    path = write_mrc(tmp_path / "a.mrc", SIGNED, mode=16)
    path.write_bytes(path.read_bytes()[:1024] + convert_to_rgb(BOTTOM_UP).tobytes())
    np.testing.assert_array_equal(read_micrograph(path).pixels, PIXELS)


def test_legacy_fei_extended_header_gives_the_scale(tmp_path):
    path = write_mrc(tmp_path / "a.mrc", SIGNED, angstrom_per_px=1)
    with mrcfile.open(path, "r+") as mrc:
        mrc.set_extended_header(np.frombuffer(struct.pack("<44xf", 8e-9).ljust(131_072, b"\0"), "V1").copy())
    assert read_micrograph(path).pixel_size.nm_per_px == pytest.approx(8)


@pytest.mark.parametrize("header", [{"mx": 0, "my": 0}, {"angstrom_per_px": 0}, {"angstrom_per_px": 1}])
def test_unset_mrc_spacing_gives_no_scale(tmp_path, header):
    assert read_micrograph(write_mrc(tmp_path / "a.mrc", SIGNED, **header)).pixel_size is None


@pytest.mark.parametrize(
    ("header", "code"),
    [({"angstrom_per_px": (100, 200, 1)}, "non_square_pixels"), ({"mode": 4}, "unsupported_mrc_mode")],
)
def test_unmeasurable_mrc_is_refused(tmp_path, header, code):
    with raises_code(code):
        read_micrograph(write_mrc(tmp_path / "a.mrc", SIGNED, **header))
