from collections import Counter

import numpy as np
import pytest
from scipy import ndimage
from skimage.morphology import skeletonize

from gbmcore.imaging import PixelSize
from gbmcore.simulation import DECOYS, simulate_cohort, simulate_decoy, simulate_micrograph

FIELD = {"pixel_size": PixelSize(12), "shape": (320, 400)}


@pytest.mark.parametrize("thickness_nm", [150, 350, 800])
@pytest.mark.slow
def test_a_simulated_membrane_has_the_requested_thickness(thickness_nm):
    widths_px = []
    for seed in range(3):
        mask = simulate_micrograph(seed, thickness_nm=thickness_nm, **FIELD).mask
        widths_px.extend(2 * ndimage.distance_transform_edt(mask)[skeletonize(mask)] - 0.5)
    # The width varies by 8% along a loop, and this estimate is itself up to half a pixel off.
    assert np.median(widths_px) * 12 == pytest.approx(thickness_nm, rel=0.1)


@pytest.mark.slow
def test_the_seed_determines_the_image():
    first, repeated, other = (
        simulate_micrograph(seed, thickness_nm=300, typical=False, **FIELD).pixels for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("kind", DECOYS)
def test_a_decoy_has_contrast_and_an_empty_mask(kind):
    decoy = simulate_decoy(3, kind, **FIELD)
    assert decoy.pixels.std() > 2
    assert not decoy.mask.any()


def test_the_cohort_has_the_shape_of_the_papers():
    cohort = simulate_cohort(0)
    images = [image for patient in cohort for image in patient.images]
    assert Counter(patient.gbm_class for patient in cohort) == {"thin": 10, "normal": 21, "thick": 11}
    assert len(images) == 89
    assert len({image.pixel_size for image in images}) == 2
    by_class = {name: [p.thickness_nm for p in cohort if p.gbm_class == name] for name in ("thin", "normal")}
    assert max(by_class["thin"]) > min(by_class["normal"])


def test_a_cohort_has_deposits_only_on_request_and_wide_foot_processes_in_minimal_change_disease():
    plain, diseased = simulate_cohort(0), simulate_cohort(0, with_deposits=True)
    assert {image.disease for patient in plain for image in patient.images} == {"none"}
    assert [p.thickness_nm for p in plain] == [p.thickness_nm for p in diseased]
    membranous = [p for p in diseased if p.diagnosis == "Membranous nephropathy"]
    assert len(membranous) == 3
    assert membranous[0].images[0].render((256, 256)).barrier.deposits.any()
    effaced, intact = (
        [p.foot_process_width_nm for p in plain if p.diagnosis == diagnosis]
        for diagnosis in ("Minimal change disease", "Thin membrane disease")
    )
    assert min(effaced) > max(intact)


@pytest.mark.slow
def test_a_capsule_beside_the_tuft_is_apart_from_its_membrane():
    size = {"pixel_size": PixelSize(50), "shape": (128, 128)}
    fields = [simulate_micrograph(seed, thickness_nm=300, typical=False, **size) for seed in range(50)]
    capsule_fields = [field for field in fields if field.lookalike.any() and field.mask.any()]
    assert capsule_fields
    for field in capsule_fields:
        assert not ndimage.binary_dilation(field.lookalike, iterations=2)[field.membrane].any()
