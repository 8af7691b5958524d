"""Biopsies of straight bands 10 nm a pixel, so that every thickness is known."""

from itertools import count

from benchmarks.support.band_study import add_band, create_band_mask, create_band_study, sign_in_reader
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.cohort.images import set_glomerulus
from gbmcore.study.jobs.scheduler import catch_up

WOMAN = {"sex": "female", "age_years": 40, "preparation": "resin"}
_seeds = count(100)


def add_glomeruli(study, patient_id, widths_px, **facts):
    """Add a glomerulus with one image for each of `widths_px`, and return the image ids."""
    images = [
        add_band(study, patient_id, next(_seeds), create_band_mask(width), **facts) for width in widths_px
    ]
    for number, image_id in enumerate(images, start=1):
        set_glomerulus(study, image_id, str(number))
    return images


def create_thickness_study(directory):
    """A: images 1 to 3 of 200, 300 and 400 nm, the first also drawn. B: image 4, 160 nm, from paraffin."""
    study = create_band_study(directory, patients="")
    add_glomeruli(study, "A", [20, 30, 40], **WOMAN)
    add_glomeruli(study, "B", [16], **WOMAN | {"preparation": "paraffin"})
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(20), base_id=None)
    catch_up(study)
    return study
