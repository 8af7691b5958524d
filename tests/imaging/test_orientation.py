import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gbmcore.imaging import read_micrograph
from gbmcore.imaging.masks import read_segmentation
from gbmcore.imaging.orientation import align_mask

STORED = np.zeros((48, 64), np.uint8)
STORED[8:16, :40] = 255


def save_with_orientation(path, orientation):
    if path.suffix == ".tif":
        tifffile.imwrite(path, STORED, extratags=[(274, "H", 1, orientation)])
    else:
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(STORED).save(path, exif=exif, quality=100)
    return path


@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_with_the_same_tag_overlays_its_micrograph(tmp_path, suffix, orientation):
    micrograph = read_micrograph(save_with_orientation(tmp_path / f"a{suffix}", orientation))
    assert micrograph.orientation == orientation
    mask_path = save_with_orientation(tmp_path / "mask.tif", orientation)
    mask = read_segmentation(mask_path, STORED.shape, image_orientation=micrograph.orientation).mask
    np.testing.assert_array_equal(mask, micrograph.pixels > 127)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_alignment_agrees_with_pillow(tmp_path, orientation):
    with Image.open(save_with_orientation(tmp_path / "a.png", orientation)) as image:
        displayed = np.asarray(ImageOps.exif_transpose(image))
    aligned = align_mask(STORED, displayed.shape, mask_orientation=orientation, image_orientation=1)
    np.testing.assert_array_equal(aligned, displayed)
    untagged = displayed if orientation >= 5 else STORED
    aligned = align_mask(untagged, STORED.shape, mask_orientation=None, image_orientation=orientation)
    np.testing.assert_array_equal(aligned, STORED)
