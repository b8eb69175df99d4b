"""MoRSe, top to bottom: key frames, frames, and then pairs or windows."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry import residuals
from morse_cli.geometry.matches import PairInputs, WindowInputs
from morse_cli.model.calibration import Calibration
from morse_cli.model.config import IMAGENET, PATCH, ModelConfig
from morse_cli.model.decoder import PairEncoding, QueryDecoder
from morse_cli.model.frame_encoder import Features, FrameEncoder
from morse_cli.model.layers import Conv, mlp, opposite, resample
from morse_cli.model.unet import UNet
from morse_cli.model.vit import ViT
from morse_cli.model.window import WindowNetwork
from morse_cli.tensors import merged

POSE_NUMBERS = 7  # rotation vector, direction of travel, field of view


class Morse(nn.Module):
    imagenet: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.calibration = config, Calibration()
        self.vit = self.project = None
        if config.vit_depth:
            # Pretrained weights replace these, so drawing random ones would only slow start-up.
            with torch.device("meta" if config.vit_pretrained else torch.get_default_device()):
                self.vit = ViT(config.vit_width, config.vit_depth)
            self.project = nn.Sequential(
                nn.Dropout(0.15), nn.Conv2d(2 * config.vit_width, 2 * config.widths[-1], 1)
            )
        self.frame_encoder = FrameEncoder(config)
        self.pair_encoder = UNet(config, views=2)
        self.decoder = QueryDecoder(config)
        self.camera_head = None
        if config.camera_head:
            self.camera_head = mlp(config.joint_width, config.joint_width, POSE_NUMBERS)
        self.window = WindowNetwork(config) if config.window else None
        self.register_buffer("imagenet", torch.tensor(IMAGENET)[..., None, None], persistent=False)

    def encode_keys(self, rgb: Tensor) -> Tensor:
        """[N, H, W, 3] uint8, to the ViT's tokens at stride 16 and codes to find them by.

        What a thing looks like changes slowly, so one run of the ViT serves several frames.
        """
        pictures = _as_pictures(rgb)
        codes = self.frame_encoder.matcher.codes(self.frame_encoder.stem(pictures)[-1])
        if self.vit is None or self.project is None:
            tokens = codes.new_zeros(len(codes), 2 * self.config.widths[-1], *codes.shape[-2:])
        else:
            seen_hw = [round(n * self.config.vit_scale / PATCH) * PATCH for n in rgb.shape[1:3]]
            seen = F.interpolate(pictures, seen_hw, mode="bilinear", antialias=True)
            levels = self.vit((seen - self.imagenet[0]) / self.imagenet[1])
            tokens = resample(self.project(torch.cat(levels, 1)), codes.shape[-2:])
        return torch.cat([tokens, codes.to(tokens.dtype)], 1)

    def encode_frames(self, rgb: Tensor, tokens: Tensor, to_key: Tensor) -> tuple[Features, Tensor]:
        """Each frame with its key frame's tokens. Also gives the weights that propagated them."""
        return self.frame_encoder(_as_pictures(rgb), tokens, to_key)

    def encode_pairs(self, views: Features, inputs: PairInputs | None) -> PairEncoding:
        """For `decoder`. Rows i and N + i are the two directions of a pair."""
        branches, finest, encoder = [], [views.stride2], self.pair_encoder
        if encoder.evidence and inputs:
            finest.append(residuals.dense(views.colours, opposite(views.colours), inputs.dense))
            branches.append([encoder.read(finest[-1])])
        if encoder.refined and inputs and inputs.refined:
            refined = residuals.normalised(inputs.refined)
            branches.append(encoder.refined(refined.contiguous(memory_format=torch.channels_last)))
        return self.decoder.prepare(finest, encoder(views, *branches))

    def encode_windows(self, colours: Tensor, inputs: WindowInputs) -> Tensor:
        """For `window`, [N, C, H/4, W/4]: the two sides' mean, the span, and their difference."""
        targets = inputs.colours.flatten(0, 1).permute(0, 3, 1, 2).contiguous() / 255
        sources = colours[:, None].expand(-1, 2, -1, -1, -1).flatten(0, 1)
        dense = residuals.dense(sources, targets, merged(inputs.dense))
        refined = residuals.normalised(merged(inputs.refined)).unflatten(0, (-1, 3))
        for channel in residuals.DENSE_DIRECTED:
            dense[:, channel] *= inputs.signs.view(-1, 1, 1)
        for channel in residuals.REFINED_DIRECTED:
            refined[:, :2, channel] *= inputs.signs[..., None, None]
        both = self.pair_encoder.read(dense).unflatten(0, (-1, 2)), refined
        sides = [(part[:, 0], part[:, 1]) for part in both]
        means, differences = [a.lerp(b, 0.5) for a, b in sides], [(a - b).abs_() for a, b in sides]
        parts = [*means, refined[:, 2], *differences]
        return torch.cat([part.permute(0, 2, 3, 1) for part in parts], -1).permute(0, 3, 1, 2)

    def for_inference(self) -> "Morse":
        self.eval().requires_grad_(False)
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold()
        return cast(Any, self).to(memory_format=torch.channels_last)


def _as_pictures(rgb: Tensor) -> Tensor:
    """[N, H, W, 3] uint8 to [N, 3, H, W] from 0 to 1, channels last in memory."""
    return rgb.permute(0, 3, 1, 2) / 255
