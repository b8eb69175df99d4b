"""The window network: one prediction from a frame's nearest targets together.

Real motion shows on both sides of the frame, and grows with the span. Noise and a poor camera fit
do not, and what is hidden on one side is in view on the other.
"""

from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry.residuals import REFINED_CHANNELS
from morse_cli.model.config import ModelConfig
from morse_cli.model.frame_encoder import Features
from morse_cli.model.unet import SideBranch, UNet


class WindowNetwork(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        c4 = config.widths[1]
        self.parts = [c4, REFINED_CHANNELS, REFINED_CHANNELS, c4 + REFINED_CHANNELS]
        self.unet = UNet(replace(config, evidence=False, window=False), views=1)
        self.joint = SideBranch(sum(self.parts), 2 * c4, config)
        self.coarse = nn.Conv2d(c4, 4, 1)

    def start_from(self, pairs: UNet, coarse: nn.Module) -> None:
        """Begin as the network for pairs, shown the mean of the residuals."""
        self.unet.load_state_dict(pairs.state_dict(), strict=False)
        self.coarse.load_state_dict(coarse.state_dict())

    def forward(self, sources: Features, encoded: Tensor) -> Tensor:
        """[N, 1, h, w] logits, from `Morse.encode_windows`."""
        assert self.unet.refined is not None
        dense, sides, span, _ = encoded.split(self.parts, 1)
        refined = self.unet.refined(sides.lerp(span, 0.5))
        pyramid = self.unet(sources, [dense], refined, self.joint(encoded))
        return F.pixel_shuffle(self.coarse(pyramid.levels[0]), 2).float()
