"""The network's evidence: how matches depart from a world that stood still. Batched, in float32."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.geometry.camera import epipolar_residual, length, project
from morse_cli.geometry.matches import DenseMatches, RefinedMatches
from morse_cli.tensors import sample

DENSE_CHANNELS, REFINED_CHANNELS = 20, 12
# The channels that change sign when time runs backward.
DENSE_DIRECTED, REFINED_DIRECTED = (0, 1, 3, 4), (10, 11)

Scaled = tuple[Tensor, float]  # [N, h, w] values, and a factor that brings them near 1


def dense(colours: Tensor, target: Tensor, matches: DenseMatches) -> Tensor:
    """[N, DENSE_CHANNELS, h, w], from the source's and the target's colours, [N, 3, h, w]."""
    (height, width), camera = colours.shape[-2:], matches.camera
    x = torch.arange(width, device=colours.device, dtype=torch.float32)
    y = torch.arange(height, device=colours.device, dtype=torch.float32)[:, None]

    def warped(at_x: Tensor, at_y: Tensor) -> Tensor:
        across = (at_x * (2 / width)).add_(1 / width - 1)
        return sample(target, across, (at_y * (2 / height)).add_(1 / height - 1))

    flow_x, flow_y = matches.flow.permute(3, 0, 1, 2).contiguous()
    match_x, match_y = x + flow_x, y + flow_y
    inside = (match_x - (width - 1) / 2).abs_() < width / 2
    inside = (inside & ((match_y - (height - 1) / 2).abs_() < height / 2)).float()
    plane_x, plane_y = project(camera.homography, x, y)
    off_x, off_y = match_x - plane_x, match_y - plane_y
    off_plane = length(off_x, off_y)
    off_line, normal_x, normal_y = epipolar_residual(camera.fundamental, x, y, match_x, match_y)

    # A change of exposure or white balance is not motion.
    by_flow = warped(match_x, match_y)
    exposure = [(rgb * inside[:, None]).sum((2, 3), keepdim=True) + 1 for rgb in (by_flow, colours)]
    expected = colours * (exposure[0] / exposure[1])

    def photometric(picture: Tensor) -> Tensor:
        return (picture - expected).abs_().sum(1)

    def each(value: Tensor) -> Tensor:
        return value[:, None, None]

    along_line = off_x * normal_y - off_y * normal_x
    signed = [(off_x, 6), (off_y, 6), (along_line, 6), (flow_x, 1), (flow_y, 1)]
    sizes = [
        (off_plane, 6),
        (off_plane / each(camera.homography_p90 + 0.05), 1),
        (distance := off_line.abs(), 10),
        (distance / each(3 * camera.epipolar_median + 0.03), 1),
        (matches.fb_error, 6),
        (length(plane_x - x, plane_y - y), 2),
        (photometric(by_flow), 25),
        (photometric(warped(plane_x, plane_y)), 25),
        (photometric(warped(match_x - off_line * normal_x, match_y - off_line * normal_y)), 25),
        (photometric(target), 25),
        (matches.texture, 1),
        (inside, 2),
        (each(camera.homography_median), 20),
        (each(camera.epipolar_median), 50),
        (each(1 - camera.homography_inliers), 10),
    ]
    return _compressed(signed, sizes, signed_first=True)


def normalised(matches: RefinedMatches) -> Tensor:
    """[N, REFINED_CHANNELS, H/4, W/4]: residuals over how precisely each match is known."""
    (x, y, match_x, match_y), camera = matches.points.unbind(1), matches.camera
    xx, xy, yy = matches.structure.unbind(1)
    plane_x, plane_y = project(camera.homography, x, y)
    off_line, normal_x, normal_y = epipolar_residual(camera.fundamental, x, y, match_x, match_y)

    # Inverse variances: across the epipolar line, and in the patch's weakest direction.
    spread = yy * normal_x.square() - 2 * xy * normal_x * normal_y + xx * normal_y.square()
    across, weakest = matches.weight / (spread + 1e-3), matches.weight / (xx + yy)
    residuals = [across * off_line, weakest * (match_x - plane_x), weakest * (match_y - plane_y)]
    near = _blurred(torch.stack([*residuals, across, weakest]), 5, 0.8)

    # In standard deviations, off the line and off the homography: nearby, and over a wider area.
    scores = torch.stack([*_z_scores(near), *_z_scores(_blurred(near, 7, torch.inf))])
    # `median` takes the lower of the middle two, and the weights were trained on the upper.
    typical = 0.02 - scores[..., 1::3, 1::3].flatten(2).neg().median(2).values[..., None, None]
    sizes = [(scores[0], 3), (scores[1], 3), (near[3], 1), (matches.noise, 1), (typical[0], 10)]
    sizes += [(score, 1) for score in scores / typical]
    means = [(near[part] / (near[weight] + 1), 20) for part, weight in ((0, 3), (1, 4), (2, 4))]
    return _compressed(means, sizes, signed_first=False)


def _z_scores(sums: Tensor) -> tuple[Tensor, Tensor]:
    line, x, y, across, weakest = sums
    return line.abs() * (across + 0.01).rsqrt_(), length(x, y) * (weakest + 0.01).rsqrt_()


def _blurred(fields: Tensor, size: int, sigma: float) -> Tensor:
    """As two matrix products, which are faster than a convolution of so few pixels."""
    rows, columns = (_blur_matrix(side, size, sigma, fields.device) for side in fields.shape[-2:])
    with torch.autocast(fields.device.type, enabled=False):
        return rows.T @ (fields @ columns)


@lru_cache(32)
def _blur_matrix(side: int, size: int, sigma: float, device: torch.device) -> Tensor:
    kernel = ((torch.arange(size, device=device) - size // 2) / sigma).square().mul(-0.5).softmax(0)
    mirrored = F.pad(torch.eye(side, device=device), (size // 2, size // 2), "reflect")
    return (mirrored.unfold(1, size, 1) * kernel).sum(-1)


def _compressed(signed: Sequence[Scaled], sizes: Sequence[Scaled], signed_first: bool) -> Tensor:
    """[N, C, h, w]: the log of one plus each value's scaled size, with its sign if it has one."""
    like, first = signed[0][0], 0 if signed_first else len(sizes)
    channels = [*sizes[:first], *((value.abs(), scale) for value, scale in signed), *sizes[first:]]
    field, one = like.new_empty(len(channels), *like.shape), torch.ones_like(like)
    # One channel at a time stays in the processor's cache; the whole field does not.
    for number, (size, scale) in enumerate(channels):
        channel = torch.add(one, size, alpha=scale, out=field[number]).clamp_max_(1001).log_()
        if 0 <= number - first < len(signed):
            channel.copysign_(signed[number - first][0])
    return field.transpose(0, 1)
