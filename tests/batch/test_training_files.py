"""Pairing and validating the files given to `gbm train`."""

import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from benchmarks.support.image_files import add_caption, create_texture, write_calibrated_tiff
from gbmcore.batch.training import pair_by_stem, train_model
from gbmcore.errors import GbmError
from gbmcore.imaging import encode_mask_png
from gbmcore.simulation.phantoms import ring
from tests.errors import raises_code


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_pairs(images, masks):
    return {
        image.name: mask.relative_to(masks).as_posix()
        for image, mask in pair_by_stem(images, masks).pairs.items()
    }


def test_images_and_masks_pair_by_stem(tmp_path):
    create_empty_files(tmp_path, "i/A.TIF", "i/b.1.tif", "i/p/c.jpg", "i/lone.tif")
    create_empty_files(tmp_path, "i/m/a.png", "i/m/b.1.mask.png", "i/m/p/c.geojson", "i/m/q/c.png")
    assert list_pairs(tmp_path / "i", tmp_path / "i/m") == {
        "A.TIF": "a.png",
        "b.1.tif": "b.1.mask.png",
        "c.jpg": "p/c.geojson",
    }
    assert [path.name for path in pair_by_stem(tmp_path / "i", tmp_path / "i/m").unpaired] == [
        "lone.tif",
        "c.png",
    ]
    create_empty_files(tmp_path, "one/a.png", "one/a.mask.png", "one/b.tif", "one/b_mask.tif")
    assert list_pairs(tmp_path / "one", tmp_path / "one") == {"a.png": "a.mask.png", "b.tif": "b_mask.tif"}


@pytest.mark.parametrize(
    ("names", "code"),
    [
        (("i/a.tif", "m/b.png"), "no_training_pairs"),
        (("i/a.tif", "m/a.png", "m/a.tif"), "several_masks_for_image"),
        (("i/p/a.tif", "i/q/a.tif", "m/a.png"), "several_images_for_mask"),
    ],
)
def test_unclear_pairs_are_refused_before_training(tmp_path, names, code):
    create_empty_files(tmp_path, *names)
    with raises_code(code):
        train_model(tmp_path / "i", tmp_path / "m", tmp_path / "model.onnx")


def test_a_captions_lettering_never_reaches_the_network(tmp_path, monkeypatch):
    pixels = add_caption(create_texture())
    write_calibrated_tiff(tmp_path / "a.tif", pixels, 10)
    (tmp_path / "a.mask.png").write_bytes(encode_mask_png(pixels < 100))
    recorder = SimpleNamespace(train_on_examples=lambda examples, *_, **__: examples)
    monkeypatch.setitem(sys.modules, "gbmcore.structures.gbm.training", recorder)
    (example,) = train_model(tmp_path, tmp_path, tmp_path / "model.onnx")
    np.testing.assert_array_equal(example.pixels[:240], create_texture())
    assert np.unique(example.pixels[240:]).tolist() == [round(create_texture().mean())]


@pytest.mark.parametrize(
    ("background", "membrane", "code"), [(255, 0, "inverted_mask"), (2, 1, "ambiguous_mask_class")]
)
def test_training_names_an_invalid_mask_before_it_starts(tmp_path, background, membrane, code):
    mask = ring(radius_px=100, width_px=20)
    write_calibrated_tiff(tmp_path / "b.tif", create_texture(shape=mask.shape), 10)
    cv2.imwrite(tmp_path / "b_mask.png", np.where(mask, membrane, background).astype(np.uint8))
    with pytest.raises(GbmError, match=r"b_mask\.png") as caught:
        train_model(tmp_path, tmp_path, tmp_path / "model.onnx")
    assert caught.value.code == code
