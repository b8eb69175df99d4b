"""How sure the network must be of a region before it counts.

Each verdict is tempered alone, ahead of Equation 1's maximum, so more targets never mark less.
"""

from typing import NamedTuple

import numpy as np

from morse_cli.frames import Array, regions_touching

CERTAIN = 10.0  # logits are kept within this of zero
CHAINED_MARGIN = 2.0  # a chain gathers the errors of its links, and a standing person's sway


class Caution(NamedTuple):
    least_peak: float
    most_peak: float

    def peak(self, epipolar_error_cells: float) -> float:
        """Where even the still world's matches stray from their lines, one more proves less."""
        return float(np.clip(200 * (epipolar_error_cells - 0.04), *self))


PAIR, CONSENSUS = Caution(2.5, 7.0), Caution(2.0, 6.0)
ONE_SIDED_PEAK = 1.5  # more, at the end of a shot, where there is no other side to agree


def exposure_margin(gain: float) -> float:
    """A large step in exposure also clips and shifts colours, which no single gain undoes."""
    return 12 * max(0.0, abs(float(np.log(gain))) - 0.1)


def tempered(logits: Array, peak: float, margin: float) -> Array:
    """Take `margin` off, then push below zero each region that nowhere passes `peak`.

    Regions that are sure somewhere keep their outline, as they would not under a higher threshold.
    """
    logits = logits - np.float32(margin)
    lowered, sure = logits - np.float32(peak), logits > peak
    if sure.any():
        lowered = np.where(regions_touching(logits > 0, sure), logits, lowered)
    return lowered.clip(-CERTAIN, CERTAIN)
