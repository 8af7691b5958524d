"""The wording of foot processes, deposits and lamellation, shared by every page and the PDF."""

import math
from dataclasses import dataclass

from gbmcore.imaging.barrier import DepositSite
from gbmcore.statistics.findings import (
    FINDING_BY_FIELD,
    MIN_EFFACED_RUN_NM,
    Deposits,
    Findings,
    FootProcesses,
)

FINDING_NAMES = {"foot_processes": "Foot processes", "deposits": "Deposits", "lamellation": "Lamellation"}
METRIC_NAMES = {
    "foot_process_width_nm": "Foot-process width",
    "effacement_fraction": "Effacement",
    "deposit_fraction": "Deposits",
    "lamellation_fraction": "Lamellation",
}
PROPOSAL_CAUTION = "Proposed by a model trained on simulated micrographs. Not yet checked by a pathologist."
DEFINITIONS = (
    "Foot-process width is π/4 × the length of the epithelial edge ÷ the number of filtration slits, where "
    "slits can be resolved. Effacement is the fraction of that edge in slit-free runs of "
    f"{MIN_EFFACED_RUN_NM / 1000:g} µm or more; this definition is our own and is not validated. Deposits "
    "and lamellation are fractions of the peripheral capillary wall's length."
)
NOT_ASSESSED = "Not assessed"


@dataclass(frozen=True)
class FindingLine:
    """One row of a table of findings. `detail` gives the basis of `value`, or the reason why it has none."""

    finding: str  # a key of FINDING_NAMES
    label: str
    value: str
    detail: str
    has_value: bool = True
    is_proposal: bool = False

    @property
    def status(self) -> str:
        return ("Proposal" if self.is_proposal else "Checked") if self.has_value else ""


def format_percent(fraction: float) -> str:
    """Format `fraction` as a whole percentage, without rounding a small one to 0%."""
    return "under 1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def get_display_factor(metric: str) -> int:
    """Return the factor from a value of `metric`, a key of METRIC_NAMES, to nanometres or percent."""
    return 1 if metric.endswith("_nm") else 100


def format_metric_title(metric: str) -> str:
    return f"{METRIC_NAMES[metric]} ({'nm' if metric.endswith('_nm') else '% of length'})"


def format_metric(metric: str, value: float) -> str:
    """Format a statistic of `metric`, which may be negative or NaN, with its unit."""
    if math.isnan(value):
        return "–"
    return (f"{value:z,.0f} nm" if metric.endswith("_nm") else f"{value:z.1%}").replace("-", "−")


def format_width(foot_processes: FootProcesses) -> str:
    """Format a width that is not refused, such as "612 nm" or "at least 4,100 nm"."""
    return f"{'at least ' if foot_processes.is_width_lower_bound else ''}{foot_processes.width_nm:,.0f} nm"


def format_deposit_sites(deposits: Deposits) -> str:
    """Return, for example, "subepithelial 40%, intramembranous 3%, mesangial"."""
    fractions = deposits.site_fractions
    return ", ".join(
        site.name.lower() + (f" {format_percent(fraction)}" if (fraction := fractions.get(site)) else "")
        for site in deposits.sites
    )


def build_finding_lines(findings: Findings) -> list[FindingLine]:
    """Return a line each for foot-process width, effacement, deposits and lamellation."""
    values: dict[str, tuple[str, str]] = {}
    if (foot := findings.foot_processes) and (effacement := foot.effacement_fraction) is not None:
        edge = f"{_format_length(foot.resolved_length_nm)} of epithelial edge"
        values["foot_process_width_nm"] = (
            format_width(foot),
            f"{_format_slits(foot).capitalize()} on {edge}.",
        )
        values["effacement_fraction"] = (format_percent(effacement), f"Of {edge}.")
    if (deposits := findings.deposits) and (fraction := deposits.fraction) is not None:
        sites = f": {format_deposit_sites(deposits)}" if deposits.sites else ""
        value = format_percent(fraction) if fraction else "Mesangial only" if sites else "None seen"
        values["deposit_fraction"] = (value, f"Of {_format_length(deposits.wall_length_nm)} of wall{sites}.")
    if (lamellation := findings.lamellation) and (fraction := lamellation.fraction) is not None:
        value = format_percent(fraction) if fraction else "None seen"
        values["lamellation_fraction"] = (value, f"Of {_format_length(lamellation.wall_length_nm)} of wall.")
    lines = []
    for metric, label in METRIC_NAMES.items():
        name = FINDING_BY_FIELD[metric]
        if metric in values:
            lines.append(
                FindingLine(name, label, *values[metric], is_proposal=findings.labelled[name].is_proposal)
            )
        else:
            lines.append(
                FindingLine(name, label, NOT_ASSESSED, str(findings.get_error(name)), has_value=False)
            )
    return lines


def describe_findings(findings: Findings) -> dict[str, str]:
    """Return a report's sentences for each finding that has a value, by key of FINDING_NAMES."""
    sentences = {}
    if (foot := findings.foot_processes) and (effacement := foot.effacement_fraction) is not None:
        sentences["foot_processes"] = (
            f"The mean foot-process width is {format_width(foot)} ({_format_slits(foot)} on "
            f"{_format_length(foot.resolved_length_nm)}), and {format_percent(effacement)} of that length "
            "is effaced."
        )
    if (deposits := findings.deposits) and deposits.fraction is not None:
        sentences["deposits"] = _describe_deposits(deposits, deposits.fraction)
    if (fraction := findings.lamellation_fraction) is not None:
        sentences["lamellation"] = (
            f"Lamellation involves {format_percent(fraction)} of the peripheral capillary wall."
            if fraction
            else "No lamellation is seen."
        )
    return sentences


def format_findings_paragraph(findings: Findings) -> str:
    """Join the sentences of `describe_findings`, and name the findings that are proposals. May be empty."""
    sentences = describe_findings(findings)
    proposed = [FINDING_NAMES[name].lower() for name in sentences if findings.labelled[name].is_proposal]
    caution = (
        f"The findings on {_join_words(proposed)} are proposed by a model trained on simulated micrographs, "
        "and have not been checked by a pathologist."
    )
    return " ".join([*sentences.values(), caution] if proposed else sentences.values())


def _describe_deposits(deposits: Deposits, fraction: float) -> str:
    wall_sites = [site.name.lower() for site in deposits.sites if site != DepositSite.MESANGIAL]
    wall = (
        f"{_join_words(wall_sites).capitalize()} electron-dense deposits involve {format_percent(fraction)} "
        "of the peripheral capillary wall."
        if wall_sites
        else "No electron-dense deposits are seen in the peripheral capillary wall."
    )
    return f"{wall} Mesangial deposits are present." if DepositSite.MESANGIAL in deposits.sites else wall


def _format_slits(foot_processes: FootProcesses) -> str:
    count = foot_processes.slit_count
    return f"{count:,} filtration slits" if count > 1 else f"{count or 'no'} filtration slit"


def _format_length(length_nm: float) -> str:
    return f"{length_nm / 1000:,.1f} µm"


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
