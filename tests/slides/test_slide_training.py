"""The labels, networks and augmentation of the two slide recipes."""

import cv2
import numpy as np
import pytest
import shapely

from benchmarks.support import slides as phantom
from benchmarks.support.slides import NM_PER_PX, SHAPE, create_disc
from gbmcore.batch.slide_training import read_class_mask
from gbmcore.imaging.onnx_session import create_session
from gbmcore.imaging.slide import open_slide
from gbmcore.segmentation.slide_model import SlideClass, parse_classes, standardize_colors
from gbmcore.segmentation.training import resnet
from gbmcore.segmentation.training.device import configure_environment
from gbmcore.structures.glomeruli.examples import (
    BACKGROUND_BIT,
    CLASS_BITS,
    UNLABELLED,
    find_taught_classes,
    list_output_bits,
)
from gbmcore.structures.glomeruli.labels import LabelKind, LabelledSlide, LabelOrigin, SlideLabel
from gbmcore.structures.glomeruli.regions import cut_examples
from tests.errors import raises_code

OPEN, SCLEROTIC, IFTA = CLASS_BITS.values()


def test_only_complete_regions_teach_background(slide_path):
    outlines = [
        (LabelKind.GLOMERULI_REGION, LabelOrigin.DRAWN, shapely.box(0, 0, 800, 600)),
        (LabelKind.IFTA_REGION, LabelOrigin.DRAWN, shapely.box(0, 300, 1000, 600)),
        (LabelKind.IFTA, LabelOrigin.DRAWN, phantom.IFTA),
        (LabelKind.GLOMERULUS, LabelOrigin.DRAWN, create_disc((500, 200))),
        (LabelKind.SCLEROTIC, LabelOrigin.CLICKED, create_disc((700, 380))),
    ]
    labelled = LabelledSlide(SHAPE, [SlideLabel(str(index), *each) for index, each in enumerate(outlines)])
    (example,) = cut_examples(open_slide(slide_path), NM_PER_PX, labelled, "fast", max_count=1)
    expected = {
        (500, 200): OPEN,
        (700, 380): SCLEROTIC,
        (745, 380): UNLABELLED,  # the uncertain ring around a click
        (400, 200): BACKGROUND_BIT | IFTA,
        (400, 400): BACKGROUND_BIT,
        (200, 400): IFTA,
        (900, 400): UNLABELLED - IFTA,
        (900, 200): UNLABELLED,
    }
    factor = NM_PER_PX / example.nm_per_px
    assert {(x, y): example.labels[int(y * factor), int(x * factor)] for x, y in expected} == expected
    assert find_taught_classes([example]) == tuple(SlideClass)


def test_untaught_classes_join_the_glomerulus_or_the_background():
    assert list_output_bits([SlideClass.GLOMERULUS]).tolist() == [BACKGROUND_BIT | IFTA, OPEN | SCLEROTIC]
    assert list_output_bits([SlideClass.IFTA]).tolist() == [UNLABELLED - IFTA, IFTA]


@pytest.mark.parametrize("names", ["", "tubule", "ifta,ifta", "sclerotic_glomerulus"])
def test_invalid_classes_are_refused(names):
    with raises_code("invalid_classes"):
        parse_classes(names)


def test_mask_values_must_be_classes(tmp_path):
    cv2.imwrite(path := tmp_path / "a.png", np.uint8([[0, 255]]))
    assert read_class_mask(path, (1, 2), 1).tolist() == [[0, 1]]
    with raises_code("unknown_mask_value"):
        read_class_mask(path, (1, 2), 2)
    with raises_code("mask_size_mismatch"):
        read_class_mask(path, (2, 1), 1)


@pytest.mark.slow
def test_ported_resnet_classifies_a_cat():
    from skimage.data import chelsea

    builder = resnet.ResNetBuilder(resnet.RESNET_18, None)
    features = builder.add_stage(builder.add_stem(), 1)
    for number in (2, 3, 4):
        features = builder.add_stage(features, number, stride=2)
    session = create_session(builder.create_model(3, features, 512, output_stride=32).SerializeToString())
    batch = standardize_colors(np.float32(chelsea()) / 255).transpose(2, 0, 1)[None]
    pooled = session.run(None, {"image": batch})[0].mean((0, 2, 3))
    assert (
        281 <= np.argmax(builder.tensors["fc.weight"] @ pooled + builder.tensors["fc.bias"]) <= 285
    )  # ImageNet's cats


@pytest.mark.slow
def test_deeplab_has_an_output_stride_of_eight():
    session = create_session(resnet.create_deeplab_graph(3, None).SerializeToString())
    assert session.run(None, {"image": np.zeros((1, 3, 32, 48), np.float32)})[0].shape == (1, 3, 4, 6)


@pytest.mark.slow
def test_keras_computes_what_onnx_runtime_does_with_the_written_weights():
    configure_environment()
    from gbmcore.segmentation.training.network import GraphNetwork

    builder = resnet.ResNetBuilder(resnet.RESNET_18, None)
    features = builder.add_pretrained(builder.add_stem(), "layer2.0.conv1", "layer2.0.bn1", stride=2)
    logits = builder.add_convolution(features, (3, 128, 3), dilation=2)
    graph = builder.create_model(3, logits, 3, output_stride=8)
    network, images = (
        GraphNetwork(graph, is_relative=True),
        np.random.default_rng(0).normal(size=(1, 64, 80, 3)).astype(np.float32),
    )
    network.convolutions[1].kernel.assign(1.5 * network.convolutions[1].kernel)
    network.write_weights(graph)
    expected = create_session(graph.SerializeToString()).run(None, {"image": images.transpose(0, 3, 1, 2)})[0]
    np.testing.assert_allclose(
        np.asarray(network(images)), expected.transpose(0, 2, 3, 1), atol=1e-3 * np.abs(expected).max()
    )


@pytest.mark.slow
def test_ginley_augmentation_follows_the_supplement():
    configure_environment()
    from gbmcore.structures.glomeruli import ginley_recipe

    has_class = np.arange(12)[:, None] < [6, 2]  # half of the patches have one class, and a sixth the other
    assert ginley_recipe.count_augmentations(has_class).tolist() == [6] * 2 + [2] * 4 + [1] * 6
    rng, color = np.random.default_rng(0), np.float32([[[0.4, 0.6, 0.8]]])
    hues = [
        cv2.cvtColor(ginley_recipe.shift_hue_and_gamma(color, rng), cv2.COLOR_RGB2HSV)[0, 0, 0]
        for _ in range(400)
    ]
    assert np.std(hues) / 360 == pytest.approx(0.025, rel=0.15)
    grids = np.array([ginley_recipe.create_warp_grid(16, rng)[0] for _ in range(100)])
    assert np.isfinite(grids).all()
    assert (grids[:, 0, 0] > 0).mean(0) == pytest.approx([0.5, 0.5], abs=0.15)
