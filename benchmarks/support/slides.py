"""Phantom slides whose objects are flat colors, and a slide model that reads those colors."""

import cv2
import numpy as np
import shapely

from gbmcore.segmentation.slide_model import CELL_PX, SlideModelSettings, save_slide_model, standardize_colors
from gbmcore.segmentation.training.architecture import GraphBuilder
from gbmcore.simulation.slides import write_pyramid
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.slides.intake import add_slide

NM_PER_PX = 2000
SHAPE = (600, 1400)
COLORS = {
    None: (230, 170, 210),
    "glomerulus": (40, 170, 210),
    "sclerotic_glomerulus": (230, 170, 20),
    "ifta": (230, 10, 210),
}
ALL_CLASSES = tuple(COLORS)[1:]
TISSUE = shapely.box(96, 96, 1296, 496)
IFTA = shapely.box(96, 96, 336, 496)  # a fifth of the tissue
RADIUS_PX = 45
OPEN_CENTERS, SCLEROTIC_CENTERS = [(500, 200), (700, 380), (900, 200)], [(1150, 380)]  # (x, y)


def create_disc(center, radius_px=RADIUS_PX):
    return shapely.Point(center).buffer(radius_px)


def create_phantom(seed=0, *, open_centers=OPEN_CENTERS, sclerotic_centers=SCLEROTIC_CENTERS):
    pixels = np.full((*SHAPE, 3), 245, np.uint8)
    texture = cv2.resize(np.random.default_rng(seed).integers(20, size=(25, 75), dtype=np.uint8), (1200, 400))
    pixels[96:496, 96:1296] = COLORS[None]
    pixels[96:496, 96:336] = COLORS["ifta"]
    for name, centers in (("glomerulus", open_centers), ("sclerotic_glomerulus", sclerotic_centers)):
        for center in centers:
            cv2.circle(pixels, center, RADIUS_PX, COLORS[name], -1)
    pixels[96:496, 96:1296] += texture[..., None]
    return pixels


def write_color_model(path, classes=ALL_CLASSES, *, tile_px=1024):
    """Write a model that gives each cell the class with the nearest mean color."""
    colors = standardize_colors(np.float32([[COLORS[name] for name in (None, *classes)]]) / 255)[0]
    builder = GraphBuilder(np.random.default_rng(0))
    kernel = np.broadcast_to(2 * colors[..., None, None] / CELL_PX**2, (*colors.shape, CELL_PX, CELL_PX))
    logits = builder.add_weights("image", kernel, -(colors**2).sum(1), strides=[CELL_PX] * 2)
    settings = SlideModelSettings("fast", classes, 4000, None, tile_px, 16, 2800, 0.5, 0.8)
    save_slide_model(builder.create_model(3, logits, len(colors), output_stride=CELL_PX), settings, path)
    return path


def add_phantom(study, patient_id, seed=0, **fields):
    enrol_patients(study, Enrolment(patient_id, **fields))
    write_pyramid(path := study.folder.parent / f"slide-{seed}.tif", create_phantom(seed), NM_PER_PX)
    return add_slide(study, path, patient_id)
