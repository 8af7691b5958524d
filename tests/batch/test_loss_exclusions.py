"""`gbm train` gives no loss to the same pixels as a study."""

from unittest import mock

import numpy as np

from benchmarks.support.image_files import create_texture, write_calibrated_tiff
from gbmcore.batch.training import train_model
from gbmcore.imaging import encode_segmentation_png
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation


def test_a_models_exclusion_spares_the_background_and_a_readers_does_not(tmp_path):
    pixels = create_texture(0)
    mask, exclusions = np.zeros(pixels.shape, bool), np.zeros(pixels.shape, np.uint8)
    mask[100:130] = True
    exclusions[80:150, :50] = ExclusionReason.LOW_CONFIDENCE
    exclusions[80:150, 50:100] = ExclusionReason.FOLD
    exclusions[80:150, 100:150] = ExclusionReason.OBLIQUE
    expected = np.zeros_like(mask)
    expected[100:130, :50] = expected[80:150, 50:100] = True
    segmentation = Segmentation(mask, exclusions)
    assert np.array_equal(segmentation.select_loss_excluded(), expected)

    write_calibrated_tiff(tmp_path / "a.tif", pixels, 10)
    (tmp_path / "a.mask.png").write_bytes(encode_segmentation_png(segmentation))
    training = mock.Mock()
    with mock.patch.dict("sys.modules", {"gbmcore.structures.gbm.training": training}):
        train_model(tmp_path, tmp_path, tmp_path / "model.onnx")
    [example] = training.train_on_examples.call_args.args[0]
    assert np.array_equal(example.labelled, ~expected)
