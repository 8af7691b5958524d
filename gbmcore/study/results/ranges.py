"""The laboratory's own reference ranges."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.statistics.ranges import (
    LABORATORY_SOURCE,
    PUBLISHED,
    Ranges,
    ReferenceRange,
    check_no_overlap,
    correct_source,
)
from gbmcore.store.ranges import fetch_sites, read_ranges, write_ranges
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

_RANGES_CHANGED = "Nothing was replaced, because somebody else has just changed the ranges. Check them first."


def parse_range(
    estimator: str,
    sex: str | None,
    *,
    ages: tuple[str, str],
    limits: tuple[str, str],
    source: str,
    site: str | None = None,
) -> ReferenceRange:
    """Parse form fields into a range: `ages` in years and `limits` in nanometres, each as (low, high)."""
    first, last = map(parsers.parse_age_years, ages)
    low_nm, high_nm = (parsers.parse_thickness_nm(text, "nm") for text in limits)
    if first is None or last is None or low_nm is None or high_nm is None:
        raise InvalidInputError("Give both ages and both limits.", code="incomplete_range")
    if first % 1 or last % 1:
        raise InvalidInputError(
            "Give the ages in whole years. A range up to 8 covers everyone who is not yet 9.",
            code="fractional_age",
        )
    return ReferenceRange(
        estimator, sex, int(first), int(last), low_nm, high_nm, parsers.parse_label(source) or "", site
    )


@require_roles(*Role)
def get_reference_ranges(study: Study) -> tuple[ReferenceRange, ...]:
    with study.read_transaction() as sql:
        return read_ranges(sql)


@require_roles(Role.COORDINATOR, Role.PI)
def list_sites(study: Study) -> list[str]:
    with study.read_transaction() as sql:
        return fetch_sites(sql)


@require_roles(Role.COORDINATOR, Role.PI)
def change_range(
    study: Study, *, old: ReferenceRange | None = None, new: ReferenceRange | None = None
) -> None:
    """Replace `old`, as the user last saw it, with `new`. With only one of them, it is added or removed.

    Repeating a change does nothing. Raise ConflictError if somebody else has changed `old` meanwhile.
    """
    new = new and correct_source(new)
    with study.transaction():
        ranges = get_reference_ranges(study)
        if old and old not in ranges:
            is_applied = new in ranges if new else find_successor(ranges, old) is None
            if not is_applied:
                raise ConflictError(
                    "Your change was not saved, because somebody else has changed or removed this range.",
                    code="range_changed",
                )
        others = [each for each in ranges if each not in (old, new)]
        _replace_ranges(study, [*others, new] if new else others)


def convert_derived_range(row: pd.Series) -> ReferenceRange:
    """Return the range of a `row` of the table `derived_ranges`, with its limits in whole nanometres."""
    if pd.notna(row["note"]):
        raise InvalidInputError(row["note"], code="range_not_derivable")
    sex, site = (None if pd.isna(row[name]) else row[name] for name in ("sex", "site"))
    ages = int(row["from_age_years"]), int(row["to_age_years"])
    limits_nm = round(row["lower_limit_nm"]), round(row["upper_limit_nm"])
    source = f"{LABORATORY_SOURCE}, from {row['patients']} normal patients"
    return ReferenceRange(row["estimator"], sex, *ages, *limits_nm, source, site)


@require_roles(Role.COORDINATOR, Role.PI)
def adopt_range(study: Study, new: ReferenceRange, *, expected: Ranges) -> None:
    """Add `new`, and narrow the ranges that it overlaps to the patients whom it does not cover.

    Raise ConflictError if those ranges differ from the ones in `expected`, which the user last saw.
    """
    with study.transaction():
        ranges = get_reference_ranges(study)
        if new not in ranges and set(filter(new.overlaps, ranges)) != set(filter(new.overlaps, expected)):
            raise ConflictError(_RANGES_CHANGED, code="range_changed")
        _replace_ranges(study, [new, *(part for each in ranges for part in _subtract_range(each, new))])


def _subtract_range(old: ReferenceRange, new: ReferenceRange) -> Iterator[ReferenceRange]:
    """Yield the parts of `old` that `new` does not overlap."""
    if not old.overlaps(new):
        yield old
    elif old.sex is None and new.sex is not None:
        for sex in parsers.SEXES:
            yield from _subtract_range(replace(old, sex=sex), new)
    else:
        if old.from_age_years < new.from_age_years:
            yield replace(old, to_age_years=new.from_age_years - 1)
        if old.to_age_years > new.to_age_years:
            yield replace(old, from_age_years=new.to_age_years + 1)


def find_successor(ranges: Ranges, old: ReferenceRange) -> ReferenceRange | None:
    """Return the first of `ranges` that covers patients of `old` by the same estimator."""
    return next(filter(old.overlaps, ranges), None)


@require_roles(Role.COORDINATOR, Role.PI)
def restore_published_ranges(study: Study, *, expected: Ranges | None = None) -> None:
    """Replace all ranges. Raise ConflictError if they differ from `expected`, which the user last saw."""
    with study.transaction():
        if expected is not None and set(get_reference_ranges(study)) not in (set(expected), set(PUBLISHED)):
            raise ConflictError(_RANGES_CHANGED, code="range_changed")
        _replace_ranges(study, PUBLISHED)


def _replace_ranges(study: Study, ranges: Ranges) -> None:
    check_no_overlap(ranges)
    with study.transaction() as sql:
        before = read_ranges(sql)
        if set(before) != set(ranges):
            write_ranges(
                sql, sorted(ranges, key=lambda r: (r.site or "", r.estimator, r.sex or "", r.from_age_years))
            )
            study.audit(
                "change reference ranges",
                old=[convert_to_stored(each) for each in before if each not in ranges],
                new=[convert_to_stored(each) for each in ranges if each not in before],
            )
