import json

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from benchmarks.support.image_files import create_texture
from gbmcore.imaging import (
    create_patch_grid,
    decode_mask_geojson,
    decode_mask_png,
    encode_mask_geojson,
    encode_mask_png,
    read_mask,
    read_segmentation,
)
from tests.errors import raises_code

RING = np.abs(np.hypot(*(np.indices((240, 320)) - 120)) - 80) < 10


def create_ring_image(background, foreground):
    return Image.fromarray(np.array([background, foreground], np.uint8)[RING.astype(int)])


def create_palette_image(palette):
    image = create_ring_image(0, 1)
    image.putpalette(palette)
    return image


MASKS = {
    "ones.png": create_ring_image(0, 1),
    "white.PNG": create_ring_image(0, 255),
    "bits.png": Image.fromarray(RING),
    "deep.png": Image.fromarray(RING * np.uint16(65_535)),
    "float.tif": Image.fromarray(np.float32(RING)),
    "numbered.tif": Image.fromarray(np.uint8(RING * (1 + np.indices(RING.shape)[0] // 50))),
    "palette.png": create_palette_image([0, 0, 0, 128, 0, 0]),
    "palette-on-white.png": create_palette_image([255, 255, 255, 200, 0, 0]),
    "blue.bmp": create_ring_image((0, 0, 0), (0, 0, 255)),
    "opaque.png": create_ring_image((0, 0, 0, 255), (255, 255, 255, 255)),
    "black-on-clear.png": create_ring_image((255, 255, 255, 0), (0, 0, 0, 255)),
    "tint-on-clear.png": create_ring_image((0, 0, 0, 0), (255, 0, 0, 100)),
    "lossy.jpg": create_ring_image(0, 255),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, name):
    MASKS[name].save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name, RING.shape), RING)


def test_a_photograph_or_a_mismatched_or_truncated_mask_is_refused(tmp_path):
    cv2.imwrite(tmp_path / "photograph.png", create_texture())
    with raises_code("not_a_mask"):
        read_mask(tmp_path / "photograph.png", RING.shape)
    with raises_code("mask_size_mismatch", match=r"320 × 240.*100 × 240"):
        read_segmentation(encode_mask_png(RING), (240, 100))
    with raises_code("corrupt_file"):
        read_segmentation(encode_mask_png(RING)[:300], RING.shape)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
@pytest.mark.slow
def test_any_mask_round_trips_through_png_and_geojson(mask):
    np.testing.assert_array_equal(decode_mask_png(encode_mask_png(mask)), mask)
    np.testing.assert_array_equal(decode_mask_geojson(encode_mask_geojson(mask), mask.shape), mask)


def test_a_ring_is_one_valid_polygon_with_one_hole_and_its_own_area():
    text = encode_mask_geojson(RING)
    (polygon,) = shapely.from_geojson(text).geoms
    assert (polygon.is_valid, len(polygon.interiors), polygon.area) == (True, 1, RING.sum())
    np.testing.assert_array_equal(decode_mask_geojson(text, RING.shape), RING)


def create_feature(geometry, name=None):
    properties = {"classification": {"name": name}} if name else None
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def test_a_freehand_outline_fills_the_pixels_whose_centers_it_contains():
    shape = shapely.LineString([(-3, 20.2), (100.7, 90.1), (200.4, 30.9), (20.3, 10.6)]).buffer(6.3)
    features = [create_feature(shape, "GBM"), create_feature(shapely.box(0, 150, 99, 200), "Podocyte")]
    rows, columns = np.indices(RING.shape) + 0.5
    mask = decode_mask_geojson(json.dumps(features).encode("utf-8-sig"), RING.shape)
    np.testing.assert_array_equal(mask, shapely.contains_xy(shape, columns, rows))


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (
            [create_feature(shapely.box(0, 0, 9, 9), "A"), create_feature(shapely.box(0, 0, 5, 5), "B")],
            "ambiguous_mask_class",
        ),
        (create_feature(shapely.LineString([(0, 0), (9, 9)])), "no_polygons"),
        (create_feature(shapely.box(0, 0, 4000, 9)), "polygons_outside_image"),
        ({"type": "Polygon", "coordinates": [[[0, 0], [1]]]}, "invalid_geojson"),
        ({"shapes": []}, "invalid_geojson"),
    ],
)
def test_invalid_geojson_is_refused(content, code):
    with raises_code(code):
        decode_mask_geojson(json.dumps(content), RING.shape)


@pytest.mark.parametrize(("shape", "count"), [((1032, 1376), 20), ((100, 383), 1), ((256, 384), 2)])
def test_the_grid_covers_every_pixel_once_with_no_slivers(shape, count):
    covered, grid = np.zeros(shape, int), create_patch_grid(shape)
    for patch in grid:
        covered[patch.slices] += 1
    assert (covered == 1).all()
    assert len(grid) == count
    assert min(patch.width_px for patch in grid) >= 128
