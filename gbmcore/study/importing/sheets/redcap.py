"""REDCap exports, which spread one record over a row for each event and each repeat instance."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gbmcore.errors import InvalidInputError
from gbmcore.study.importing.sheets.columns import AMBIGUOUS_ID_HEADINGS, CLINICAL_KEY, Column
from gbmcore.study.parsers import BIOPSY_FIELDS, normalize_word

# Headings are compared with underscores as spaces and no leading "redcap", as in an export with labels.
_KEY_HEADINGS = ("event name", "repeat instrument", "repeat instance")
_MARKER = re.compile(r"redcap .+|repeat instance|repeat instrument|survey identifier|data access group")
_FORM_STATUS = re.compile(r"[a-z]\w*_complete|complete\?")
# A value of these fields cannot be shared by several biopsies.
_SINGLE_BIOPSY_FIELDS = frozenset({"age_years", "file", "glomerulus", "thickness_nm", "mad_nm"})
_BIOPSY_LEVEL_FIELDS = _SINGLE_BIOPSY_FIELDS | {"biopsy", *BIOPSY_FIELDS}

Values = dict[str, Any]


@dataclass(frozen=True)
class RowKey:
    record_id: str
    event: str
    instrument: str
    instance: str


@dataclass(frozen=True)
class Layout:
    """The column indices of a RowKey's fields, or None for those that the export lacks."""

    record_index: int
    event_index: int | None
    instrument_index: int | None
    instance_index: int | None

    @property
    def indices(self) -> tuple[int | None, ...]:
        return self.record_index, self.event_index, self.instrument_index, self.instance_index

    def read_key(self, cells: Sequence[str]) -> RowKey:
        record_id, event, instrument, instance = (
            "" if index is None or index >= len(cells) else cells[index].replace("\0", "").strip()
            for index in self.indices
        )
        return RowKey(
            record_id,
            normalize_word(event),
            normalize_word(instrument),
            normalize_word(instance).removesuffix(".0"),
        )


def detect_layout(header: Sequence[str], columns: Mapping[int, Column]) -> Layout | None:
    """Return the layout if `header`, whose recognised columns are `columns`, is that of a REDCap export."""
    headings = {index: cell.strip().casefold() for index, cell in enumerate(header) if cell.strip()}
    if len(headings) < 2:
        return None
    words = {index: heading.replace("_", " ") for index, heading in headings.items()}
    id_indices = [
        index
        for index, column in sorted(columns.items(), key=lambda item: item[1].rank)
        if column.field == "patient_id" and headings[index] not in AMBIGUOUS_ID_HEADINGS
    ]
    # An export with no events or repeats shows only in its last column. Any sheet may have such a heading,
    # so it counts only where no column is recognised as the id.
    has_form_status = not id_indices and _FORM_STATUS.fullmatch(headings[max(headings)])
    if not (has_form_status or any(map(_MARKER.fullmatch, words.values()))):
        return None
    record_index = min(headings)
    first_field = columns[record_index].field if record_index in columns else None
    if (
        first_field not in (None, "patient_id", "hospital_number", "biopsy")
        or _MARKER.fullmatch(words[record_index])
        or _FORM_STATUS.fullmatch(headings[record_index])
    ):  # the columns have been reordered
        if not id_indices:
            return None
        record_index = id_indices[-1]
    indices = {heading.removeprefix("redcap "): index for index, heading in words.items()}
    return Layout(record_index, *map(indices.get, _KEY_HEADINGS))


class Records:
    """Resolves the patient and the biopsy of each row from the other rows of its record."""

    def __init__(self, rows: Sequence[tuple[RowKey, Values]]) -> None:
        self._patient_ids: dict[str, set[str]] = defaultdict(set)
        self._biopsy_instruments: set[str] = set()
        events_by_field: dict[str, set[str]] = defaultdict(set)
        for key, values in rows:
            if "patient_id" in values:
                self._patient_ids[key.record_id].add(values["patient_id"])
            biopsy_fields = values.keys() & _BIOPSY_LEVEL_FIELDS
            if key.instance and (biopsy_fields or "biops" in key.instrument):
                self._biopsy_instruments.add(key.instrument)
            for name in biopsy_fields:
                events_by_field[name].add(key.event)
        # Events are separate biopsies only where they repeat a field; otherwise they hold different forms.
        self._biopsy_events = {
            event for events in events_by_field.values() if len(events) > 1 for event in events
        }
        self._labels: dict[str, dict[str, None]] = defaultdict(dict)  # ordered sets
        for key, values in rows:
            if label := self._get_label(key, values):
                self._labels[key.record_id][label] = None

    def resolve_row(self, key: RowKey, values: Values) -> list[Values]:
        """Return `values` with the patient id and biopsy label, once for each biopsy they describe."""
        if (
            key.instance
            and key.instrument not in self._biopsy_instruments
            and values.keys() <= {"patient_id", "site"}  # the data access group is on every row
        ):
            return []  # an instance of an unrelated instrument, such as medication
        patient_ids = self._patient_ids[key.record_id] if key.record_id else set()
        if len(patient_ids) > 1:
            raise InvalidInputError(
                f"Record {key.record_id} has the ids {', '.join(sorted(patient_ids))}. Make them agree.",
                code="conflicting_record_ids",
            )
        if patient_ids:
            values = values | {"patient_id": min(patient_ids)}
        if label := self._get_label(key, values):
            if key.instance and "biopsy" not in values and len(self._biopsy_instruments) > 1:
                raise InvalidInputError(
                    f"The instruments {', '.join(sorted(self._biopsy_instruments))} repeat separately, so an "
                    "instance number does not identify a biopsy. Give each row a label in a column “biopsy”.",
                    code="ambiguous_biopsy",
                )
            return [values | {"biopsy": label}]
        labels = [*self._labels[key.record_id]]
        if len(labels) > 1 and (fields := sorted(values.keys() & _SINGLE_BIOPSY_FIELDS)):
            raise InvalidInputError(
                f"Record {key.record_id} has the biopsies {', '.join(labels)}, and this row does not say to "
                f"which its {fields[0]} belongs. Move the value to that biopsy's row.",
                code="ambiguous_biopsy",
            )
        if CLINICAL_KEY in values and key.event in labels:
            labels = [key.event]
        elif not values.keys() & {*_BIOPSY_LEVEL_FIELDS, CLINICAL_KEY}:
            labels = labels[:1]
        return [values | {"biopsy": label} for label in labels] or [values]

    def _get_label(self, key: RowKey, values: Values) -> str:
        instance = key.instance if key.instrument in self._biopsy_instruments else ""
        is_biopsy_event = key.event in self._biopsy_events and (
            instance or values.keys() & _BIOPSY_LEVEL_FIELDS
        )
        return values.get("biopsy") or f"{key.event if is_biopsy_event else ''} {instance}".strip()
