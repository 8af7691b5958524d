"""The limits of a reference range, estimated from one value per normal patient."""

import numpy as np
from numpy.typing import ArrayLike

from gbmcore.statistics.agreement import LIMITS_SD
from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import TAIL_PROBABILITY

# Our own rule. With 20 patients, each limit's interval is still about ± 0.8 SD wide.
MIN_REFERENCE_PATIENTS = 20


def estimate_reference_limits(values_nm: ArrayLike) -> tuple[Estimate, Estimate] | None:
    """Return mean ∓ 1.96 SD, each with its exact interval for normal data (from the noncentral t).

    Return None for fewer than MIN_REFERENCE_PATIENTS values.
    """
    from scipy.special import nctdtrit

    values = np.asarray(values_nm, float)
    if len(values) < MIN_REFERENCE_PATIENTS:
        return None
    mean, sd, root = float(values.mean()), float(values.std(ddof=1)), np.sqrt(len(values))
    quantiles = nctdtrit(len(values) - 1, LIMITS_SD * root, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    inner, outer = (quantiles * sd / root).tolist()
    return (
        Estimate(mean - LIMITS_SD * sd, mean - outer, mean - inner),
        Estimate(mean + LIMITS_SD * sd, mean + inner, mean + outer),
    )
