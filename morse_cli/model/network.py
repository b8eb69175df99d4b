"""MoRSe, top to bottom: key frames, frames, evidence, the trunk, and each target."""

from math import ceil
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry import residuals
from morse_cli.geometry.matches import Inputs
from morse_cli.model.config import IMAGENET, PATCH, ModelConfig
from morse_cli.model.decoder import QueryDecoder, read
from morse_cli.model.frame_encoder import Features, FrameEncoder
from morse_cli.model.head import TargetHead
from morse_cli.model.layers import Conv, centres, mlp, resample
from morse_cli.model.trunk import Evidence, Pyramid, Trunk
from morse_cli.model.vit import ViT
from morse_cli.tensors import merged

POSE_NUMBERS = 7  # rotation vector, direction of travel, field of view
UNSURE = 0.5  # a cell whose logit from the trunk is nearer to zero than this is worth a query
QUERIED_SHARE = 1 / 16  # of the cells, at most
QUERY_STEP = 128  # a CPU compiles and keeps kernels for each number of queries, so there are few


class Decoding(NamedTuple):
    """N frames, against A targets each."""

    trunk: Pyramid
    logits: Tensor  # [N, A, h, w], which queries correct
    coarsest: Tensor  # [N * A, C, H/32, W/32]
    queried: bool


