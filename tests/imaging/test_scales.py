import cv2
import pytest
import tifffile

from benchmarks.support.image_files import add_caption, create_texture
from gbmcore.imaging import PixelSize, read_micrograph, resolve_scale
from tests.errors import raises_code

AMT = "AMT Camera System\r11/18/09\r14:12\r8000\r7.0\r80\rImaging\r\r{}\r##fv3"


@pytest.fixture
def round_trip_tiff(tmp_path):
    def write_and_read(name="a.tif", pixels=None, **options):
        tifffile.imwrite(tmp_path / name, create_texture() if pixels is None else pixels, **options)
        return read_micrograph(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    "calibration",
    [
        "XpixCal=62.500\rYpixCal=62.500\rUnit=um",
        "XpixCal=62,500\rYpixCal=62,500\rUnit=micron",
        "XpixCal=62.500YpixCal=62.500Unit=umAMT",
        "XpixCal=0,0625YpixCal=0,0625Unit=nm",
        "XpixCal = 6.25e1\nYpixCal = 6.25e1\nUnit = µm",
    ],
)
def test_amt_gives_pixels_per_unit(round_trip_tiff, calibration):
    description = AMT.format(calibration).encode("latin-1")
    micrograph = round_trip_tiff(
        pixels=add_caption(create_texture()), description=description, resolution=(72, 72), metadata=None
    )
    assert micrograph.pixel_size.nm_per_px == pytest.approx(16)
    assert (micrograph.scale_doubt, micrograph.caption.top) == (None, 240)


@pytest.mark.parametrize(
    ("calibration", "doubt"),
    [
        ("XpixCal=62.5\rYpixCal=62.5\rUnit=nm", "implausible"),
        ("XpixCal=62.5\rYpixCal=62.5\rUnit=um\r##fv3\r500\r400", "resized"),
    ],
)
def test_a_doubtful_header_is_reported_but_not_used(round_trip_tiff, calibration, doubt):
    micrograph = round_trip_tiff(description=AMT.format(calibration))
    assert micrograph.pixel_size is not None
    with raises_code("scale_doubtful", match=doubt):
        resolve_scale(micrograph.pixel_size, micrograph.scale_doubt)


def test_two_sources_that_conflict_are_both_named(round_trip_tiff):
    micrograph = round_trip_tiff(
        description=AMT.format("XpixCal=62.5\rUnit=um"), resolution=(1e6, 1e6), resolutionunit="CENTIMETER"
    )
    assert "16 nm/px" in micrograph.scale_doubt
    assert "10 nm/px" in micrograph.scale_doubt


@pytest.mark.parametrize(
    ("unit", "per_unit"), [("nm", 0.125), ("micron", 125), ("\\u00B5m", 125), ("um", 125)]
)
def test_imagej_units(round_trip_tiff, unit, per_unit):
    micrograph = round_trip_tiff(imagej=True, resolution=(per_unit, per_unit), metadata={"unit": unit})
    assert micrograph.pixel_size.nm_per_px == pytest.approx(8)


@pytest.mark.parametrize(
    "sizes",
    [
        {"PhysicalSizeX": 0.008},
        {"PhysicalSizeX": 0.008, "PhysicalSizeXUnit": "µm"},
        {"PhysicalSizeX": 8, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.008},
    ],
)
def test_ome_units(round_trip_tiff, sizes):
    micrograph = round_trip_tiff("a.ome.tif", metadata=sizes)
    assert (micrograph.pixel_size.nm_per_px, micrograph.scale_doubt) == (pytest.approx(8), None)


@pytest.mark.parametrize("dpi", [1, 72, 96, 200, 2400])
@pytest.mark.parametrize(
    "options",
    [
        {"resolutionunit": "INCH"},
        {"resolutionunit": "CENTIMETER"},
        {"imagej": True, "metadata": {"unit": "inch"}},
    ],
)
def test_a_print_resolution_is_never_a_scale(round_trip_tiff, dpi, options):
    assert round_trip_tiff(resolution=(dpi, dpi), **options).pixel_size is None


@pytest.mark.parametrize(
    ("marker", "encoding"), [("2µm", "latin-1"), ("2 µm", "utf-8"), ("2,0um", "ascii"), ("2000nm", "ascii")]
)
def test_a_jeol_sidecar_gives_the_bar_s_label_over_its_length(tmp_path, marker, encoding):
    cv2.imwrite(tmp_path / "a.bmp", create_texture())
    sidecar = tmp_path / "a.TXT"
    sidecar.write_text(f"$$SM_MICRON_BAR 125\r\n$$SM_MICRON_MARKER {marker}\r\n", encoding)
    assert read_micrograph(tmp_path / "a.bmp").pixel_size == PixelSize(16)
    sidecar.write_text("$$SM_COLUMN_MODE DIFF\n")
    with raises_code("diffraction_pattern"):
        read_micrograph(tmp_path / "a.bmp")


@pytest.mark.parametrize(
    ("stated", "doubt", "given", "override", "expected"),
    [
        (15, None, None, False, 15),
        (None, None, 10, False, 10),
        (15.15, None, 15, False, 15.15),
        (15, None, 10, True, 10),
        (100, "Implausible.", 100, False, 100),
        (None, None, 0.015, True, 0.015),
        (None, None, None, False, "scale_missing"),
        (15, None, 10, False, "scale_conflict"),
        (100, "Implausible.", None, False, "scale_doubtful"),
        (None, None, 0.015, False, "scale_implausible"),
    ],
)
def test_resolve_scale_selects_a_scale_or_raises(stated, doubt, given, override, expected):
    stated, given = (value and PixelSize(value) for value in (stated, given))
    if isinstance(expected, str):
        with raises_code(expected):
            resolve_scale(stated, doubt, given=given, override=override)
    else:
        assert resolve_scale(stated, doubt, given=given, override=override) == PixelSize(expected)


def test_a_scale_conflict_names_both_scales():
    with raises_code("scale_conflict", match=r"15 nm/px.*10 nm/px"):
        resolve_scale(PixelSize(15), given=PixelSize(10))


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_scale_is_a_positive_number(value):
    with raises_code("invalid_scale"):
        PixelSize(value)
