"""One frame to features: the convolutional branch, joined with the ViT's tokens."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.model.config import ModelConfig
from morse_cli.model.layers import Conv, centres, resample, to_level, to_tokens

CODE_WIDTH = 32


class Features(NamedTuple):
    """What is computed once for a frame, however many pairs it is in."""

    colours: Tensor  # [N, 3, h, w] float32 from 0 to 1
    stride2: Tensor
    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    affinity: Tensor  # [N, T, T]: each of T tokens' weights over the tokens that look like it


class Matcher(nn.Module):
    """Finds each token in a key frame: where the flow says, or by appearance where it is unsure."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.code = nn.Conv2d(width, CODE_WIDTH, 1)
        self.scales = nn.Parameter(torch.tensor([2.0, 1.0, 1.5]))

    def codes(self, level: Tensor) -> Tensor:
        return F.normalize(self.code(level), dim=1)

    def forward(self, level: Tensor, key_codes: Tensor, to_key: Tensor) -> Tensor:
        """[N, T, T] weights. For `to_key`, see `key_frame_inputs`."""
        height, width = level.shape[-2:]
        x, y = (centres((height, width), level.device).flatten(0, 1)).unbind(1)
        x, y = x * (width / 2), y * (height / 2)
        shift_x, shift_y, uncertainty = to_key.flatten(1, 2).split(1, -1)
        away = (x[:, None] + shift_x - x).square() + (y[:, None] + shift_y - y).square()
        sharpness, grip, slack = self.scales
        alike = to_tokens(self.codes(level) * sharpness.exp()) @ to_tokens(key_codes).mT
        # The cap keeps the weights clear of denormal numbers, which processors are slow with.
        penalty = (away * (grip - slack * (2 * uncertainty).log1p()).exp()).clamp_max(30)
        return (alike - penalty).softmax(-1)


class FrameEncoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        c2, c4, c8, c16 = config.widths
        self.down = nn.ModuleList(
            Conv(a, b, 3, 2) for a, b in ((3, c2), (c2, c4), (c4, c8), (c8, c16))
        )
        self.matcher = Matcher(c16)
        self.join, self.up16 = Conv(2 * c16, c16, 1), Conv(c16, c16)
        self.from16, self.up8 = Conv(c16, c8, 1), Conv(c8, c8)
        self.from8, self.up4 = Conv(c8, c4, 1), Conv(c4, c4)
        self.appearance = nn.Conv2d(c16, c16, 1)
        self.sharpness = nn.Parameter(torch.tensor(2.2))

    def stem(self, pictures: Tensor) -> list[Tensor]:
        """Strides 2, 4, 8 and 16."""
        levels = [(pictures - 0.45) * 4]
        for down in self.down:
            levels.append(down(levels[-1]))
        return levels[1:]

    def forward(self, pictures: Tensor, tokens: Tensor, to_key: Tensor) -> tuple[Features, Tensor]:
        """Also gives the matcher's weights, which have a loss of their own."""
        x2, x4, x8, x16 = self.stem(pictures)
        weights = self.matcher(x16, tokens[:, -CODE_WIDTH:], to_key)
        propagated = to_level(weights @ to_tokens(tokens[:, :-CODE_WIDTH]), x16.shape[-2:])
        semantics, appearance = propagated.chunk(2, 1)

        x16 = self.join(torch.cat([x16, semantics], 1))
        x16 = x16 + self.up16(x16)
        x8 = self.up8(x8 + resample(self.from16(x16), x8.shape[-2:]))
        x4 = self.up4(x4 + resample(self.from8(x8), x4.shape[-2:]))

        codes = to_tokens(appearance + 0.3 * self.appearance(x16))
        codes = F.normalize(codes - codes.mean(1, keepdim=True), dim=-1)
        affinity = ((codes * self.sharpness.exp()) @ codes.mT).softmax(-1).to(x2.dtype)
        colours = F.interpolate(pictures.contiguous(), scale_factor=0.5, mode="bilinear")
        return Features(colours, x2, x4, x8, x16, affinity), weights
