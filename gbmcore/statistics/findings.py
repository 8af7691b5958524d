"""The findings of the filtration barrier besides its thickness: foot processes, deposits and lamellation.

Each holds only additive totals, so one type describes an image and a pooled biopsy, and an image that is too
small for a value of its own still counts in its biopsy. docs/barrier.md defines every value.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging.barrier import DepositSite

WIDTH_FACTOR = math.pi / 4  # the literature's correction for the angle at which a foot process is cut
# Our own limit. It equals a width of 1,571 nm, just over the 1,500 nm of Deegens 2008, Kidney Int 74:1568.
MIN_EFFACED_RUN_NM = 2000.0
MIN_RESOLVED_LENGTH_NM = MIN_EFFACED_RUN_NM  # a shorter edge cannot show effacement
MIN_WALL_LENGTH_NM = 1000.0
# Sethi 2014, Clin Kidney J 7:531: segmental cases had 20 to 60% effacement, and diffuse ones 80% or more.
MIN_SEGMENTAL_FRACTION, MIN_DIFFUSE_FRACTION = 0.2, 0.8
MIN_LAMELLATION_FRACTION = 0.05  # our own limit; a short split stretch occurs in normal walls
# The principal values, which are attributes of Findings, and the finding that gives each.
FINDING_BY_FIELD = {
    "slit_count": "foot_processes",
    "foot_process_width_nm": "foot_processes",
    "effacement_fraction": "foot_processes",
    "deposit_fraction": "deposits",
    "lamellation_fraction": "lamellation",
}
FINDING_FIELDS = tuple(FINDING_BY_FIELD)
OPTIONAL_FEATURES = FINDING_FIELDS[1:]  # those that describe a biopsy, whatever the length that was sampled


class MetricRow(TypedDict):
    """One stored total of one finding."""

    finding: str  # a key of FINDING_TYPES
    metric: str
    value: float
    unit: str


def _store_metric(metric: str, unit: str = "nm") -> Any:
    """Declare an additive field that is stored as a row with `metric` and `unit`."""
    return field(default=0, metadata={"metric": metric, "unit": unit})


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The totals of one kind of finding over `image_count` images."""

    wall_length_nm: float = _store_metric("wall_length")  # the peripheral wall, along its medial axis
    image_count: int = 1
    reviewed_image_count: int = 0

    @property
    def is_proposal(self) -> bool:
        """Whether any image's labels come from a model and have not been checked by a reader."""
        return self.reviewed_image_count < self.image_count

    @property
    def is_empty(self) -> bool:
        return not any(getattr(self, each.name) for each in fields(self) if each.metadata)

    @property
    def error(self) -> NotMeasurableError | None:
        """The reason why the totals give no value, or None."""
        return _create_wall_error(MIN_WALL_LENGTH_NM) if self.wall_length_nm < MIN_WALL_LENGTH_NM else None

    def _compute_wall_fraction(self, length_nm: float) -> float | None:
        return None if self.error else min(length_nm / self.wall_length_nm, 1.0)


@dataclass(frozen=True, kw_only=True)
class FootProcesses(Finding):
    """Filtration slits along the part of the wall's epithelial edge on which slits can be resolved."""

    resolved_length_nm: float = _store_metric("resolved_length")
    slit_count: int = _store_metric("slit_count", "count")
    effaced_length_nm: float = _store_metric("effaced_length")

    @property
    def error(self) -> NotMeasurableError | None:
        if self.resolved_length_nm >= MIN_RESOLVED_LENGTH_NM:
            return None
        if self.wall_length_nm < 1.25 * MIN_RESOLVED_LENGTH_NM:  # the edge of a bend is shorter than its axis
            return _create_wall_error(MIN_RESOLVED_LENGTH_NM)
        return NotMeasurableError(
            f"Filtration slits can be resolved along less than {MIN_RESOLVED_LENGTH_NM / 1000:g} µm of the "
            "wall. The rest is cut obliquely, blurred or at too low a magnification.",
            code="slits_unresolved",
        )

    @property
    def is_width_lower_bound(self) -> bool:
        """Whether there is no slit, so that one foot process is at least as long as the whole edge."""
        return self.slit_count == 0

    @property
    def width_nm(self) -> float | None:
        return None if self.error else WIDTH_FACTOR * self.resolved_length_nm / max(self.slit_count, 1)

    @property
    def effacement_fraction(self) -> float | None:
        return None if self.error else min(self.effaced_length_nm / self.resolved_length_nm, 1.0)

    @property
    def effacement_extent(self) -> Literal["none", "segmental", "diffuse"] | None:
        if (fraction := self.effacement_fraction) is None:
            return None
        if fraction >= MIN_DIFFUSE_FRACTION:
            return "diffuse"
        return "segmental" if fraction >= MIN_SEGMENTAL_FRACTION else "none"


