"""Finding the micrograph that an annotation file, or a row of a Results table, belongs to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import MICROGRAPH_SUFFIXES
from gbmcore.imaging.discovery import MASK_TAG
from gbmcore.imaging.imagej import ROI_SUFFIX
from gbmcore.store.annotation_files import TargetImageRow
from gbmcore.study.importing.matching import FileIndex, normalize_path_parts

FINGERPRINT_DIGITS = 12
_EXPORTED_NAME = re.compile(rf"image-\d+-([0-9a-f]{{{FINGERPRINT_DIGITS}}})(?![0-9a-z])")
_PREFIX = re.compile(r"^(roiset|results|masks?)([._ -]+of)?[._ -]+")
_SUFFIX = re.compile(r"[._ -]+results$")
_GENERIC_NAME = re.compile(r"(roi ?set|rois?|results|masks?|annotations?|labels?)[ _(-]*\d*\)?")
_EXTENSIONS = "|".join(map(re.escape, MICROGRAPH_SUFFIXES))
_IMAGE_EXTENSION = re.compile(rf"(\.ome)?({_EXTENSIONS})$")
_SERIES_NAME = re.compile(rf"(.+(?:{_EXTENSIONS})) - .*")  # QuPath's name for an image: "scan.tif - Image0"
# FileIndex takes what follows the last dot for an extension, so every key gets this one.
_KEY_EXTENSION = ".key"


def format_export_stem(image: TargetImageRow) -> str:
    """Return a file stem that identifies `image` in any study, and holds nothing of its original name."""
    return f"image-{image['image_id']}-{image['fingerprint'][:FINGERPRINT_DIGITS]}"


def remove_image_extension(file_name: str) -> str:
    return re.sub(_IMAGE_EXTENSION.pattern, "", file_name, flags=re.IGNORECASE)


class ImageLookup:
    def __init__(self, images: Sequence[TargetImageRow], manual_matches: Mapping[str, int]) -> None:
        """`manual_matches` gives the image id for a name, and overrides every rule."""
        self.images = {image["image_id"]: image for image in images}
        self._manual_matches = manual_matches
        self._by_fingerprint = {image["fingerprint"][:FINGERPRINT_DIGITS]: image for image in images}
        self._patient_ids = {normalize_path_parts(image["patient_id"]) for image in images}
        self._index = FileIndex(
            (name + _KEY_EXTENSION, image["patient_id"], image)
            for image in images
            for name in {image["file_name"], remove_image_extension(image["file_name"])}
        )

    def find_image(self, path: str, label: str | None = None) -> TargetImageRow:
        """Return the image of the file `path` or of its row with `label`, or raise InvalidInputError."""
        if image := self.images.get(self._manual_matches.get(format_source_name(path, label), 0)):
            return image
        *directories, file_name = normalize_path_parts(path) or ("",)
        if (exported := _EXPORTED_NAME.match(file_name)) and exported[1] in self._by_fingerprint:
            return self._by_fingerprint[exported[1]]
        names = _iterate_label_names(label) if label else _iterate_file_names(directories, file_name)
        for name in filter(None, names):
            if candidates := self._index.find(name + _KEY_EXTENSION):
                return self._select_candidate(candidates, directories, name)
        raise InvalidInputError(
            "No micrograph in the study has this name. Add the micrograph first, or name the file as it.",
            code="unknown_image",
        )

    def _select_candidate(
        self, candidates: list[TargetImageRow], directories: list[str], name: str
    ) -> TargetImageRow:
        if named_ids := {(part,) for part in directories} & self._patient_ids:
            owner_id = candidates[0]["patient_id"]
            candidates = [
                each for each in candidates if normalize_path_parts(each["patient_id"]) in named_ids
            ]
            if not candidates:
                raise InvalidInputError(
                    f"The micrograph of this name belongs to patient {owner_id}, but the file is in another "
                    "patient's folder.",
                    code="image_of_other_biopsy",
                )
        parents = directories[:-1] if directories[-1:] == [name] else directories
        for depth in range(1, len(parents) + 1):
            path = "/".join([*parents[-depth:], name + _KEY_EXTENSION])
            # A name stored without directories matches every path, which is no evidence.
            image_ids = {
                each["image_id"]
                for each in self._index.find(path)
                if len(normalize_path_parts(each["file_name"])) > 1
            }
            candidates = [each for each in candidates if each["image_id"] in image_ids] or candidates
        candidates = [each for each in candidates if each["biopsy"].casefold() in directories] or candidates
        if len(candidates) > 1:
            raise InvalidInputError(
                f"{len(candidates)} micrographs have this name. Put the file in a folder named as its "
                "patient, or in the same subfolders as its micrograph.",
                code="ambiguous_image",
            )
        return candidates[0]


def format_source_name(path: str, label: str | None) -> str:
    return f"{path}: {label}" if label else path


def _iterate_label_names(label: str) -> Iterator[str]:
    title = (normalize_path_parts(label) or ("",))[-1]
    yield title
    yield _IMAGE_EXTENSION.sub("", title)


def _iterate_file_names(directories: list[str], file_name: str) -> Iterator[str]:
    """Yield the micrograph names that the file may stand for, the most literal first."""
    stem = PurePosixPath(file_name).stem
    is_generic = bool(_GENERIC_NAME.fullmatch(stem))
    # A single ROI is often numbered, and 1.roi in a micrograph's directory is not of the micrograph 1.tif.
    is_numbered_roi = file_name.endswith(ROI_SUFFIX) and not any(map(str.isalpha, stem))
    if is_generic or is_numbered_roi:
        yield from directories[-1:]
    if not is_generic:
        untagged = _SUFFIX.sub("", _PREFIX.sub("", MASK_TAG.sub("", stem)))
        yield from (stem, untagged, _SERIES_NAME.sub(r"\1", untagged), _IMAGE_EXTENSION.sub("", untagged))
    if file_name.endswith(ROI_SUFFIX):
        yield from directories[-1:]
