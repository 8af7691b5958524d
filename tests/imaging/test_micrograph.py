import csv
import shutil

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.support.image_files import (
    IMAGE_WRITERS,
    add_caption,
    convert_to_uint16,
    create_texture,
    write_invalid_files,
)
from gbmcore.batch.measure_file import inspect_file
from gbmcore.imaging import Box, find_micrographs, read_micrograph
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared

CODES_BY_CAUSE = {
    "truncated": "corrupt_file",
    "empty": "empty_file",
    "not an image": "unsupported_format",
    "16,384": "image_too_large",
    "no such file": "file_not_found",
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_every_container_gives_the_same_image(tmp_path, name):
    grayscale = create_texture(low=30, high=220)
    IMAGE_WRITERS[name](tmp_path / name, grayscale)
    micrograph = read_micrograph(tmp_path / name)
    np.testing.assert_array_equal(micrograph.pixels, grayscale)
    assert (micrograph.pixel_size, micrograph.caption) == (None, None)


@needs_shared
@pytest.mark.parametrize("name", IMAGE_WRITERS)
@pytest.mark.slow
def test_a_real_palette_tiff_saved_again_is_the_same_image(tmp_path, name):
    original = SHARED / "micrographs/bologna.tif"
    with Image.open(original) as image:
        IMAGE_WRITERS[name](tmp_path / name, np.asarray(image.convert("L")))
    assert read_micrograph(tmp_path / name).fingerprint == read_micrograph(original).fingerprint


def test_the_fingerprint_ignores_a_caption_but_not_the_specimen(tmp_path):
    images = {
        "plain": create_texture(),
        "captioned": add_caption(create_texture()),
        "other": create_texture(1),
    }
    for name, pixels in images.items():
        cv2.imwrite(tmp_path / f"{name}.png", pixels)
    plain, captioned, other = (read_micrograph(tmp_path / f"{name}.png").fingerprint for name in images)
    assert plain == captioned != other


def test_hot_pixels_and_a_white_caption_do_not_flatten_a_camera_s_counts(tmp_path):
    grayscale = create_texture()
    counts = convert_to_uint16(add_caption(grayscale)) * 257
    counts[:240] = (
        1000 + 5 * convert_to_uint16(grayscale) + np.random.default_rng(0).integers(5, size=grayscale.shape)
    )
    counts[::40, ::40][:6] = 65_535
    tifffile.imwrite(tmp_path / "a.tif", counts)
    micrograph = read_micrograph(tmp_path / "a.tif")
    assert micrograph.caption == Box(240, 0, 300, 320)
    assert micrograph.pixels[:240].std() == pytest.approx(grayscale.std(), rel=0.2)


def test_missing_values_in_a_float_image_become_black(tmp_path):
    values = np.float32(create_texture()) * 3.7 - 200
    values[5, 5] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", values)
    pixels = read_micrograph(tmp_path / "a.tif").pixels
    assert pixels[5, 5] == 0
    assert np.corrcoef(pixels.ravel(), create_texture().ravel())[0, 1] > 0.999


@pytest.mark.slow
@needs_shared
def test_every_real_microscope_file_gets_its_status_and_scale():
    with (SHARED / "formats/expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        result = inspect_file(SHARED / "formats" / row["file"])
        assert result.status == row["expect"], row["file"]
        assert result.nm_per_px == (
            pytest.approx(float(row["nm_per_px"]), rel=0.01) if row["nm_per_px"] else None
        )
        if result.status != "refused":
            assert (result.width_px, result.height_px) == (int(row["width"]), int(row["height"]))


@needs_shared
@pytest.mark.parametrize("name", ["gatan_um.dm3", "tia_tem_1.ser", "velox_ceta.emd", "fei_haadf.mrc"])
def test_a_vendor_file_reads_alone_in_upper_case_and_is_refused_when_truncated(tmp_path, name):
    original = SHARED / "formats" / name
    copy = shutil.copyfile(original, tmp_path / f"[movie] {name.upper()}")
    assert read_micrograph(copy).pixel_size == read_micrograph(original).pixel_size
    copy.write_bytes(original.read_bytes()[:1200])
    with raises_code("corrupt_file"):
        read_micrograph(copy)


def test_invalid_files_are_refused_with_their_cause(tmp_path):
    for path, cause in (write_invalid_files(tmp_path) | {tmp_path / "absent.tif": "no such file"}).items():
        with raises_code(CODES_BY_CAUSE[cause]):
            read_micrograph(path)


def test_a_stack_is_refused_but_a_thumbnail_is_ignored(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([create_texture(), create_texture(1)]))
    with raises_code("image_stack"):
        read_micrograph(tmp_path / "stack.tif")
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(create_texture()[::4, ::4])
        tiff.write(create_texture())
    np.testing.assert_array_equal(read_micrograph(tmp_path / "a.tif").pixels, create_texture())


def test_a_directory_gives_micrographs_but_no_sidecars_outputs_or_hidden_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in (
        "a.TIF",
        "a.txt",
        "a.mask.png",
        "a.overlay.png",
        "._a.TIF",
        "sub/b_1.ser",
        "sub/b.emi",
        "c.csv",
    ):
        (tmp_path / name).touch()
    assert find_micrographs([tmp_path, tmp_path / "a.TIF"]) == [tmp_path / "a.TIF", tmp_path / "sub/b_1.ser"]
    named = [tmp_path / name for name in ("a.TIF", "a.txt", "c.csv", "a.mask.png")]
    assert find_micrographs(named) == [named[0], named[2]]