@dataclass(frozen=True, kw_only=True)
class Deposits(Finding):
    """The length of wall with a deposit at any site and at each. Mesangial deposits lie outside the wall."""

    length_nm: float = _store_metric("deposit_length")
    subepithelial_length_nm: float = _store_metric("subepithelial_length")
    intramembranous_length_nm: float = _store_metric("intramembranous_length")
    subendothelial_length_nm: float = _store_metric("subendothelial_length")
    mesangial_area_nm2: float = _store_metric("mesangial_area", "nm2")

    @property
    def fraction(self) -> float | None:
        return self._compute_wall_fraction(self.length_nm)

    @property
    def site_fractions(self) -> dict[DepositSite, float | None]:
        """The fraction of the wall at each of its three sites. One stretch can count at several."""
        return {
            DepositSite.SUBEPITHELIAL: self._compute_wall_fraction(self.subepithelial_length_nm),
            DepositSite.INTRAMEMBRANOUS: self._compute_wall_fraction(self.intramembranous_length_nm),
            DepositSite.SUBENDOTHELIAL: self._compute_wall_fraction(self.subendothelial_length_nm),
        }

    @property
    def sites(self) -> list[DepositSite]:
        """The sites that have deposits: those of the wall by descending fraction, then the mesangium."""
        if self.error:
            return []
        fractions = {site: fraction for site, fraction in self.site_fractions.items() if fraction}
        wall_sites = sorted(fractions, key=lambda site: -fractions[site])
        return [*wall_sites, DepositSite.MESANGIAL] if self.mesangial_area_nm2 else wall_sites

    @property
    def is_present(self) -> bool | None:
        return None if self.error else bool(self.sites)


@dataclass(frozen=True, kw_only=True)
class Lamellation(Finding):
    """The length of wall whose lamina densa is split into layers."""

    length_nm: float = _store_metric("lamellated_length")

    @property
    def fraction(self) -> float | None:
        return self._compute_wall_fraction(self.length_nm)

    @property
    def is_present(self) -> bool | None:
        return None if self.fraction is None else self.fraction >= MIN_LAMELLATION_FRACTION


# The keys are stored, and are the attributes of Findings.
FINDING_TYPES: dict[str, type[Finding]] = {
    "foot_processes": FootProcesses,
    "deposits": Deposits,
    "lamellation": Lamellation,
}


@dataclass(frozen=True)
class Findings:
    """The findings of an image or a biopsy. One that nobody has labelled is None.

    Each of FINDING_FIELDS is None if its finding is refused; `get_error` says why.
    """

    foot_processes: FootProcesses | None = None
    deposits: Deposits | None = None
    lamellation: Lamellation | None = None

    @property
    def slit_count(self) -> int | None:
        finding = self.foot_processes
        return finding.slit_count if finding and not finding.error else None

    @property
    def foot_process_width_nm(self) -> float | None:
        return self.foot_processes.width_nm if self.foot_processes else None

    @property
    def effacement_fraction(self) -> float | None:
        return self.foot_processes.effacement_fraction if self.foot_processes else None

    @property
    def deposit_fraction(self) -> float | None:
        return self.deposits.fraction if self.deposits else None

    @property
    def lamellation_fraction(self) -> float | None:
        return self.lamellation.fraction if self.lamellation else None

    @property
    def labelled(self) -> dict[str, Finding]:
        """The findings that are not None, by key of FINDING_TYPES."""
        return {name: finding for name in FINDING_TYPES if (finding := getattr(self, name))}

    @property
    def has_values(self) -> bool:
        return any(not finding.error for finding in self.labelled.values())

    @property
    def is_proposal(self) -> bool:
        """Whether any finding that has a value is a proposal."""
        return any(finding.is_proposal and not finding.error for finding in self.labelled.values())

    def get_error(self, name: str) -> NotMeasurableError | None:
        """Return why the finding `name`, a key of FINDING_TYPES, has no value, or None if it has one."""
        if finding := self.labelled.get(name):
            return finding.error
        return NotMeasurableError("Neither a model nor a reader has labelled this.", code="not_labelled")

    def to_columns(self) -> dict[str, Any]:
        """Return the value of each of FINDING_COLUMNS."""
        foot_processes = self.foot_processes or FootProcesses()
        deposits = self.deposits or Deposits()
        errors = {name: self.get_error(name) for name in FINDING_TYPES}
        return {
            **{name: getattr(self, name) for name in FINDING_FIELDS},
            **{f"{site.name.lower()}_fraction": value for site, value in deposits.site_fractions.items()},
            "mesangial_deposits": None if deposits.error else DepositSite.MESANGIAL in deposits.sites,
            "wall_length_nm": None if deposits.error else deposits.wall_length_nm,
            "resolved_length_nm": None if foot_processes.error else foot_processes.resolved_length_nm,
            **{f"{name}_reason_code": error.code if error else None for name, error in errors.items()},
        }

    def to_rows(self) -> list[MetricRow]:
        return [
            MetricRow(
                finding=name,
                metric=each.metadata["metric"],
                value=float(getattr(finding, each.name)),
                unit=each.metadata["unit"],
            )
            for name, finding in self.labelled.items()
            for each in fields(finding)
            if each.metadata
        ]

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> Findings:
        """Return one image's findings from its MetricRows, which may also have a boolean `reviewed`."""
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        for row in rows:
            value = round(row["value"]) if row["unit"] == "count" else row["value"]
            values[row["finding"]][_FIELD_NAMES[row["finding"], row["metric"]]] = value
            values[row["finding"]]["reviewed_image_count"] = int(row.get("reviewed", False))
        findings: dict[str, Any] = {name: FINDING_TYPES[name](**totals) for name, totals in values.items()}
        return cls(**findings)


_FIELD_NAMES = {
    (name, each.metadata["metric"]): each.name
    for name, finding_type in FINDING_TYPES.items()
    for each in fields(finding_type)
    if each.metadata
}


def _create_wall_error(min_length_nm: float) -> NotMeasurableError:
    return NotMeasurableError(
        f"Too little peripheral capillary wall is shown; at least {min_length_nm / 1000:g} µm is needed.",
        code="too_little_wall",
    )


FINDING_COLUMNS = tuple(Findings().to_columns())  # the fields of `gbm measure` and of exported tables
