"""The learning rate schedule, with its time limit and early stopping."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

DECAY_POWER = 0.9  # Ginley et al. 2021, supplement
# A plateau is a mean error over one window of epochs that is not this much below the previous window's.
PLATEAU_WINDOW_EPOCHS, MIN_RELATIVE_IMPROVEMENT = 8, 0.01
COOLDOWN_FRACTION = 0.2  # of the steps already run, for the learning rate to decay after a plateau


def compute_elapsed_fraction(start_time: float, deadline: float) -> float:
    """Return the fraction of the interval up to `deadline` that has elapsed, on `time.monotonic`'s clock."""
    return (time.monotonic() - start_time) / max(deadline - start_time, 1e-3)


@dataclass
class Schedule:
    """Linear warm-up, then polynomial decay to 0 at `max_steps` or at `deadline`, whichever is first."""

    max_learning_rate: float
    max_steps: int
    warmup_steps: int
    deadline: float = math.inf
    start_time: float = field(default_factory=time.monotonic)
    step: int = 0
    fraction: float = 0.0  # of the training that was complete after the last step

    @property
    def learning_rate(self) -> float:
        warmup_factor = min((self.step + 1) / self.warmup_steps, 1.0)
        return self.max_learning_rate * warmup_factor * (1 - self.fraction) ** DECAY_POWER

    def advance_step(self) -> None:
        self.step += 1
        elapsed_fraction = compute_elapsed_fraction(self.start_time, self.deadline)
        self.fraction = min(max(self.step / self.max_steps, elapsed_fraction), 1.0)

    def shorten_on_plateau(self, epoch_errors: Sequence[float]) -> None:
        """Stop early, after a cooldown, if `epoch_errors` have stopped decreasing."""
        if len(epoch_errors) >= 2 * PLATEAU_WINDOW_EPOCHS:
            previous, latest = np.reshape(epoch_errors[-2 * PLATEAU_WINDOW_EPOCHS :], (2, -1)).mean(1)
            if latest > previous * (1 - MIN_RELATIVE_IMPROVEMENT):
                self.max_steps = min(self.max_steps, round(self.step * (1 + COOLDOWN_FRACTION)))
