"""Simulated micrographs and cohorts with known truth."""

from gbmcore.simulation.cohort import SimulatedImage, SimulatedPatient, simulate_cohort
from gbmcore.simulation.disease import DISEASES, Disease
from gbmcore.simulation.micrograph import (
    DECOYS,
    Decoy,
    SimulatedMicrograph,
    simulate_decoy,
    simulate_micrograph,
)

__all__ = [
    "DECOYS",
    "DISEASES",
    "Decoy",
    "Disease",
    "SimulatedImage",
    "SimulatedMicrograph",
    "SimulatedPatient",
    "simulate_cohort",
    "simulate_decoy",
    "simulate_micrograph",
]
