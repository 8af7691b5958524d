"""Scales that must be read, and scales that must give no number."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.support.image_files import add_caption, create_texture, format_amt_description
from gbmcore.errors import InvalidFileError, UncalibratedError
from gbmcore.imaging import read_micrograph, resolve_scale
from tests.shared import SHARED, needs_shared

PIXELS = create_texture()  # 320 × 240
GATAN_TAGS = [(65003, "s", 0, "nm"), (65009, "d", 1, 10.0), (65010, "d", 1, 10.0)]
IMAGEJ = {"imagej": True, "resolution": (100, 100), "metadata": {"unit": "um"}}
JEOL = (
    "<TemReporter><SelectorValue>10000</SelectorValue><ImageSize><Width>{}</Width></ImageSize>"
    "<PixelsPerMeter><Horizontal>10000</Horizontal><Vertical>10000</Vertical></PixelsPerMeter></TemReporter>"
)
OME = '<OME><Image><Pixels SizeX="{}" SizeY="240" PhysicalSizeX="0.01"><TiffData/></Pixels></Image></OME>'
HITACHI = "[SemImageFile]\r\nInstructName=S-4800\r\nDataSize={}x240\r\nPixelSize=10.00000\r\nSample=5 µm\r\n"


def write_tiff(directory, pixels=PIXELS, **options):
    tifffile.imwrite(directory / "a.tif", pixels, **{"metadata": None} | options)
    return directory / "a.tif"


def build_tia_tags(size_x=10**6, size_y=10**6):
    return [(65450, "2I", 1, (size_x * 100, 100)), (65451, "2I", 1, (size_y * 100, 100)), (65452, "H", 1, 3)]


def build_imagej_resave(size):
    info = f"ImageDescription: {format_amt_description(size=size)}\n"
    return {"imagej": True, "resolution": (293, 293), "metadata": {"unit": "inch", "Info": info}}


def write_emd(path, unit, size_x=10.0, size_y=10.0):
    with h5py.File(path, "w") as file:
        file.attrs.update(version_major=0, version_minor=2)
        group = file.create_group("data/image")
        group.attrs["emd_group_type"] = 1
        group["data"] = PIXELS
        for name, size, step in (("dim1", 240, size_y), ("dim2", 320, size_x)):
            group[name] = np.arange(size) * step
            group[name].attrs.update(name=np.bytes_(name), units=np.bytes_(unit))
    return path


def read_usable_scale(path):
    """Return the nm/px that a measurement would use, or the code of the error."""
    try:
        micrograph = read_micrograph(path)
        return round(resolve_scale(micrograph.pixel_size, micrograph.scale_doubt).nm_per_px, 4)
    except (InvalidFileError, UncalibratedError) as error:
        return error.code


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"description": format_amt_description(), "pixels": add_caption(PIXELS)}, 10),
        ({"description": format_amt_description(size=(640, 480))}, 10),  # binned
        ({"description": format_amt_description(size=(640, 480), extra="Bin: 1")}, "scale_doubtful"),
        ({"description": format_amt_description(size=(500, 375))}, "scale_doubtful"),
        ({"description": format_amt_description(size=(160, 120))}, "scale_doubtful"),
        ({"description": format_amt_description(size=(320, 480))}, "scale_doubtful"),
        ({"description": format_amt_description(), "software": "GIMP 3.0"}, "scale_doubtful"),
        *(({"description": format_amt_description(dpi)}, "scale_missing") for dpi in (72, 96, 150, 300)),
        (build_imagej_resave((320, 240)), 10),
        (build_imagej_resave((640, 480)), "scale_doubtful"),
        ({"extratags": GATAN_TAGS}, 10),
        ({"extratags": GATAN_TAGS, "software": "Adobe Photoshop 25.0"}, "scale_doubtful"),
        ({"extratags": [*GATAN_TAGS, (700, "B", 14, b"Affinity Photo")]}, "scale_doubtful"),
        ({"extratags": [GATAN_TAGS[0], (65009, "d", 1, 1.0)]}, "scale_missing"),
        (IMAGEJ | {"software": "Adobe Photoshop 25.0"}, "scale_doubtful"),
        ({"description": JEOL.format(320)}, 10),
        ({"description": JEOL.format(640)}, "scale_doubtful"),
        ({"description": OME.format(320)}, 10),
        ({"description": OME.format(640)}, "scale_doubtful"),
        ({"extratags": build_tia_tags(), "resolution": (96, 96)}, 10),
        ({"extratags": build_tia_tags(size_y=500_000)}, "non_square_pixels"),
        ({"extratags": [*GATAN_TAGS[:2], (65010, "d", 1, 20.0)]}, "non_square_pixels"),
        ({"description": "XpixCal=100\rYpixCal=50\rUnit=um"}, "non_square_pixels"),
        (IMAGEJ | {"resolution": (100, 50)}, "non_square_pixels"),
        ({"resolution": (300, 150)}, "non_square_pixels"),
    ],
)
def test_tiff_scale_is_used_only_if_it_describes_the_pixels(tmp_path, options, expected):
    assert read_usable_scale(write_tiff(tmp_path, **options)) == expected


@pytest.mark.parametrize(
    "converter_tags", [{266: 1, 274: 1, 297: (0, 1)}, {274: 1, 278: 128, 339: 1}], ids=["magick", "libvips"]
)
@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (format_amt_description(size=(640, 480)), "scale_doubtful"),
        (format_amt_description(), 10),
        ("ImageJ=1.53t\nunit=um\n", "scale_doubtful"),
    ],
)
def test_converted_copy_needs_a_matching_header_size(tmp_path, converter_tags, description, expected):
    tags = converter_tags | {270: description, 282: 100, 283: 100}
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", tiffinfo=tags)
    assert read_usable_scale(tmp_path / "a.tif") == expected


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("sizes", "expected"), [({"PhysicalSizeX": 0.01}, 10), ({}, "scale_missing")])
def test_ome_scale_comes_from_the_series_that_is_read(tmp_path, order, sizes, expected):
    series = [(PIXELS[::2, ::2], {"PhysicalSizeX": 0.02}), (PIXELS, sizes)]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for index in order:
            tiff.write(series[index][0], metadata=dict(series[index][1]))
    assert read_usable_scale(tmp_path / "a.ome.tif") == expected


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_unequal_pixel_density_is_refused(tmp_path, suffix):
    Image.fromarray(PIXELS).save(tmp_path / f"a{suffix}", dpi=(300, 150))
    assert read_usable_scale(tmp_path / f"a{suffix}") == "non_square_pixels"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HITACHI.format(320), 10),
        (HITACHI.format(640), "scale_doubtful"),
        ("$$SM_MICRON_BAR 200\r\n$$SM_MICRON_MARKER 2µm\r\n", 10),
        ("$$SM_MICRON_BAR 200\r\n$$SM_MICRON_MARKER 2 µm\r\n", 10),
    ],
)
def test_sidecar_is_read_in_any_encoding(tmp_path, encoding, text, expected):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_usable_scale(write_tiff(tmp_path)) == expected


def test_sheet_with_the_same_stem_is_not_a_sidecar(tmp_path):
    (tmp_path / "a.txt").write_text("patient_id\tsex\n007\tfemale\n", "utf-16")
    assert read_micrograph(write_tiff(tmp_path)).sidecars == ()


@pytest.mark.parametrize(
    ("unit", "size_x", "size_y", "expected"),
    [
        ("n_m", 10, 10, 10),
        ("[u_m]", 0.01, 0.01, 10),
        ("[n_m]", 1, 1, "scale_missing"),
        ("n_m", 10, 20, "non_square_pixels"),
    ],
)
@pytest.mark.slow
def test_berkeley_emd_units(tmp_path, unit, size_x, size_y, expected):
    assert read_usable_scale(write_emd(tmp_path / "a.emd", unit, size_x, size_y)) == expected


@pytest.mark.slow
def test_reading_changes_neither_stdout_nor_the_pillow_limit(tmp_path):
    script = (
        "import json, logging, sys; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS;"
        "from gbmcore.imaging import read_micrograph; [read_micrograph(path) for path in sys.argv[1:]];"
        "logging.getLogger('rsciio.emd').warning('Uneven axis');"
        "print(json.dumps(Image.MAX_IMAGE_PIXELS == limit))"
    )
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    paths = [write_emd(tmp_path / "a.emd", "n_m"), tmp_path / "a.png"]
    output = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, check=True).stdout
    assert json.loads(output) is True


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_image_over_the_pillow_limit_is_read(tmp_path, monkeypatch, suffix):
    Image.fromarray(PIXELS).save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_micrograph(tmp_path / f"a{suffix}").pixels.shape == PIXELS.shape
    assert Image.MAX_IMAGE_PIXELS == 100


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mrc_no_sampling.mrc", "scale_missing"),
        ("amt_halved.tif", "scale_doubtful"),
        ("amt_halved_in_photoshop.tif", "scale_doubtful"),
        ("amt_default_150.tif", "scale_missing"),
        ("ome_overview_first.ome.tif", 10),
        ("non_square.tif", "non_square_pixels"),
        ("amt_resaved_by_imagej.tif", 10),
        ("hitachi.tif", 10),
        ("tia_export.tif", 10),
        ("berkeley_n_m.emd", 15),
    ],
)
def test_shared_cases(name, expected):
    assert read_usable_scale(SHARED / "cases" / name) == expected
