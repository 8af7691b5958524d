"""Choosing the core set, which readers draw, and the held-out set, on which no model is trained.

To prevent leakage, a patient on whom a model was trained cannot be held out, and a patient who was held
out when a training began stays held out.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import micrographs, patients, sets
from gbmcore.store.audit import AuditEntry
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

# Curti et al. drew 15 of their 89 images and held out 20.
PAPER_CORE_IMAGES, PAPER_HELD_OUT_IMAGES, PAPER_IMAGES = 15, 20, 89
MAX_IDS_IN_MESSAGE = 5


def suggest_set_sizes(image_count: int) -> tuple[int, int]:
    """Return the core and held-out image counts in the paper's fractions, the core capped at its size."""
    core_count = min(PAPER_CORE_IMAGES, math.ceil(image_count * PAPER_CORE_IMAGES / PAPER_IMAGES))
    return core_count, round(image_count * PAPER_HELD_OUT_IMAGES / PAPER_IMAGES)


def _shuffle[Item](items: Sequence[Item], seed: int) -> list[Item]:
    """Order `items` by a hash, which unlike a library's random generator is stable across versions."""
    order = sorted(range(len(items)), key=lambda index: hashlib.sha256(f"{seed} {index}".encode()).digest())
    return [items[index] for index in order]


def _rank_within_groups(groups: Iterable[Hashable]) -> list[int]:
    """Return, for each element of `groups`, the number of equal elements before it."""
    counts: Counter[Hashable] = Counter()
    ranks = []
    for group in groups:
        ranks.append(counts[group])
        counts[group] += 1
    return ranks


