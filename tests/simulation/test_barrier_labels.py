"""The simulator's labels agree with each other, with the requested geometry and with the pixels."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import DepositSite, WallFlag
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.simulation import DECOYS, DISEASES, simulate_decoy, simulate_micrograph
from gbmcore.simulation.labels import CrossSections
from gbmcore.simulation.section import Section
from gbmcore.simulation.wall import Wall

NM_PER_PX = 20


@cache
def simulate_field(seed, nm_per_px=NM_PER_PX, side_px=256, **options):
    return simulate_micrograph(
        seed, thickness_nm=300, pixel_size=PixelSize(nm_per_px), shape=(side_px, side_px), **options
    )


def measure_epithelial_length_nm(field):
    inner = ndimage.gaussian_filter((field.membrane | field.tuft).astype(float), 1.5)
    contours = measure.find_contours(inner, 0.5)
    return sum(np.hypot(*np.diff(contour, axis=0).T).sum() for contour in contours) * NM_PER_PX


def create_straight_wall(tilt_degrees=0):
    """Return the cross-sections of a horizontal wall in rows 35 to 65 of a 100×400 field at 10 nm/px."""
    section = Section(np.random.default_rng(0), (100, 400), 10)
    depth_nm = (section.coordinates[0] - 50) * 10
    zeros = np.zeros_like(depth_nm)
    slope = zeros + np.tan(np.radians(tilt_degrees))
    return CrossSections(section, Wall(depth_nm, depth_nm - 150, -depth_nm - 150, slope, zeros))


@pytest.mark.parametrize("disease", DISEASES)
def test_the_labels_partition_the_membrane(disease):
    field = simulate_field(DISEASES.index(disease), typical=False, disease=disease)
    sites = field.barrier.deposits
    in_wall = (sites > 0) & (sites != DepositSite.MESANGIAL)
    assert field.membrane.any()
    assert np.array_equal(field.mask, field.membrane & (field.exclusions == 0))
    assert not field.exclusions[~field.membrane].any()
    assert field.exclusions[in_wall].all()
    assert field.tuft[sites == DepositSite.MESANGIAL].all()
    assert not (field.membrane & (field.tuft | field.lookalike)).any()
    assert not field.barrier.select_flagged(WallFlag.LAMELLATED)[~field.membrane].any()


@pytest.mark.parametrize("disease", ["none", "membranous II", "lupus"])
def test_slits_lie_on_the_epithelial_edge(disease):
    field = simulate_field(1, disease=disease, foot_process_width_nm=400)
    rows, cols = field.barrier.slits.round().astype(int).T
    assert len(rows) > 5
    for region in (field.membrane, ~(field.membrane | field.tuft)):
        assert ndimage.distance_transform_edt(~region)[rows, cols].max() <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("width_nm", "effaced_fraction"), [(300, 0), (600, 0), (300, 0.5)])
def test_the_slit_count_gives_the_requested_width(width_nm, effaced_fraction):
    options = {"side_px": 448, "foot_process_width_nm": width_nm, "effaced_fraction": effaced_fraction}
    fields = [simulate_field(seed, **options) for seed in range(5)]
    length_nm = sum(map(measure_epithelial_length_nm, fields)) * (1 - effaced_fraction)
    slit_count = sum(len(field.barrier.slits) for field in fields)
    # About 150 intervals with a coefficient of variation of 0.6 give a standard error of 5%.
    assert np.pi / 4 * length_nm / slit_count == pytest.approx(width_nm, rel=0.12)


def test_a_fully_effaced_wall_has_no_slits():
    assert simulate_field(1, effaced_fraction=1).barrier.slits.shape == (0, 2)


@pytest.mark.parametrize(
    ("disease", "site"),
    [
        ("membranous I", DepositSite.SUBEPITHELIAL),
        ("postinfectious", DepositSite.SUBEPITHELIAL),
        ("dense deposit", DepositSite.INTRAMEMBRANOUS),
        ("lupus", DepositSite.SUBENDOTHELIAL),
        ("iga", DepositSite.MESANGIAL),
    ],
)
def test_deposits_are_darker_than_the_membrane_and_lie_at_their_site(disease, site):
    fields = [simulate_field(seed, disease=disease) for seed in range(3)]
    fields = [field for field in fields if (field.barrier.deposits == site).any()]
    assert fields
    for field in fields:
        deposits = field.barrier.deposits == site
        normal = field.membrane & (field.barrier.deposits == 0)
        assert np.median(field.pixels[deposits]) < np.median(field.pixels[normal])
        to_tuft_px = ndimage.distance_transform_edt(~field.tuft)[deposits].mean()
        to_podocyte_px = ndimage.distance_transform_edt(field.tuft | field.membrane)[deposits].mean()
        if site != DepositSite.INTRAMEMBRANOUS:
            assert (to_podocyte_px < to_tuft_px) == (site == DepositSite.SUBEPITHELIAL)


def test_lamellated_membrane_is_measurable():
    field = simulate_field(1, disease="alport")
    assert field.barrier.select_flagged(WallFlag.LAMELLATED)[field.mask].mean() > 0.3


def test_a_typical_field_has_no_lesion_and_resolves_its_slits_unless_its_pixels_are_coarse():
    fine, coarse = simulate_field(1), simulate_field(1, nm_per_px=30)
    assert not fine.barrier.deposits.any()
    assert not fine.barrier.select_flagged(WallFlag.LAMELLATED | WallFlag.SLITS_UNRESOLVED).any()
    assert np.array_equal(coarse.barrier.select_flagged(WallFlag.SLITS_UNRESOLVED), coarse.membrane)


def test_deposits_exclude_whole_cross_sections_and_the_short_runs_between_them():
    cross_sections = create_straight_wall()
    deposits = np.zeros((100, 400), bool)
    deposits[60:65, np.r_[100:120, 160:180, 280:300]] = True  # 400 nm and 1,000 nm apart
    exclusions = cross_sections.label_exclusions(np.zeros((100, 400)), deposits)
    assert (exclusions[35:66, np.r_[100:180, 280:300]] == ExclusionReason.PREDICTED_DEPOSIT).all()
    assert not exclusions[:, np.r_[:95, 185:275, 305:400]].any()


@pytest.mark.parametrize(("tilt_degrees", "blur_nm", "is_unresolved"), [(50, 10, 0), (60, 10, 1), (0, 35, 1)])
def test_tilt_or_blur_leaves_slits_unresolved(tilt_degrees, blur_nm, is_unresolved):
    flags = create_straight_wall(tilt_degrees).label_flags(blur_nm, np.zeros((100, 400), bool))
    assert (flags[35:66] == is_unresolved * WallFlag.SLITS_UNRESOLVED).all()
    assert (flags[:35] == WallFlag.LUMINAL_SIDE).all()


@pytest.mark.parametrize("nm_per_px", [2, 60])
def test_the_smallest_field_is_simulated_at_extreme_scales(nm_per_px):
    size = {"pixel_size": PixelSize(nm_per_px), "shape": (64, 65)}
    for seed, disease in enumerate(DISEASES):
        thickness_nm = (60, 1500)[seed % 2]
        field = simulate_micrograph(seed, thickness_nm=thickness_nm, typical=False, disease=disease, **size)
        assert field.pixels.shape == field.barrier.flags.shape == (64, 65)
    for kind in DECOYS:
        assert simulate_decoy(0, kind, **size).pixels.shape == (64, 65)
