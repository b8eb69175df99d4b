"""The evidence field: what the matches between two frames say against a world that stood still."""

from typing import NamedTuple

import torch
from torch import Tensor

from morse_cli.model.layers import sample

CHANNELS = 20
DIRECTED = [0, 1, 3, 4]  # the channels that change sign when time runs backward


class Matches(NamedTuple):
    """From N sources to their targets."""

    flow: Tensor  # [N, h, w, 2] in cells
    texture: Tensor  # [N, h, w]
    camera: Tensor  # [N, 22], see correspondence.fit_matches


def opposite(both: Tensor) -> Tensor:
    """Where rows i and N + i are the two directions of a pair: for each source, its target."""
    return both.roll(len(both) // 2, 0)


def evidence_field(colours: Tensor, target: Tensor, matches: Matches, back: Tensor) -> Tensor:
    """[N, CHANNELS, h, w], from colours [N, 3, h, w] and the target's flow `back` to the source."""
    height, width = colours.shape[-2:]
    x = torch.arange(width, device=colours.device, dtype=torch.float32)
    y = torch.arange(height, device=colours.device, dtype=torch.float32)[:, None]
    camera = matches.camera[:, :, None, None]

    def row(start: int) -> Tensor:
        return camera[:, start] * x + (camera[:, start + 1] * y + camera[:, start + 2])

    def read(level: Tensor, at_x: Tensor, at_y: Tensor) -> Tensor:
        across = (at_x * (2 / width)).add_(1 / width - 1)
        down = (at_y * (2 / height)).add_(1 / height - 1)
        return sample(level, across, down)

    flow = matches.flow.permute(0, 3, 1, 2).contiguous()
    flow_x, flow_y = flow.unbind(1)
    match_x, match_y = x + flow_x, y + flow_y
    inside = ((match_x - (width - 1) / 2).abs() < width / 2) & (
        (match_y - (height - 1) / 2).abs() < height / 2
    )

    depth = row(6).clamp_min(0.05)
    plane_x, plane_y = row(0) / depth, row(3) / depth
    off_x, off_y = match_x - plane_x, match_y - plane_y
    off_plane = _length(off_x, off_y)

    normal_x, normal_y = row(9), row(12)
    scale = 1 / (_length(normal_x, normal_y) + 1e-12)
    normal_x, normal_y = normal_x * scale, normal_y * scale
    off_line = normal_x * match_x + normal_y * match_y + row(15) * scale

    there = torch.cat([back.permute(0, 3, 1, 2).contiguous(), target], 1)
    back, by_flow = read(there, match_x, match_y).split([2, 3], 1)
    # A change of exposure or white balance is not motion.
    seen = inside[:, None].float()
    exposure = [(picture * seen).sum((2, 3), keepdim=True) + 1 for picture in (by_flow, colours)]
    expected = colours * (exposure[0] / exposure[1])

    def mismatch(picture: Tensor) -> Tensor:
        return (picture - expected).abs_().sum(1) * 25

    plane_median, plane_high, plane_share, line_median = camera[:, 18:].unbind(1)
    signed = [off_x * 6, off_y * 6, (off_x * normal_y - off_y * normal_x) * 6, flow_x, flow_y]
    sizes = [
        off_plane * 6,
        off_plane / (plane_high + 0.05),
        off_line.abs() * 10,
        off_line.abs() / (3 * line_median + 0.03),
        _length(flow_x + back[:, 0], flow_y + back[:, 1]) * 6,
        _length(plane_x - x, plane_y - y) * 2,
        mismatch(by_flow),
        mismatch(read(target, plane_x, plane_y)),
        mismatch(read(target, match_x - off_line * normal_x, match_y - off_line * normal_y)),
        mismatch(target),
        matches.texture,
        inside * 2.0,
        plane_median * 20,
        line_median * 50,
        (1 - plane_share) * 10,
    ]
    # One channel at a time stays in the processor's cache; the whole field does not.
    channels = [_compressed(value.abs()).copysign_(value) for value in signed]
    channels += [_compressed(value) for value in sizes]
    return torch.stack(torch.broadcast_tensors(*channels), 1)


def _compressed(size: Tensor) -> Tensor:
    return (size + 1).clamp_max_(1001).log_()


def _length(x: Tensor, y: Tensor) -> Tensor:
    return (x * x).addcmul_(y, y).sqrt_()
