"""The margins between a network's logits and a mask, which belong to its weights."""

from dataclasses import dataclass
from math import log

MAX_LOGIT = 10.0  # logits are kept within this of zero


@dataclass(frozen=True)
class Calibration:
    """In logits. The defaults are those of checkpoints before format 4, and must not change.

    A region is kept only if it somewhere passes a seed threshold. That rises from its least to
    its most by `slope` for each cell of the background's epipolar error over `epipolar_floor`.
    """

    pair_least_seed: float = 2.5
    pair_most_seed: float = 7.0
    pair_slope: float = 200.0
    window_least_seed: float = 1.5
    window_most_seed: float = 5.0
    window_slope: float = 150.0
    epipolar_floor: float = 0.04
    one_sided_seed: float = 1.0  # more, at the end of a shot
    uncertain_seed: float = 3.0  # up to this much more, where the flow fails all around
    uncertain_slope: float = 4.0
    uncertain_floor: float = 0.5
    composed_margin: float = 2.0  # composed flow gathers errors, and a standing person's sway
    far_margin: float = -1.0  # the union's far pairs gain, as two key frames must agree anyway
    exposure_slope: float = 12.0  # a step in exposure also clips and shifts colours
    exposure_floor: float = 0.1
    neighbour_weight: float = 1.2  # in temporal smoothing, against a frame's own 1

    def pair_seed(self, epipolar_error: float) -> float:
        rise = self.pair_slope * (epipolar_error - self.epipolar_floor)
        return min(max(rise, self.pair_least_seed), self.pair_most_seed)

    def window_seed(self, epipolar_error: float) -> float:
        rise = self.window_slope * (epipolar_error - self.epipolar_floor)
        return min(max(rise, self.window_least_seed), self.window_most_seed)

    def exposure_margin(self, gain: float) -> float:
        return self.exposure_slope * max(0.0, abs(log(gain)) - self.exposure_floor)
