import cv2
import numpy as np
import pytest

from benchmarks.support.image_files import add_caption, create_texture
from gbmcore.imaging import Box, find_caption, find_scale_bar, get_specimen_box, read_micrograph, valid_area
from tests.shared import SHARED, needs_shared


@pytest.mark.parametrize(("background", "foreground"), [(255, 0), (0, 255), (128, 255)])
@pytest.mark.parametrize("rotation_count", range(4))
def test_a_strip_is_found_to_the_row_on_any_side(background, foreground, rotation_count):
    pixels = np.rot90(
        add_caption(create_texture(), background=background, foreground=foreground), rotation_count
    )
    caption = find_caption(pixels)
    np.testing.assert_array_equal(
        pixels[get_specimen_box(pixels.shape, caption).slices], np.rot90(create_texture(), rotation_count)
    )
    assert valid_area(pixels.shape, caption).sum() == create_texture().size


@pytest.mark.parametrize("rows", [240, 243, 247])
@pytest.mark.parametrize("quality", [75, 92])
def test_a_strip_and_its_bar_are_found_after_jpeg_compression(rows, quality):
    encoded = cv2.imencode(
        ".jpg", add_caption(create_texture(shape=(rows, 640))), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )
    pixels = cv2.imdecode(encoded[1], cv2.IMREAD_GRAYSCALE)
    caption = find_caption(pixels)
    assert rows <= caption.top <= rows + 1
    assert find_scale_bar(pixels, caption).width_px == 100


@pytest.mark.parametrize("slope", [0.02, 0.1, 0.3])
def test_an_empty_lumen_along_the_border_is_not_a_caption(slope):
    pixels = create_texture()
    rows, columns = np.indices(pixels.shape)
    pixels[rows > 150 + slope * np.abs(columns - 100)] = 255
    assert find_caption(pixels) is None


def test_a_dead_line_or_a_horizontal_band_is_not_a_caption():
    dead_line, band = create_texture(), np.full((240, 320), 200, np.uint8)
    dead_line[200], band[170:190] = 0, 60
    assert find_caption(dead_line) is None
    assert find_caption(band) is None


@pytest.mark.parametrize("foreground", [0, 255])
def test_a_bar_on_the_specimen_is_found_end_to_end(foreground):
    pixels = create_texture(low=60, high=200)
    assert find_scale_bar(pixels) is None
    pixels[220:225, 30:147] = foreground
    assert find_scale_bar(pixels) == Box(220, 30, 225, 147)


@needs_shared
@pytest.mark.parametrize(
    ("name", "bar_px", "has_caption"),
    [  # the lengths given with the files
        ("micrographs/bologna.tif", 330, False),
        ("micrographs/glommf_deposits.jpg", 309, False),
        ("micrographs/seattle_good.png", None, False),
        ("micrographs/seattle_okay.png", None, False),
        ("micrographs/seattle_bad.png", None, False),
        ("formats/tvips.tif", 141, False),
        ("formats/fei_sem_16bit.tif", 150, True),
        ("formats/jeol_bmp_sidecar.bmp", 53, True),
        ("formats/zeiss_sem_512.tif", 17, True),
        ("formats/bar_only.bmp", 95, True),
    ],
)
def test_real_bars_and_strips(name, bar_px, has_caption):
    micrograph = read_micrograph(SHARED / name)
    bar = find_scale_bar(micrograph.pixels, micrograph.caption)
    assert (micrograph.caption is not None) == has_caption
    assert (bar and bar.width_px) == (bar_px and pytest.approx(bar_px, abs=1))
