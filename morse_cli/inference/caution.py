"""How sure the network must be of a region before it counts.

Tempering never lowers a cell because another rose, so more targets never mark less.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from morse_cli.correspondence import Link
from morse_cli.frames import Array, regions_touching

CERTAIN = 10.0  # logits are kept within this of zero
CHAINED_MARGIN = 2.0  # a chain gathers the errors of its links, and a standing person's sway
ONE_SIDED_PEAK = 1.0  # more, at the end of a shot, where there is no other side to agree


class Caution(NamedTuple):
    least_peak: float
    most_peak: float
    slope: float  # for each cell of error

    def peak(self, epipolar_error_cells: float) -> float:
        """Where even the still world's matches stray from their lines, one more proves less."""
        rise = self.slope * (epipolar_error_cells - 0.04)
        return float(np.clip(rise, self.least_peak, self.most_peak))


PAIR, STEADIED = Caution(2.5, 7.0, 200), Caution(1.5, 5.0, 150)


def steadied_peak(sides: Iterable[Link], steps: Sequence[Link]) -> Array:
    """[h, w], from a frame's links to its neighbours. It is higher where the flow lost its way."""
    peak = STEADIED.peak(fmean(link.camera[0, -1] for link in steps))
    doubt = cv2.blur(cv2.log(1 + np.mean([link.doubt for link in sides], 0)), (15, 15))
    return (4 * (doubt - 0.5)).clip(0, 3) + (peak + ONE_SIDED_PEAK * (len(steps) == 1))


def exposure_margin(gain: float) -> float:
    """A large step in exposure also clips and shifts colours, which no single gain undoes."""
    return 12 * max(0.0, abs(float(np.log(gain))) - 0.1)


def tempered(logits: Array, peak: float | Array) -> Array:
    """Push below zero each region that nowhere passes `peak`.

    Regions that are sure somewhere keep their outline, as they would not under a higher threshold.
    """
    lowered, sure = logits - peak, logits > peak
    if sure.any():
        lowered = np.where(regions_touching(logits > 0, sure), logits, lowered)
    return lowered.clip(-CERTAIN, CERTAIN)
