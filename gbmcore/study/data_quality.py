"""Data-quality checks: the findings that prevent a complete and current result for a patient."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from gbmcore.statistics.ranges import MIN_GLOMERULI
from gbmcore.store import quality
from gbmcore.store.quality import BiopsyCoverageRow
from gbmcore.study.handle import Study
from gbmcore.study.importing.micrographs import get_image_list
from gbmcore.study.roles import Role, require_roles

FINDING_COLUMNS = ["kind", "patient_id", "biopsy", "image_id", "detail"]


class Check(NamedTuple):
    title: str
    why: str


CHECKS = {  # in order of priority
    "erasure": Check(
        "Erasure not finished", "It was interrupted, so the patient's files may still be on disk."
    ),
    "duplicate patient": Check(
        "Hospital number used twice",
        "One person under two ids could be both trained and tested on. Give one id a second biopsy, move the "
        "images to it, and withdraw the other.",
    ),
    "unreadable": Check("Image cannot be read", "Adding the same micrograph again restores its files."),
    "no scale": Check("No scale", "These images are not measured until they have a scale."),
    "doubtful scale": Check(
        "Scale in doubt", "These images are not measured until somebody confirms a scale."
    ),
    "caption": Check(
        "Caption to confirm", "A strip of the image is excluded from measurement. Check that it is a caption."
    ),
    "stale": Check(
        "Stale result",
        "A mask, scale or caption has changed. The old number is hidden until the image is measured again, "
        "which happens automatically.",
    ),
    "not measurable": Check(
        "Not measurable",
        "No thickness could be measured on these images. Have a pathologist draw them, or leave them out.",
    ),
    "not arrived": Check(
        "Listed file not added", "The image list names these files, but they have not been added."
    ),
    "no images": Check("No micrographs", "These biopsies have nothing to measure."),
    "few glomeruli": Check(
        "Too few glomeruli",
        f"A result should be based on at least {MIN_GLOMERULI} glomeruli. Add micrographs, or record which "
        "glomerulus each one shows.",
    ),
    "no class": Check(
        "No class", "These biopsies are measured, but cannot be used to train or test the classifier."
    ),
    "details": Check("Details missing", "A reference range needs the age, the sex and the preparation."),
}


@require_roles(Role.COORDINATOR)
def list_findings(study: Study) -> pd.DataFrame:
    """Return one row per finding, with the columns `FINDING_COLUMNS`. `kind` is a key of `CHECKS`."""
    with study.read_transaction() as sql:
        findings, biopsies = quality.fetch_findings(sql), quality.fetch_biopsy_coverage(sql)
        missing_files = [entry for entry in get_image_list(study) if not entry.arrived]
    for finding in findings:
        prefix = "The same as " if finding["kind"] == "duplicate patient" else ""
        finding["detail"] = prefix + (finding["detail"] or "")
    rows = [
        *(tuple(finding.values()) for finding in findings),
        *(
            (kind, biopsy["patient_id"], biopsy["biopsy"], None, detail)
            for biopsy in biopsies
            for kind, detail in _check_biopsy(biopsy)
        ),
        *(("not arrived", entry.patient_id, entry.biopsy, None, entry.file) for entry in missing_files),
    ]
    table = pd.DataFrame(rows, columns=FINDING_COLUMNS).astype({"image_id": "Int32"})
    return table.sort_values(["patient_id", "biopsy", "image_id"], kind="stable", ignore_index=True)


def _check_biopsy(biopsy: BiopsyCoverageRow) -> Iterator[tuple[str, str]]:
    """Yield the kind and the detail of each finding on `biopsy`."""
    image_count, unlabelled_count = biopsy["image_count"], biopsy["unlabelled_count"]
    if image_count == 0:
        yield "no images", ""
    elif biopsy["glomerulus_count"] < MIN_GLOMERULI:
        detail = f"Glomerulus not recorded for {unlabelled_count} of {image_count} images"
        yield "few glomeruli", detail if unlabelled_count else "One glomerulus"
    if biopsy["gbm_class"] is None:
        yield "no class", ""
    details = {"age": biopsy["age_years"], "sex": biopsy["sex"], "preparation": biopsy["preparation"]}
    if missing_details := [name for name, value in details.items() if value is None]:
        yield "details", f"No {', '.join(missing_details)}"
