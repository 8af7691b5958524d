from .profile import Profile, SampleStatus
from .snapping import snap_stroke
from .summary import Summary
from .thickness import thickness_profile
from .version import MEASUREMENT_VERSION, METHODS

__all__ = [
    "MEASUREMENT_VERSION",
    "METHODS",
    "Profile",
    "SampleStatus",
    "Summary",
    "snap_stroke",
    "thickness_profile",
]