class Morse(nn.Module):
    imagenet: Tensor
    calibration: Tensor  # a factor and an offset that turn logits into true odds

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.vit = self.project = None
        if config.vit_depth:
            # Pretrained weights replace these. The meta device would cost a second of imports.
            with torch.random.fork_rng([], enabled=config.vit_pretrained):
                self.vit = ViT(config.vit_width, config.vit_depth)
            self.project = nn.Sequential(
                nn.Dropout(0.15), nn.Conv2d(2 * config.vit_width, 2 * config.widths[-1], 1)
            )
        self.frame_encoder = FrameEncoder(config)
        self.evidence = Conv(residuals.DENSE_CHANNELS, config.widths[1], 2, 2)
        self.trunk = Trunk(config)
        self.pair_trunk = Trunk(config) if config.pair_trunk else None
        self.head, self.decoder = TargetHead(config), QueryDecoder(config)
        self.camera_head = None
        if config.camera_head:
            self.camera_head = mlp(config.joint_width, config.joint_width, POSE_NUMBERS)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("imagenet", torch.tensor(IMAGENET)[..., None, None], persistent=False)

    def encode_keys(self, rgb: Tensor) -> Tensor:
        """[N, H, W, 3] uint8, to the ViT's tokens at stride 16 and codes to find them by.

        What a thing looks like changes slowly, so one run of the ViT serves several frames.
        """
        pictures = _as_pictures(rgb)
        codes = self.frame_encoder.matcher.codes(self.frame_encoder.stem(pictures)[-1])
        if self.vit is None or self.project is None or "vit" in self.config.without:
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

    def encode_evidence(self, frames: Features, inputs: Inputs) -> tuple[Evidence, list[Tensor]]:
        """Also gives the levels at stride 2, which only queries read."""
        (count, others), sides = inputs.targets.gaps.shape, inputs.nearest_colours.shape[1]

        def for_each(colours: Tensor, times: int) -> Tensor:
            return colours[:, None].expand(-1, times, -1, -1, -1).flatten(0, 1)

        colours = inputs.nearest_colours.flatten(0, 1).permute(0, 3, 1, 2).contiguous() / 255
        dense = residuals.dense(for_each(frames.colours, sides), colours, merged(inputs.nearest))
        colours = for_each(F.avg_pool2d(frames.colours, 2), others)
        targets = residuals.per_target(colours, merged(inputs.targets))
        signs = inputs.targets.gaps.sign()
        for channel in residuals.DENSE_DIRECTED:
            dense[:, channel] *= signs.gather(1, inputs.context[:, 0, :sides]).view(-1, 1, 1)
        for channel in residuals.REFINED_DIRECTED:
            targets[:, channel] *= signs.view(-1, 1, 1)
        if "dense" in self.config.without:
            dense = torch.zeros_like(dense)

        if hidden := [c for name in self.config.without for c in residuals.GROUPS.get(name, [])]:
            targets[:, hidden] = 0

        nearest = self.evidence(dense).unflatten(0, (count, sides))
        numbers = residuals.summary(inputs.targets) * ("hypotheses" not in self.config.without)
        evidence = Evidence(
            nearest.expand(-1, 2, -1, -1, -1),
            targets.unflatten(0, (count, others)),
            numbers,
            inputs.context,
        )
        return evidence, [frames.stride2, dense[sides - 1 :: sides]]

    def decode(self, frames: Features, evidence: Evidence, asked: Any) -> Decoding:
        """The trunk once, and the head for each target in `evidence.targets[asked]`."""
        if "far" in self.config.without:
            context = torch.cat([evidence.context[:, :2], evidence.context[:, 1:2]], 1)
            evidence = evidence._replace(context=context)
        pair_trunk = self.pair_trunk if evidence.targets.shape[1] == 1 else None
        trunk = (pair_trunk or self.trunk)(frames, evidence)
        logits, coarsest = self.head(
            trunk, frames.affinity, evidence.targets[asked], evidence.numbers[asked]
        )
        return Decoding(trunk, logits, coarsest, queried=pair_trunk is self.pair_trunk)

    def query(self, decoding: Decoding, finest: Tensor, where: Tensor) -> Tensor:
        """[N, A, Q] logits at [N, Q, 2] coordinates. For `finest`, see `read_finest`."""
        corrections = self.decoder(where, finest, decoding.trunk, decoding.coarsest)
        return read(decoding.logits, where).mT + corrections

    def maximum(self, decoding: Decoding, finest: list[Tensor], queries: bool) -> Tensor:
        """Equation 1, [N, h, w, 3]: each cell's logit; its seed, which is less by its margin; and
        the trunk's own logit.

        The trunk picks the queries and the margins, so no target sways another.
        """
        logits, size_hw = decoding.logits.amax(1).flatten(1), decoding.logits.shape[-2:]
        doubt = self.calibrated(decoding.trunk.logits.flatten(1)).abs()
        count = int(QUERIED_SHARE * logits.shape[1]) if queries and decoding.queried else 0
        if logits.is_cpu:  # asking a GPU for this number would make it wait
            count = min(count, QUERY_STEP * ceil((doubt < UNSURE).sum(1).max() / QUERY_STEP))
        if count:
            margins, cells = doubt.topk(count, largest=False, sorted=False)
            where = centres(size_hw, logits.device).flatten(0, 1)[cells]
            queried = self.query(decoding, read_finest(finest, where), where).amax(1)
            logits = logits.scatter(
                1, cells, queried.where(margins < UNSURE, logits.gather(1, cells))
            )
        seeds = logits - decoding.trunk.margins.flatten(1).clamp_min(0)
        together = torch.stack([logits, seeds, decoding.trunk.logits.flatten(1)], -1)
        return self.calibrated(together).unflatten(1, size_hw)

    def calibrated(self, logits: Tensor) -> Tensor:
        return logits * self.calibration[0] + self.calibration[1]

    def for_inference(self) -> Morse:
        self.eval().requires_grad_(False)
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold()
        return self.in_fastest_layout()

    def in_fastest_layout(self) -> Morse:
        """Channels last, but for the residuals, which are made one channel at a time."""
        cast(Any, self).to(memory_format=torch.channels_last)
        cast(Any, self.evidence).to(memory_format=torch.contiguous_format)
        return self


def read_finest(levels: list[Tensor], where: Tensor) -> Tensor:
    return torch.cat([read(level, where) for level in levels], -1)


def _as_pictures(rgb: Tensor) -> Tensor:
    """[N, H, W, 3] uint8 to [N, 3, H, W] from 0 to 1, channels last in memory."""
    return rgb.permute(0, 3, 1, 2) / 255
