import json

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from gbmcore.imaging import (
    AmbiguousMaskClassError,
    encode_segmentation_geojson,
    encode_segmentation_png,
    read_mask,
    read_segmentation,
    validate_mask,
)
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from tests.errors import raises_code

SHAPE = (240, 320)
ROWS, COLUMNS = np.indices(SHAPE)


def create_band(top_px, width_px):
    offset_px = ROWS - 0.2 * COLUMNS - top_px
    return (offset_px >= 0) & (offset_px < width_px)


BAND, ADJACENT, DISTANT, SAME_WIDTH = (
    create_band(20, 30),
    create_band(50, 40),
    create_band(110, 45),
    create_band(110, 30),
)
BLOB = np.hypot(ROWS - 200, COLUMNS - 60) < 22
BLURRED = cv2.GaussianBlur(BAND * np.float32(255), (0, 0), 1.5)


def write_image(directory, name, values):
    path = directory / name
    if path.suffix == ".tif":
        tifffile.imwrite(path, values)
    else:
        Image.fromarray(values).save(path)
    return path


def create_color_image(*layers, background=(0, 0, 0)):
    image = np.full((*SHAPE, len(background)), background, np.uint8)
    for mask, color in layers:
        image[mask] = color
    return image


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("bool.tif", BAND, BAND),
        ("int64.tif", BAND.astype(np.int64), BAND),
        ("uint32.tif", BAND * np.uint32(70_000), BAND),
        ("stray_pixel.png", np.uint8(255 * BAND + 130 * (ROWS + COLUMNS == 0)), BAND),
        ("low_value.png", BAND * np.uint8(7), BAND),
        ("short_instances.png", np.uint8(BAND * (1 + COLUMNS // 4)), BAND),
        ("many_instances.png", np.uint16(BAND * (1 + COLUMNS)), BAND),
        ("three_instances.tif", np.int32(BAND * (1 + COLUMNS // 110)), BAND),
        ("two_instances.png", np.uint8(BAND + 2 * SAME_WIDTH), BAND | SAME_WIDTH),
        ("blurred.png", np.uint8(BLURRED.round()), BLURRED > 127.5),
        (
            "blurred_red.png",
            np.dstack([BLURRED.round(), ROWS * 0, ROWS * 0]).astype(np.uint8),
            BLURRED > 127.5,
        ),
        ("probability.tif", BLURRED / 255, BLURRED > 127.5),
    ],
)
def test_one_class_is_read_by_stored_value(tmp_path, name, values, expected):
    np.testing.assert_array_equal(read_mask(write_image(tmp_path, name, values), SHAPE), expected)


def test_an_inverting_lookup_table_is_ignored(tmp_path):
    colormap = np.tile(np.linspace(65_535, 0, 256).astype(np.uint16), (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", BAND * np.uint8(255), colormap=colormap)
    tifffile.imwrite(tmp_path / "b.tif", BAND * np.uint8(255), photometric="miniswhite")
    for name in ("a.tif", "b.tif"):
        np.testing.assert_array_equal(read_mask(tmp_path / name, SHAPE), BAND)


@pytest.mark.parametrize(
    ("values", "mask_class"),
    [
        (np.uint8(127 * BAND + 255 * ADJACENT), "127"),
        (np.uint8(255 * BAND + 127 * ADJACENT), "#ffffff"),
        (np.uint8(BAND + 2 * ADJACENT), 1),
        (np.uint8(BAND + 2 * create_band(50, 30)), 1),
        (np.uint16(2 * BAND + DISTANT), 2),
        (np.uint8(BAND + 2 * BLOB), 1),
        (np.uint8(2 - BAND), 1),
        (create_color_image((BAND, (48, 112, 32)), (ADJACENT, (176, 112, 32))), "#307020"),
        (create_color_image((BAND, (255, 0, 0)), (BLOB, (0, 0, 255)), background=(255, 255, 255)), "#FF0000"),
        (
            create_color_image((BAND, (255, 0, 0, 255)), (BLOB, (0, 0, 255, 255)), background=(0, 0, 0, 0)),
            "#ff0000",
        ),
    ],
)
def test_several_classes_need_a_choice(tmp_path, values, mask_class):
    path = write_image(tmp_path, "classes.png", values)
    with pytest.raises(AmbiguousMaskClassError) as caught:
        read_mask(path, SHAPE)
    assert len(caught.value.classes) == 3  # two classes, and "all"
    np.testing.assert_array_equal(read_mask(path, SHAPE, mask_class=mask_class), BAND)
    with raises_code("ambiguous_mask_class"):
        read_mask(path, SHAPE, mask_class="99")


def test_a_palette_class_is_chosen_by_index_or_by_color(tmp_path):
    image = Image.fromarray(np.uint8(BAND + 2 * ADJACENT))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(path := tmp_path / "palette.png")
    with raises_code("ambiguous_mask_class"):
        read_mask(path, SHAPE)
    np.testing.assert_array_equal(read_mask(path, SHAPE, mask_class="#800000"), BAND)
    np.testing.assert_array_equal(read_mask(path, SHAPE, mask_class="all"), BAND | ADJACENT)


def test_classes_with_smoothed_edges_are_not_merged(tmp_path):
    gray = np.uint8(127 * BAND + 255 * ADJACENT)
    for name, values in {
        "gray.jpg": gray,
        "blurred.png": cv2.GaussianBlur(gray, (0, 0), 1),
        "color.jpg": create_color_image((BAND, (255, 0, 0)), (ADJACENT, (0, 255, 0))),
    }.items():
        with raises_code("smoothed_mask_classes"):
            read_mask(write_image(tmp_path, name, values), SHAPE)


def test_a_stack_is_refused(tmp_path):
    layers = np.uint8([BAND, ADJACENT]) * 255
    tifffile.imwrite(tmp_path / "pages.tif", layers, photometric="minisblack")
    tifffile.imwrite(tmp_path / "channels.tif", layers, imagej=True)
    Image.fromarray(layers[0]).save(
        tmp_path / "frames.gif", save_all=True, append_images=[Image.fromarray(layers[1])]
    )
    for name in ("pages.tif", "channels.tif", "frames.gif"):
        with raises_code("image_stack"):
            read_mask(tmp_path / name, SHAPE)


def create_geojson(*properties):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(0, 10 * index, 99, 10 * index + 10).__geo_interface__,
            "properties": each,
        }
        for index, each in enumerate(properties)
    ]
    return json.dumps(features).encode()


@pytest.mark.parametrize(
    ("first", "second", "mask_class"),
    [
        ({"name": "GBM"}, {"name": "Podocyte"}, None),
        ({"classification": {"name": "GBM"}}, {"classification": {"name": "Non-GBM"}}, None),
        ({"classification": {"name": "gbm"}}, {"classification": {"name": "GBM deposit"}}, None),
        ({"classification": {"name": "GBM"}}, {}, None),
        ({"name": "GBM thin"}, {"name": "GBM thick"}, "gbm THIN"),
        ({"name": "Lamina densa"}, {"name": "GBM"}, "Lamina densa"),
    ],
)
def test_only_the_membrane_annotations_are_read(first, second, mask_class):
    mask = read_segmentation(create_geojson(first, second), SHAPE, mask_class=mask_class).mask
    np.testing.assert_array_equal(mask, (ROWS < 10) & (COLUMNS < 99))


def test_an_inverted_mask_is_invalid_until_the_background_value_is_chosen(tmp_path):
    valid, path = np.ones(SHAPE, bool), write_image(tmp_path, "inverted.png", np.uint8(255 * ~BAND))
    with raises_code("inverted_mask"):
        validate_mask(read_mask(path, SHAPE), valid)
    np.testing.assert_array_equal(read_mask(path, SHAPE, mask_class=0), BAND)
    crowded = (ROWS < 130) & (ROWS % 10 < 6)
    with raises_code("inverted_mask"):
        validate_mask(~crowded, valid)
    assert validate_mask((ROWS > 45) & (ROWS < 195), valid) is None  # one band at high magnification


@pytest.mark.parametrize(
    "encode", [encode_segmentation_png, lambda each: encode_segmentation_geojson(each).encode()]
)
def test_exclusions_and_refusal_round_trip_through_a_file(encode):
    exclusions = np.uint8(BAND * (COLUMNS < 90) * ExclusionReason.NON_GBM + BLOB * ExclusionReason.FOLD)
    result = read_segmentation(encode(Segmentation(BAND, exclusions, "Too unsure.", "low_confidence")), SHAPE)
    np.testing.assert_array_equal(result.mask, BAND)
    np.testing.assert_array_equal(result.exclusions, exclusions)
    assert (result.refusal, result.refusal_code) == ("Too unsure.", "low_confidence")