def _format_ids(patient_ids: Iterable[str]) -> str:
    sorted_ids = sorted(patient_ids)
    omitted_count = len(sorted_ids) - MAX_IDS_IN_MESSAGE
    return ", ".join(sorted_ids[:MAX_IDS_IN_MESSAGE]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


@require_roles(Role.COORDINATOR)
def list_memberships(study: Study) -> pd.DataFrame:
    """Return one row per patient, with the columns of `MembershipRow`."""
    import pandas as pd

    with study.read_transaction() as sql:
        return pd.DataFrame(sets.fetch_memberships(sql), columns=list(sets.MembershipRow.__annotations__))


@require_roles(Role.COORDINATOR)
def choose_core_set(study: Study, count: int, *, seed: int) -> list[int]:
    """Replace the core set with `count` images from as many patients as possible, and return their ids.

    Core images that have a mask or a draft are kept, even beyond `count`.
    """
    with study.transaction() as sql:
        candidates = _shuffle(sets.fetch_core_candidates(sql), seed)
        if not 0 <= count <= len(candidates):
            raise InvalidInputError(
                f"Choose between 0 and {len(candidates)} images, not {count}: the others are held out.",
                code="invalid_core_count",
            )
        kept = [image for image in candidates if image["core"] and image["is_annotated"]]
        ordered = kept + [image for image in candidates if not (image["core"] and image["is_annotated"])]
        ranks = _rank_within_groups(image["patient_id"] for image in ordered)
        added_indices = sorted(range(len(kept), len(ordered)), key=ranks.__getitem__)[
            : max(0, count - len(kept))
        ]
        selected = {image["image_id"] for image in kept} | {
            ordered[index]["image_id"] for index in added_indices
        }
        previous = {image["image_id"] for image in candidates if image["core"]}
        if selected != previous:
            set_core(study, sorted(previous - selected), core=False)
            set_core(study, sorted(selected))
            study.audit("choose core set", new={"count": count, "seed": seed})
    return sorted(selected)


@require_roles(Role.COORDINATOR)
def set_core(study: Study, image_ids: Sequence[int], *, core: bool = True) -> None:
    with study.transaction() as sql:
        images = micrographs.fetch_images(sql, image_ids)
        if core and (held_out_ids := {image["patient_id"] for image in images if image["held_out"]}):
            raise ConflictError(
                f"Images of held-out patients cannot join the core set: {_format_ids(held_out_ids)}.",
                code="held_out_image",
            )
        sets.set_core(sql, image_ids, core)
        study.audit_all(
            [
                AuditEntry("set core", image["patient_id"], image["image_id"], old=image["core"], new=core)
                for image in images
                if image["core"] != core
            ]
        )


@require_roles(Role.COORDINATOR)
def choose_held_out(study: Study, image_count: int, *, seed: int) -> list[str]:
    """Hold out whole patients, stratified by class, until they have at least `image_count` images.

    This replaces the previous selection, except for tested patients and for held-out sites, whose images
    are not counted. Patients who were trained on or have core images are not eligible.
    """
    with study.transaction() as sql:
        memberships = [row for row in sets.fetch_memberships(sql) if not row["external"]]
        selected = [row for row in memberships if row["by_hand"] and row["tested"]]
        eligible = [
            row
            for row in memberships
            if row["images"] and not (row["trained"] or row["tested"] or row["core_images"])
        ]
        eligible = _shuffle(eligible, seed)
        class_sizes, ranks = (
            Counter(row["gbm_class"] for row in eligible),
            _rank_within_groups(row["gbm_class"] for row in eligible),
        )
        selected_count = sum(row["images"] for row in selected)
        for index in sorted(
            range(len(eligible)),
            key=lambda index: (ranks[index] + 0.5) / class_sizes[eligible[index]["gbm_class"]],
        ):
            if selected_count >= image_count:
                break
            selected.append(eligible[index])
            selected_count += eligible[index]["images"]
        if selected_count < image_count:
            raise InvalidInputError(
                f"At most {selected_count} images can be held out, not {image_count}. The other patients "
                "were trained on, or have images in the core set.",
                code="invalid_held_out_count",
            )
        patient_ids = {row["patient_id"] for row in selected}
        previous = {row["patient_id"] for row in memberships if row["by_hand"]}
        if patient_ids != previous:
            hold_out_patients(study, sorted(previous - patient_ids), held_out=False)
            hold_out_patients(study, sorted(patient_ids))
            study.audit("choose held-out set", new={"images": image_count, "seed": seed})
    return sorted(patient_ids)


@require_roles(Role.COORDINATOR)
def hold_out_patients(study: Study, patient_ids: Sequence[str], *, held_out: bool = True) -> None:
    """Set `held_out` for `patient_ids`. A held-out patient's images leave the core set."""
    with study.transaction() as sql:
        memberships = {row["patient_id"]: row for row in sets.fetch_memberships(sql)}
        for patient_id in set(patient_ids) - memberships.keys():
            patients.fetch_patient(sql, patient_id)
            raise ConflictError(f"Patient {patient_id} has been withdrawn.", code="patient_withdrawn")
        rows = [memberships[patient_id] for patient_id in dict.fromkeys(patient_ids)]
        if not held_out and (
            external_ids := [row["patient_id"] for row in rows if row["external"] and not row["by_hand"]]
        ):
            raise ConflictError(
                f"These patients are held out with their whole site: {_format_ids(external_ids)}.",
                code="held_out_with_site",
            )
        changed = [row["patient_id"] for row in rows if row["by_hand"] != held_out]
        _check_split_change(
            changed,
            held_out=held_out,
            trained_ids={row["patient_id"] for row in rows if row["trained"]},
            tested_ids={row["patient_id"] for row in rows if row["tested"]},
        )
        sets.set_held_out(sql, changed, held_out)
        study.audit_all(
            [
                AuditEntry("hold out patient", patient_id, old=not held_out, new=held_out)
                for patient_id in changed
            ]
        )


@require_roles(Role.COORDINATOR)
def hold_out_site(study: Study, site: str, *, held_out: bool = True) -> None:
    """Set `held_out` for `site`, whose present and future patients then form an external test set."""
    with study.transaction() as sql:
        if (site in sets.fetch_held_out_sites(sql)) == held_out:
            return
        site_patient_ids = sets.fetch_site_patient_ids(sql, site)
        if held_out and not site_patient_ids:
            raise InvalidInputError(f"No patient comes from a site called {site}.", code="unknown_site")
        trained_ids = sets.fetch_training_patient_ids(sql)
        tested_ids = {
            row["patient_id"] for row in sets.fetch_memberships(sql) if row["tested"] and not row["by_hand"]
        }
        _check_split_change(
            site_patient_ids, held_out=held_out, trained_ids=trained_ids, tested_ids=tested_ids
        )
        sets.set_site_held_out(sql, site, held_out)
        study.audit("hold out site", subject=site, old=not held_out, new=held_out)


@require_roles(Role.COORDINATOR)
def list_held_out_sites(study: Study) -> list[str]:
    with study.read_transaction() as sql:
        return sorted(sets.fetch_held_out_sites(sql))


@require_roles(Role.COORDINATOR)
def update_held_out(study: Study, *, by_patient: Mapping[str, bool], by_site: Mapping[str, bool]) -> None:
    """Set whether each patient in `by_patient` and site in `by_site` is held out, in one transaction."""
    with study.transaction():
        for held_out in (False, True):
            hold_out_patients(
                study,
                [patient_id for patient_id in by_patient if by_patient[patient_id] == held_out],
                held_out=held_out,
            )
        for site, held_out in by_site.items():
            hold_out_site(study, site, held_out=held_out)


def _check_split_change(
    patient_ids: Iterable[str], *, held_out: bool, trained_ids: set[str], tested_ids: set[str]
) -> None:
    """Raise ConflictError if setting `held_out` would move a training or test patient across the split."""
    if held_out and (conflicts := trained_ids.intersection(patient_ids)):
        raise ConflictError(
            f"A model was trained on these patients, so they cannot be held out: {_format_ids(conflicts)}.",
            code="trained_patient",
        )
    if not held_out and (conflicts := tested_ids.intersection(patient_ids)):
        raise ConflictError(
            f"These patients have served as a model's test, so they stay held out: {_format_ids(conflicts)}.",
            code="tested_patient",
        )
