"""Matching a micrograph to a patient by the image list, its subdirectory or its file name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from gbmcore.biopsy.file_names import parse_glomerulus
from gbmcore.errors import InvalidInputError
from gbmcore.imaging import PixelSize

_BIOPSY = re.compile(r"(?<![^\W_])b(?:iopsy|x)?[ _-]?(\d+)(?![^\W_])")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


class MatchBy(Enum):
    LIST = "Image list"
    SUBFOLDER = "Subfolder"
    FILE_NAME = "File name"


@dataclass(frozen=True)
class Match:
    """The patient and biopsy of a file or, in `problem`, the reason why they are unknown."""

    file: str
    patient_id: str | None = None
    biopsy: str | None = None
    glomerulus: str | None = None
    by: MatchBy | None = None
    problem: str | None = None
    arrived: bool = False  # the listed file has been imported
    biopsy_id: int | None = None  # set by resolve_biopsy_ids
    confirmed_scale: PixelSize | None = None  # replaces whatever the file states


def normalize_path_parts(file: str) -> tuple[str, ...]:
    """Split `file` into case-folded NFC parts: Windows and macOS ignore case, and macOS may use NFD."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", file).casefold())
    return tuple(part.strip() for part in parts if part.strip() not in ("", "."))


class FileIndex[Record]:
    """Finds records by path. Either path may omit leading directories, and one may omit the extension."""

    def __init__(self, records: Iterable[tuple[str, str, Record]]) -> None:
        """Index each (path, patient id, record) under three keys, since many files can share a name."""
        self._buckets: dict[tuple[object, ...], list[tuple[tuple[str, ...], Record]]] = defaultdict(list)
        for file, patient_id, record in records:
            if parts := normalize_path_parts(file):
                stem = _EXTENSION.sub("", parts[-1])
                for key in ((stem,), (stem, patient_id), (stem, parts[-2:-1])):
                    self._buckets[key].append((parts, record))

    def find(self, file: str, patient_id: str | None = None) -> list[Record]:
        """Return the records, of `patient_id` if given, that match `file` over the most directories."""
        parts = normalize_path_parts(file) or ("",)
        stem = _EXTENSION.sub("", parts[-1])
        keys: list[tuple[object, ...]] = [(stem,)]
        if patient_id is not None:
            keys = [(stem, patient_id)]
        elif len(parts) > 1:
            keys = [(stem, parts[-2:-1]), (stem, ())]
        records_by_depth: dict[int, list[Record]] = defaultdict(list)
        for other_parts, record in (entry for key in keys for entry in self._buckets.get(key, ())):
            depth = min(len(parts), len(other_parts))
            is_same_name = parts[-1] == other_parts[-1] or stem in (parts[-1], other_parts[-1])
            if is_same_name and parts[-depth:-1] == other_parts[-depth:-1]:
                records_by_depth[depth].append(record)
        return records_by_depth[max(records_by_depth)] if records_by_depth else []


def build_file_index[Row: Mapping[str, Any]](rows: Iterable[Row]) -> FileIndex[Row]:
    """Index `rows` by their `file_name` and `patient_id`."""
    return FileIndex((row["file_name"], row["patient_id"], row) for row in rows)


def match_paths(
    files: Sequence[str],
    biopsies: Mapping[str, Sequence[str]],
    image_list: Iterable[Match],
    *,
    by: MatchBy | None = None,
) -> list[Match]:
    """Match the relative paths `files` to patients, given each patient's labels in `biopsies`.

    If `by` is None, the image list is tried first, then subdirectories, then file names. An ambiguous path
    gets a `problem`.
    """
    matcher = _Matcher(
        biopsies, FileIndex((entry.file, entry.patient_id or "", entry) for entry in image_list)
    )
    matches = [matcher.match_file(file, by) for file in files]
    directories_by_entry = defaultdict(set)
    for file, match in zip(files, matches, strict=True):
        if match.by is MatchBy.LIST:
            directories_by_entry[match].add(normalize_path_parts(file)[:-1])
    return [
        Match(file, problem="Files of this name are in several folders. Give the folder in the image list.")
        if len(directories_by_entry.get(match, ())) > 1
        else replace(match, file=file)
        for file, match in zip(files, matches, strict=True)
    ]


