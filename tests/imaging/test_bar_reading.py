import subprocess
import sys

import cv2
import pytest

from benchmarks.scale_bars import REAL_NM_PER_PX
from benchmarks.support.captions import draw_scale_bar
from benchmarks.support.image_files import create_texture
from gbmcore.imaging import Box, Micrograph, PixelSize, find_caption, read_micrograph
from gbmcore.imaging.bar_label import parse_lengths
from gbmcore.imaging.bar_reading import BarReading, read_scale_bar, resolve_scale_with_bar
from gbmcore.imaging.scalebar import find_bars
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared

TISSUE = create_texture(shape=(400, 640), low=70, high=190)


def read_nm_per_px(pixels):
    reading = read_scale_bar(pixels, find_caption(pixels))
    return reading.pixel_size and reading.pixel_size.nm_per_px


def compress_jpeg(pixels, quality):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)


@pytest.mark.parametrize("background", ["tissue", "strip", "frame"])
@pytest.mark.parametrize("shape", ["solid", "ticks", "bracket", "outlined", "segmented", "split", "ruler"])
def test_a_bar_is_measured_end_to_end(shape, background):
    pixels = draw_scale_bar(TISSUE, "2 µm", 200, shape=shape, background=background)
    bar = find_bars(pixels, find_caption(pixels))[0]
    assert (bar.is_clear, bar.length_px) == (True, pytest.approx(200, rel=0.01))


@pytest.mark.parametrize("length_px", range(150, 158))
def test_jpeg_ringing_is_not_the_end_of_a_thin_bar(length_px):
    pixels = draw_scale_bar(TISSUE, "2 µm", length_px, shape="ticks", background="strip", thickness_px=1)
    pixels = compress_jpeg(pixels, 50)
    assert find_bars(pixels, find_caption(pixels))[0].length_px == pytest.approx(length_px, rel=0.02)


def test_a_bar_that_ends_in_tissue_of_its_own_ink_is_unclear():
    pixels = draw_scale_bar(TISSUE, "2 µm", 200)
    cv2.circle(pixels, (240, 342), 25, 0, cv2.FILLED)
    assert not any(bar.is_clear for bar in find_bars(pixels))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5µm", ["0.5µm"]),
        ("x5000 80kv 500 nm", ["500 nm"]),
        ("bar = 2 microns", ["2 microns"]),
        ("wd 9.8 mm 10µm", ["10µm"]),
        *((text, []) for text in ("cal: 0.007 µm/pix", "6 nm/px", "hfw 25.6 µm", "defocµs = 1.5 µm")),
        *((text, []) for text in ("05 µm", "0 5 µm", ".5 µm", "00 nm", "x50002µm", "50002 µm")),
    ],
)
def test_other_quantities_and_damaged_numbers_are_not_labels(text, expected):
    assert [match[0] for match in parse_lengths(text)] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "length_nm", "style"),
    [
        ("0,5 um", 500, {"ink": 255, "position": "below"}),
        ("1.0 µm", 1000, {"shape": "ticks", "position": "right", "background": "frame"}),
        ("2 microns", 2000, {"background": "strip", "distractors": ["HFW: 25.6 µm", "x12000", "80 kV"]}),
        ("1,000 nm", 1000, {"shape": "split"}),
        ("500 mm", None, {}),
    ],
)
def test_a_label_gives_the_scale_or_none(label, length_nm, style):
    expected = length_nm and pytest.approx(length_nm / 200, rel=0.01)
    assert read_nm_per_px(draw_scale_bar(TISSUE, label, 200, **style)) == expected


@pytest.mark.slow
def test_a_short_bar_or_two_contradictory_bars_give_no_scale():
    assert read_nm_per_px(draw_scale_bar(TISSUE, "1 µm", 40)) is None
    assert (
        read_nm_per_px(draw_scale_bar(draw_scale_bar(TISSUE, "1 µm", 100), "5 µm", 120, is_right=True))
        is None
    )


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", list(REAL_NM_PER_PX)[:4])
def test_real_bars_are_read(name):
    assert read_nm_per_px(read_micrograph(SHARED / name).pixels) == pytest.approx(
        REAL_NM_PER_PX[name], rel=0.02
    )


@pytest.mark.slow
def test_ocr_loads_without_rapidocr_s_code_and_with_telemetry_off():
    script = (
        "import os, sys; from gbmcore.imaging import bar_reading; assert 'onnxruntime' not in sys.modules; "
        "os.environ.pop('ORT_DISABLE_TELEMETRY', None); bar_reading.load_recognizer(); "
        "assert 'rapidocr' not in sys.modules and os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("stated", "from_bar", "given", "expected"),
    [
        (None, 10, None, 10),
        (10.1, 10, None, 10.1),
        (10, None, None, 10),
        (None, None, 12, 12),
        (10.3, 10, None, "scale_bar_conflict"),
        (None, 10, 12, "scale_bar_conflict"),
        (None, None, None, "scale_bar_unclear"),
        (None, 0.01, None, "scale_implausible"),
    ],
)
def test_a_bar_supplies_a_missing_scale_and_checks_any_other(stated, from_bar, given, expected):
    stated, from_bar, given = (value and PixelSize(value) for value in (stated, from_bar, given))
    box = Box(0, 0, 4, 100)
    arguments = Micrograph(TISSUE, stated), BarReading(box, 100, "1 µm", from_bar, box), given
    if isinstance(expected, str):
        with raises_code(expected):
            resolve_scale_with_bar(*arguments)
    else:
        assert resolve_scale_with_bar(*arguments) == PixelSize(expected)
