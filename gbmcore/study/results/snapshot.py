"""A study's records at one revision, and the tables that follow from them without slow statistics."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from gbmcore import __version__
from gbmcore.store import results as stored
from gbmcore.store import slide_rounds
from gbmcore.store.clinical import fetch_clinical_values
from gbmcore.store.ranges import read_ranges
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study.handle import Study
from gbmcore.study.results.agreement import build_reading_tables
from gbmcore.study.results.caching import cache_by_revision
from gbmcore.study.results.cohort import add_magnifications, build_cohort_tables
from gbmcore.study.results.findings import build_biopsy_findings
from gbmcore.study.results.slides import build_slide_tables
from gbmcore.study.results.tables import Records, Selection, Tables, merge_tables
from gbmcore.study.review.rounds import build_round_table, get_paired_verdicts


@dataclass(frozen=True, eq=False)
class Snapshot:
    """All inputs of an analysis."""

    records: Records
    selection: Selection

    @cached_property
    def tables(self) -> Tables:
        records, selection = self.records, self.selection
        facts = {
            **records.summary,
            **convert_to_stored(selection),
            "software_version": __version__,
            **records.settings,
        }
        return merge_tables(
            {"study": pd.DataFrame([facts]), "rounds": records.rounds.drop(columns="model")},
            build_cohort_tables(records, selection.masks),
            {
                "biopsy_findings": build_biopsy_findings(records, selection.masks),
                "clinical_values": records.clinical,
            },
            build_slide_tables(records, selection.masks),
            build_reading_tables(records, unblinded=selection.unblinded),
        )


@cache_by_revision
def get_snapshot(study: Study, selection: Selection) -> Snapshot:
    """Read the study's records in one transaction."""
    with study.read_transaction() as sql:
        settings = study.settings
        records = Records(
            summary=stored.fetch_study_summary(sql),
            settings={
                "simulated": settings.simulated,
                "method": settings.method,
                "code_version": settings.code_version,
                "fix_and_accept": settings.fix_and_accept,
            },
            biopsies=stored.fetch_biopsies(sql),
            images=add_magnifications(stored.fetch_images(sql)),
            measurements=stored.fetch_measurements(sql),
            readings=stored.fetch_readings(sql),
            drawn_scores=stored.fetch_drawn_scores(sql),
            decided_patches=stored.fetch_decided_patch_counts(sql),
            paired_verdicts=get_paired_verdicts(study),
            rounds=build_round_table(study),
            ranges=read_ranges(sql),
            clinical=fetch_clinical_values(sql),
            findings=stored.fetch_findings(sql),
            slides=slide_rounds.fetch_figure_table(sql),
            slide_readings=slide_rounds.fetch_reading_table(sql),
            typed_findings=slide_rounds.fetch_typed_findings(sql),
        )
    return Snapshot(records, selection)