class _Matcher:
    def __init__(self, biopsies: Mapping[str, Sequence[str]], image_list: FileIndex[Match]) -> None:
        self.biopsies, self.image_list = biopsies, image_list
        self.ids = {patient_id.casefold(): patient_id for patient_id in biopsies}

    def match_file(self, file: str, by: MatchBy | None) -> Match:
        strategies = {
            MatchBy.LIST: self._match_by_list,
            MatchBy.SUBFOLDER: self._match_by_subdirectory,
            MatchBy.FILE_NAME: self._match_by_file_name,
        }
        try:
            for strategy in [by] if by else MatchBy:
                if result := strategies[strategy](file, strict=by is None):
                    return replace(result, by=strategy)
        except InvalidInputError as error:
            return Match(file, problem=str(error))
        return Match(
            file,
            problem="No enrolled patient is named by the image list, its folder or its file name.",
        )

    def _match_by_list(self, file: str, *, strict: bool) -> Match | None:
        directory_ids = self._find_directory_patients(file)
        entries = (directory_ids and self.image_list.find(file, directory_ids[0])) or self.image_list.find(
            file
        )
        if directory_ids:  # an entry whose file is imported does not apply in another patient's directory
            entries = [entry for entry in entries if entry.patient_id in directory_ids or not entry.arrived]
        if len({(entry.patient_id, entry.biopsy) for entry in entries}) > 1:
            raise InvalidInputError(
                "The image list gives this name to several biopsies. Add the folder to it.",
                code="ambiguous_list_entry",
            )
        if strict and entries and directory_ids and entries[0].patient_id not in directory_ids:
            raise InvalidInputError(
                f"The image list gives it to {entries[0].patient_id}, but it is in the folder of "
                f"{directory_ids[0]}.",
                code="list_contradicts_directory",
            )
        return entries[0] if entries else None

    def _find_directory_patients(self, file: str) -> list[str]:
        """Return the patient ids that are directory names in `file`, outermost first."""
        patient_ids: list[str] = []
        for directory in normalize_path_parts(file)[:-1]:
            is_biopsy = patient_ids and directory in map(str.casefold, self.biopsies[patient_ids[0]])
            if directory in self.ids and not is_biopsy and self.ids[directory] not in patient_ids:
                patient_ids.append(self.ids[directory])
        return patient_ids

    def _match_by_subdirectory(self, file: str, *, strict: bool) -> Match | None:
        patients = self._find_directory_patients(file)
        if not patients:
            return None
        parts = normalize_path_parts(file)
        if strict:  # a number in a file name is often a counter, so it does not contradict the directory
            named_ids = [
                patient_id
                for patient_id, _ in self._find_named_patients(parts[-1])
                if not patient_id.isdigit()
            ]
            patients += [patient_id for patient_id in named_ids if patient_id not in patients]
        if len(patients) > 1:
            raise InvalidInputError(
                f"Its path names both {patients[0]} and {patients[1]}.", code="ambiguous_patient"
            )
        patient_key = patients[0].casefold()
        trailing_parts = [
            part.removeprefix(patient_key) if part != patient_key and part == parts[-1] else part
            for part in parts
        ]
        return self._create_match(file, patients[0], trailing_parts[parts.index(patient_key) + 1 :])

    def _find_named_patients(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield each patient id that is a whole token of `name`, with the remainder of the name."""
        stem = _EXTENSION.sub("", name)
        words = list(re.finditer(r"[^\W_]+", stem))
        consumed_length = 0
        for first, word in enumerate(words):
            for last in reversed(words[first:] if word.start() >= consumed_length else []):
                candidate = stem[word.start() : last.end()]
                # The 003 of img_003.tif is a counter: an id of digits alone counts only at the start.
                if candidate in self.ids and (first == 0 or not candidate.isdigit()):
                    consumed_length = last.end()
                    yield self.ids[candidate], f"{stem[: word.start()]} {stem[consumed_length:]}"
                    break

    def _match_by_file_name(self, file: str, *, strict: bool) -> Match | None:
        named_ids = dict(self._find_named_patients((normalize_path_parts(file) or ("",))[-1]))
        if len(named_ids) > 1:
            raise InvalidInputError(
                f"Its name holds the ids of several patients: {', '.join(named_ids)}.",
                code="ambiguous_patient",
            )
        if not named_ids:
            return None
        ((patient_id, remainder),) = named_ids.items()
        if strict and patient_id.isdigit() and not remainder.strip():
            raise InvalidInputError(
                f"Its name may be patient {patient_id}, or only a counter. Name it in an image list, "
                "put it in a folder named as the patient, or choose to match by file name.",
                code="ambiguous_patient",
            )
        return self._create_match(file, patient_id, [remainder])

    def _create_match(self, file: str, patient_id: str, trailing_parts: Sequence[str]) -> Match:
        """Read the biopsy and glomerulus from `trailing_parts`, which follow the patient id in the path."""
        remainder, labels = "/".join(trailing_parts), self.biopsies[patient_id]
        mentioned_labels = {
            *trailing_parts[:-1],
            *_BIOPSY.findall(remainder),
            *(match[0] for match in _BIOPSY.finditer(remainder)),
        }
        biopsies = (
            labels
            if len(labels) == 1
            else [label for label in labels if label.casefold() in mentioned_labels]
        )
        if len(biopsies) != 1:
            raise InvalidInputError(
                f"Patient {patient_id} has the biopsies {', '.join(labels)}. Put the file in a subfolder "
                "named as its biopsy, or name it in an image list.",
                code="ambiguous_biopsy",
            )
        return Match(file, patient_id, biopsies[0], parse_glomerulus(remainder))
