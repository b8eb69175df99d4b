"""MoRSe, top to bottom: key frames, frames, pairs, and then the decoder's queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.model.config import PATCH, ModelConfig
from morse_cli.model.consensus import Consensus
from morse_cli.model.decoder import QueryDecoder, Scene
from morse_cli.model.evidence import Matches, evidence_field, opposite
from morse_cli.model.frame_encoder import Features, FrameEncoder
from morse_cli.model.layers import Conv, mlp, resample
from morse_cli.model.unet import UNet
from morse_cli.model.vit import ViT

POSE_NUMBERS = 7  # rotation vector, direction of travel, field of view


class Morse(nn.Module):
    imagenet: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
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
        self.consensus = Consensus(config) if config.consensus else None
        mean_and_spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        self.register_buffer("imagenet", mean_and_spread[..., None, None], persistent=False)

    def describe(self, pictures: Tensor) -> Tensor:
        """[N, 3, H, W] from 0 to 1, to the ViT's tokens at stride 16 and codes to find them by.

        What a thing looks like changes slowly, so one run of the ViT serves several frames.
        """
        codes = self.frame_encoder.matcher.codes(self.frame_encoder.stem(pictures)[-1])
        if self.vit is None or self.project is None:
            tokens = codes.new_zeros(len(codes), 2 * self.config.widths[-1], *codes.shape[-2:])
        else:
            seen_hw = [
                round(n * self.config.vit_scale / PATCH) * PATCH for n in pictures.shape[-2:]
            ]
            seen = F.interpolate(pictures, seen_hw, mode="bilinear", antialias=True)
            levels = self.vit((seen - self.imagenet[0]) / self.imagenet[1])
            tokens = resample(self.project(torch.cat(levels, 1)), codes.shape[-2:])
        return torch.cat([tokens, codes.to(tokens.dtype)], 1)

    def relate(
        self, views: Features, matches: Matches | None = None, fine: Tensor | None = None
    ) -> Scene:
        """Rows i and N + i of `views` are a pair. Each is the source once, in the same order.

        `fine` is [2N, H/4, W/4, C]: see `scrutiny.scrutinise`.
        """
        branches, finest, encoder = [], [views.stride2], self.pair_encoder
        if encoder.evidence and matches:
            colours = views.colours
            evidence = evidence_field(colours, opposite(colours), matches, opposite(matches.flow))
            finest.append(evidence)
            branches.append([encoder.read(evidence)])
        if encoder.fine and fine is not None:
            branches.append(encoder.fine(fine.permute(0, 3, 1, 2).float()))
        return self.decoder.prepare(finest, encoder(views, *branches))

    def for_inference(self) -> "Morse":
        self.eval().requires_grad_(False)
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold()
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def as_pictures(rgb: Tensor) -> Tensor:
    """[N, H, W, 3] uint8 to [N, 3, H, W] from 0 to 1, channels last in memory."""
    return rgb.permute(0, 3, 1, 2) / 255
