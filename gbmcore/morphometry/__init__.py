"""From a mask to a thickness profile and its summaries, and from a stroke to a mask."""

from gbmcore.morphometry.profile import Profile, SampleStatus
from gbmcore.morphometry.snapping import snap_stroke
from gbmcore.morphometry.summary import Summary, summarize_profiles
from gbmcore.morphometry.thickness import MEASUREMENT_VERSION, METHODS, thickness_profile

__all__ = [
    "MEASUREMENT_VERSION",
    "METHODS",
    "Profile",
    "SampleStatus",
    "Summary",
    "snap_stroke",
    "summarize_profiles",
    "thickness_profile",
]
