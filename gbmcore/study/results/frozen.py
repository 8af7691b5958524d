"""Immutable copies of an analysis, stored under a name."""

from dataclasses import dataclass
from datetime import datetime

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import frozen as stored
from gbmcore.store.results import fetch_patient_ids
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.results.caching import cache_by_revision
from gbmcore.study.results.live import Analysis, compute_full_analysis
from gbmcore.study.results.tables import Selection
from gbmcore.study.roles import Role, require_roles

OUTDATED_INTERVALS = (
    "This analysis was frozen by version 0.3.0 or earlier, whose intervals are too narrow for small groups. "
    "Freeze a new one to quote intervals."
)


@dataclass(frozen=True)
class FrozenAnalysis:
    analysis_id: int
    name: str
    frozen_by: str
    frozen_at: datetime
    patients: int
    erased: int  # patients erased since freezing: their rows are deleted, but summaries include them
    withdrawn: int  # patients withdrawn since freezing: their rows remain

    @property
    def caution(self) -> str | None:
        sentences = [
            (self.erased, "since erased: their own rows are gone, but the summaries still count them"),
            (self.withdrawn, "since withdrawn, whom its summaries still count"),
        ]
        cautions = [
            f"This analysis used patients ({count}) {description}."
            for count, description in sentences
            if count
        ]
        return " ".join(cautions) or None


@require_roles(Role.COORDINATOR, Role.PI)
def freeze_analysis(study: Study, name: str, selection: Selection) -> None:
    """Store the full live analysis under `name`. Raise ConflictError if that name exists in any case."""
    if not (label := parsers.parse_label(name)):
        raise InvalidInputError("Give the analysis a name.", code="missing_analysis_name")
    tables = compute_full_analysis(study, selection).tables
    if tables["patients"].empty:
        raise ConflictError("There is nothing to freeze: the study has no patients yet.", code="no_patients")
    rows = stored.encode_rows(tables)
    with study.transaction() as sql:
        if any(each.name.casefold() == label.casefold() for each in list_frozen_analyses(study)):
            raise ConflictError(
                f"An analysis is already frozen as {label}. Choose another name.",
                code="duplicate_analysis_name",
            )
        if not fetch_patient_ids(sql).issuperset(tables["patients"]["patient_id"]):
            raise ConflictError(
                "A patient left the study while the analysis was computed. Freeze it again.",
                code="patient_removed",
            )
        stored.insert_analysis(sql, label, study.user.name, tables, rows)
        study.audit("freeze analysis", subject=label, new=convert_to_stored(selection))


@require_roles(Role.COORDINATOR, Role.PI)
def list_frozen_analyses(study: Study) -> list[FrozenAnalysis]:
    with study.read_transaction() as sql:
        return [FrozenAnalysis(**row) for row in stored.fetch_analyses(sql)]


@require_roles(Role.COORDINATOR, Role.PI)
def load_frozen_analysis(study: Study, name: str) -> Analysis:
    """Return the analysis frozen as `name`, or raise InvalidInputError."""
    analyses = list_frozen_analyses(study)
    for each in analyses:
        if each.name == name:
            return _read_analysis(study, each)
    names = ", ".join(each.name for each in analyses) or "none"
    raise InvalidInputError(
        f"No analysis is frozen as {name}. Frozen so far: {names}.", code="unknown_analysis"
    )


@cache_by_revision
def _read_analysis(study: Study, frozen: FrozenAnalysis) -> Analysis:
    with study.read_transaction() as sql:
        tables = stored.fetch_tables(sql, frozen.analysis_id)
    cautions = [frozen.caution, None if "range_verdict" in tables["patients"] else OUTDATED_INTERVALS]
    caution = " ".join(filter(None, cautions)) or None
    facts = tables["study"].assign(frozen_at=f"{frozen.frozen_at:%Y-%m-%d %H:%M} UTC", caution=caution)
    return Analysis(tables | {"study": facts})
