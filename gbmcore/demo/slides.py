"""The demo's simulated slides, with simulated readers' readings and outlines."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from gbmcore.simulation.slides import SimulatedSlide, simulate_slide, write_pyramid
from gbmcore.structures.glomeruli.labels import LabelKind
from gbmcore.structures.glomeruli.objects import trace_area
from gbmcore.study.handle import Study
from gbmcore.study.roles import User
from gbmcore.study.slides.intake import add_slide
from gbmcore.study.slides.labelling import LabelChange, change_labels
from gbmcore.study.slides.readings import save_slide_reading

SLIDE_COUNT = 6
SHAPE, NM_PER_PX = (500, 1600), 2500.0
OUTLINE_STEP_PX = 8
IFTA_READING_SD = 0.05


def add_simulated_slide(
    study: Study, readers: Sequence[User], patient_id: str, index: int, directory: Path
) -> None:
    """Add slide `index`, which `readers` read by eye. The first of them outlines all but the last slide."""
    rng = np.random.default_rng(index)
    severity = rng.uniform(0.05, 0.55)
    slide = simulate_slide(
        index,
        shape=SHAPE,
        nm_per_px=NM_PER_PX,
        glomerulus_count=int(rng.integers(8, 17)),
        sclerotic_fraction=severity,
        ifta_fraction=severity * rng.uniform(0.6, 1.2),
    )
    write_pyramid(path := directory / f"simulated-{patient_id}-PAS.tif", slide.pixels, NM_PER_PX)
    slide_id = add_slide(study, path, patient_id)
    path.unlink()
    sclerotic_count = sum(each.is_sclerotic for each in slide.glomeruli)
    for reader in readers:
        save_slide_reading(
            study.with_user(reader),
            slide_id,
            glomerulus_count=len(slide.glomeruli) - int(rng.integers(2)),
            sclerotic_count=max(sclerotic_count + int(rng.integers(-1, 2)), 0),
            ifta_fraction=round(20 * max(rng.normal(slide.ifta_fraction, IFTA_READING_SD), 0)) / 20,
        )
    if index < SLIDE_COUNT - 1:  # the last is left to the visitor
        change_labels(study.with_user(readers[0]), slide_id, _list_true_labels(slide))


def _list_true_labels(slide: SimulatedSlide) -> list[LabelChange]:
    def trace_mask(mask: np.ndarray) -> shapely.Geometry:
        return trace_area(mask[::OUTLINE_STEP_PX, ::OUTLINE_STEP_PX], OUTLINE_STEP_PX).simplify(
            OUTLINE_STEP_PX
        )

    return [
        *(
            LabelChange(
                f"glomerulus-{index}",
                LabelKind.SCLEROTIC if each.is_sclerotic else LabelKind.GLOMERULUS,
                geometry=shapely.Point(each.center).buffer(each.radius_px, 6),
            )
            for index, each in enumerate(slide.glomeruli)
        ),
        LabelChange("cortex", LabelKind.CORTEX, geometry=trace_mask(slide.tissue)),
        LabelChange("ifta", LabelKind.IFTA, geometry=trace_mask(slide.mask == 3)),
        *(LabelChange(f"whole-{kind}", kind) for kind in (LabelKind.GLOMERULI_REGION, LabelKind.IFTA_REGION)),
    ]
