"""The diseases that the simulator imitates. None of them sets the membrane's thickness."""

from typing import Literal

from gbmcore.simulation.section import Section

Disease = Literal[
    "none",
    "diabetic",
    "fabry",
    "alport",
    "iga",
    "membranous I",
    "membranous II",
    "membranous III",
    "membranous IV",
    "postinfectious",
    "lupus",
    "dense deposit",
]

# The fraction of atypical fields that show each disease, chosen for training and not from epidemiology.
WALL_DEPOSIT_FREQUENCIES: dict[Disease, float] = {
    "membranous I": 0.045,
    "membranous II": 0.06,
    "membranous III": 0.04,
    "membranous IV": 0.02,
    "postinfectious": 0.025,
    "lupus": 0.045,
    "dense deposit": 0.015,
}
FREQUENCIES: dict[Disease, float] = {
    "diabetic": 0.06,
    "fabry": 0.05,
    "alport": 0.1,
    "iga": 0.06,
    **WALL_DEPOSIT_FREQUENCIES,
}
DISEASES: tuple[Disease, ...] = ("none", *FREQUENCIES)


def sample_disease(section: Section, illness: float) -> Disease:
    """Sample a disease with FREQUENCIES × `illness`, normalized if their sum exceeds 1."""
    total = sum(FREQUENCIES.values())
    if not section.sample_bernoulli(total * illness):
        return "none"
    index = section.rng.choice(len(FREQUENCIES), p=[frequency / total for frequency in FREQUENCIES.values()])
    return DISEASES[1 + index]
