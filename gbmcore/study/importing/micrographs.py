"""Matching micrograph files to biopsies and adding them, with one outcome per file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gbmcore.errors import GbmError, InvalidInputError
from gbmcore.imaging import MICROGRAPH_SUFFIXES, PixelSize
from gbmcore.imaging.discovery import MASK_SUFFIX, OVERLAY_SUFFIX
from gbmcore.store import micrographs, patients, sheets
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.roster import select_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.importing.matching import Match, MatchBy, build_file_index, match_paths
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class ImportResult:
    file: str
    status: str  # ok, skipped or refused
    message: str
    reason_code: str | None = None  # the code of the error, if there was one


@require_roles(Role.COORDINATOR)
def get_image_list(study: Study) -> list[Match]:
    """Return the image list's entries for patients who are still in the study."""
    with study.read_transaction() as sql:
        listed, added = sheets.fetch_listed_images(sql), build_file_index(micrographs.fetch_all_images(sql))
    entries = []
    for row in listed:
        if not row["withdrawn"]:
            existing_images = added.find(row["file_name"], row["patient_id"])
            entries.append(
                Match(
                    row["file_name"],
                    row["patient_id"],
                    row["biopsy"],
                    row["glomerulus"],
                    arrived=bool(existing_images),
                )
            )
    return entries


@require_roles(Role.COORDINATOR)
def match_files(study: Study, files: Sequence[str], *, by: MatchBy | None = None) -> list[Match]:
    """Return the biopsy that each of `files`, given as relative paths, would be added to."""
    with study.read_transaction() as sql:
        biopsies, listed = patients.fetch_biopsy_labels(sql), get_image_list(study)
    return match_paths(files, biopsies, listed, by=by)


@require_roles(Role.COORDINATOR)
def resolve_biopsy_ids(study: Study, matches: Sequence[Match]) -> list[Match]:
    """Set `biopsy_id` on each match that names an enrolled biopsy, so that it survives a patient's rename."""
    biopsies = defaultdict(list)
    with study.read_transaction() as sql:
        for row in patients.fetch_biopsies(sql):
            biopsies[row["patient_id"]].append(row)

    def resolve_match(target: Match) -> Match:
        with suppress(InvalidInputError):  # add_matched_file reports it
            patient_id = target.patient_id or ""
            row = select_biopsy(patient_id, biopsies[patient_id], target.biopsy)
            return replace(target, biopsy_id=row["biopsy_id"])
        return target

    return [resolve_match(target) for target in matches]


@require_roles(Role.COORDINATOR)
def add_matched_file(study: Study, path: Path, target: Match, pixel_size: PixelSize | None) -> ImportResult:
    """Add the micrograph at `path` to `target`. `pixel_size` applies only if the file states no scale."""
    target = _refresh_match(study, target)
    if target.patient_id is None:
        return ImportResult(
            target.file, "refused", target.problem or "It names no patient.", "unmatched_file"
        )
    try:
        added = add_micrograph(
            study,
            path,
            target.patient_id,
            biopsy=target.biopsy,
            glomerulus=target.glomerulus,
            pixel_size=target.confirmed_scale or pixel_size,
            override_scale=target.confirmed_scale is not None,
            name=target.file,
            require_duplicate=target.arrived,
        )
    except GbmError as error:
        if _refresh_match(study, target) != target:  # the patient was renamed while the file was decoded
            return add_matched_file(study, path, target, pixel_size)
        return ImportResult(target.file, "refused", str(error), error.code)
    verb = "Added" if added.is_new else "Already there"
    message = f"{verb} as Image {added.image_id} of patient {target.patient_id}."
    if not added.has_scale:
        message += " Its scale must be given or confirmed before it is measured."
    return ImportResult(target.file, "ok" if added.is_new else "skipped", message)


def _refresh_match(study: Study, target: Match) -> Match:
    """Return `target` with the current id of the patient who owns `target.biopsy_id`."""
    if target.biopsy_id is None:
        return target
    with study.read_transaction() as sql:
        patient_id = patients.fetch_biopsy_owner(sql, target.biopsy_id)
    if patient_id is None:
        return Match(target.file, problem="Its biopsy has been removed from the study.")
    return replace(target, patient_id=patient_id)


def filter_micrograph_names(names: Iterable[str]) -> list[str]:
    """Return the `names` of micrographs, without sidecars, masks, overlays and hidden files."""
    return [
        name
        for name in names
        if PurePosixPath(name).suffix.lower() in MICROGRAPH_SUFFIXES
        and not PurePosixPath(name).name.startswith(".")
        and not name.lower().endswith((MASK_SUFFIX, OVERLAY_SUFFIX))
    ]
