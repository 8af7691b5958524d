"""Simulated studies of any size, made quickly: seven patients go through the real pipeline, and are copied.

The copies are rows over the same stored files, each patient with a thickness of their own.
"""

import shutil
from pathlib import Path

from PIL import Image

from benchmarks.support.users import create_user_study
from gbmcore.simulation import simulate_cohort
from gbmcore.store.catalogue import find_columns
from gbmcore.study.annotation import calipers
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.cohort import sets
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import Study, create_study, open_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review import rounds
from gbmcore.study.review.assignments import assign_images
from gbmcore.study.review.models import ensure_starter_model
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from gbmcore.study.roles import Role
from gbmcore.study.settings import change_settings

PATIENTS = 7  # with 15 images: six copies are the paper's 42 patients, and 90 images for its 89
COPIES_AT_1X = 6
ROUNDS = 3
READERS = ("Simulated reader 1", "Simulated reader 2")
ID_STRIDE = 100_000  # between one copy's ids and the next's
_COPIED_IDS = {"biopsy_id", "image_id", "mask_id", "parent_id", "verdict_id", "approval_id", "audit_id"}


def create_seed_study(directory: Path) -> Study:
    """Create a study with drawn masks, manual readings and three double-read rounds, the last open."""
    study = create_study(directory / "seed", simulated=True)
    change_settings(study, readers_per_image=2)
    readers = [create_user_study(study, Role.PATHOLOGIST, name=name) for name in READERS]
    cohort = simulate_cohort(0)
    by_class = {
        name: [each for each in cohort[5:] if each.gbm_class == name] for name in ("thin", "normal", "thick")
    }
    patients = [cohort[0], *(each for members in by_class.values() for each in members[:2])]
    truths = {}
    for patient in patients:
        facts = ("sex", "site", "age_years", "preparation", "diagnosis", "gbm_class")
        enrol_patients(
            study, Enrolment(patient.patient_id, **{name: getattr(patient, name) for name in facts})
        )
        for image in patient.images:
            truth, path = image.render(), directory / f"{image.seed}.png"
            Image.fromarray(truth.pixels).save(path, compress_level=1)
            added = add_micrograph(
                study, path, patient.patient_id, glomerulus=image.glomerulus, pixel_size=image.pixel_size
            )
            truths[added.image_id] = truth.mask, image.thickness_nm / image.pixel_size.nm_per_px
    images = list(truths)
    sets.hold_out_patients(study, [patients[-1].patient_id])
    sets.set_core(study, images[:3])
    for image in (*images[:2], images[-1]):
        save_mask(readers[0], image, truths[image][0], base_id=None)
    for number, reader in enumerate(readers):
        for image in images[number :: number + 1][:10]:
            lines = {
                str(n): ((9.0 * n, 0.0), (9.0 * n, truths[image][1] * (0.9 + n / 70 + number / 30)))
                for n in range(15)
            }
            calipers.record_lines(reader, image, lines)
            calipers.finish_reading(reader, image)
    assign_images(study, images[3:], list(READERS), "review", readers_each=2)
    for number in range(ROUNDS):
        if number:
            rounds.close_round(study)
            rounds.open_round(study, ensure_starter_model(study))
        catch_up(study)
        for reader in readers:
            _submit_reviews(reader, images[3 : -2 if number < ROUNDS - 1 else 8], number)
    catch_up(study)
    study.database.release()
    return study


def _submit_reviews(reader: Study, images: list[int], number: int) -> None:
    for image in images:
        review = open_review(reader, image)
        verdicts = [
            Verdict(patch, "accept" if (patch + image + number) % 3 == 0 else "reject")
            for patch in review.asked
        ]
        if verdicts:
            record_verdicts(reader, review.round, image, verdicts, prediction_id=review.prediction_id)


def create_enlarged_study(seed: Study, directory: Path, *, times: int) -> Study:
    """Copy `seed` to `directory`, and replicate its rows to `times` the cohort of Curti et al."""
    study = open_study(shutil.copytree(seed.folder, directory))
    with study.transaction() as sql:
        every_column = find_columns(sql, ".*")
        for table in {table for table, _ in find_columns(sql, "patient_id|biopsy_id|image_id")}:
            names = [name for owner, name in every_column if owner == table]
            changes = [f"{name} + copy * {ID_STRIDE} AS {name}" for name in _COPIED_IDS.intersection(names)]
            changes += [
                f"{name} || '-' || copy AS {name}"
                for name in {"patient_id", "fingerprint"}.intersection(names)
            ]
            sql.execute(
                f"INSERT INTO {table} SELECT t.* REPLACE ({', '.join(changes)}) FROM {table} t, range(1, ?) "
                "r(copy)",
                times * COPIES_AT_1X,
            )
        # Up to a quarter thinner or thicker, so that the classes overlap and the SVM has real work.
        spread = "(0.75 + hash(biopsy_id) % 1000 / 2000)"
        lengths = [name for table, name in find_columns(sql, ".*_nm") if table == "measurements"]
        sql.execute(
            f"UPDATE measurements m SET {', '.join(f'{name} = {name} * {spread}' for name in lengths)} "
            "FROM images i WHERE i.image_id = m.image_id"
        )
        sql.execute(
            f"UPDATE caliper_lines c SET end_col = end_col * {spread} FROM images i WHERE i.image_id = "
            "c.image_id"
        )
    study.database.release()
    return study
