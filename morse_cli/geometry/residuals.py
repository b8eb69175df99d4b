"""The network's evidence: how matches depart from a world that stood still. Batched, in float32."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.geometry.camera import epipolar_residual, length, project
from morse_cli.geometry.matches import DenseMatches, PatchMatches
from morse_cli.tensors import sample

DENSE_CHANNELS, REFINED_CHANNELS, TARGET_CHANNELS, TARGET_NUMBERS = 20, 12, 24, 8
# The channels that change sign when time runs backward.
DENSE_DIRECTED, REFINED_DIRECTED = (0, 1, 3, 4), (10, 11)
# Channels of `per_target`, for ablations.
GROUPS = {
    "refined": list(range(12)),
    "light": [12, 16, 17],
    "hypotheses": [13, 14, *range(18, 24)],
}

Scaled = tuple[Tensor, float]  # [N, h, w] values, and a factor that brings them near 1


def dense(colours: Tensor, target: Tensor, matches: DenseMatches) -> Tensor:
    """[N, DENSE_CHANNELS, h, w], from the source's and the target's colours, [N, 3, h, w]."""
    (height, width), camera = colours.shape[-2:], matches.camera
    x = torch.arange(width, device=colours.device, dtype=torch.float32)
    y = torch.arange(height, device=colours.device, dtype=torch.float32)[:, None]

    warped = partial(_read, target, (height, width))
    flow_x, flow_y = matches.flow.permute(3, 0, 1, 2).contiguous()
    match_x, match_y = x + flow_x, y + flow_y
    inside = (match_x - (width - 1) / 2).abs_() < width / 2
    inside = (inside & ((match_y - (height - 1) / 2).abs_() < height / 2)).float()
    plane_x, plane_y = project(camera.homography, x, y)
    off_x, off_y = match_x - plane_x, match_y - plane_y
    off_plane = length(off_x, off_y)
    off_line, normal_x, normal_y = epipolar_residual(camera.fundamental, x, y, match_x, match_y)

    by_flow = warped(match_x, match_y)
    expected = _exposed_like(by_flow, colours, inside)

    def photometric(picture: Tensor) -> Tensor:
        return (picture - expected).abs_().sum(1)

    along_line = off_x * normal_y - off_y * normal_x
    signed = [(off_x, 6), (off_y, 6), (along_line, 6), (flow_x, 1), (flow_y, 1)]
    sizes = [
        (off_plane, 6),
        (off_plane / _each(camera.homography_p90 + 0.05), 1),
        (distance := off_line.abs(), 10),
        (distance / _each(3 * camera.epipolar_median + 0.03), 1),
        (matches.fb_error, 6),
        (length(plane_x - x, plane_y - y), 2),
        (photometric(by_flow), 25),
        (photometric(warped(plane_x, plane_y)), 25),
        (photometric(warped(match_x - off_line * normal_x, match_y - off_line * normal_y)), 25),
        (photometric(target), 25),
        (matches.texture, 1),
        (inside, 2),
        (_each(camera.homography_median), 20),
        (_each(camera.epipolar_median), 50),
        (_each(1 - camera.homography_inliers), 10),
    ]
    return _compressed(signed, sizes, first_signed=0)


def per_target(colours: Tensor, matches: PatchMatches) -> Tensor:
    """[N, TARGET_CHANNELS, H/4, W/4], from the source's colours at that size.

    The first `REFINED_CHANNELS` are residuals over how precisely each match is known. The rest
    test other hypotheses than the fitted camera, and tell light from matter.
    """
    (x, y, match_x, match_y), camera = matches.points.unbind(1), matches.camera
    xx, xy, yy = matches.structure.unbind(1)
    plane_x, plane_y = project(camera.homography, x, y)
    off_line, normal_x, normal_y = epipolar_residual(camera.fundamental, x, y, match_x, match_y)

    # Inverse variances: across the epipolar line, and in the patch's weakest direction.
    spread = yy * normal_x.square() - 2 * xy * normal_x * normal_y + xx * normal_y.square()
    across, weakest = matches.weight / (spread + 1e-3), matches.weight / (xx + yy)
    off_x, off_y = match_x - plane_x, match_y - plane_y
    weighted = [across * off_line, across, weakest, weakest * off_x, weakest * off_y]
    near = _blurred(torch.stack(weighted), 5, 0.8)

    # In standard deviations, off the line and off the homography: nearby, and over a wider area.
    scores = torch.stack([*_z_scores(near), *_z_scores(_blurred(near, 7, torch.inf))])
    typical = 0.02 + scores[..., 1::3, 1::3].flatten(2).median(2).values[..., None, None]
    sizes = [(scores[0], 3), (scores[1], 3), (near[1], 1), (matches.noise, 1), (typical[0], 10)]
    sizes += [(score, 1) for score in scores / typical]
    means = [(near[part] / (near[weight] + 1), 20) for part, weight in ((0, 1), (3, 2), (4, 2))]
    first_signed, precision = len(sizes), (near[2] + 0.01).rsqrt_()

    def z_score(at_x: Tensor, at_y: Tensor) -> Tensor:
        sums = near[3].addcmul(near[2], plane_x - at_x), near[4].addcmul(near[2], plane_y - at_y)
        return length(*sums).mul_(precision)

    target = matches.colours.permute(0, 3, 1, 2).contiguous() / 255
    warped = partial(_read, target, (2 * x.shape[-2], 2 * x.shape[-1]))
    by_flow, by_plane = warped(match_x, match_y), warped(plane_x, plane_y)
    expected = _exposed_like(by_flow, colours, matches.inside)
    ratios = ((expected + 0.04) / (by_plane + 0.04)).log_()
    lighter = ratios.mean(1)
    sizes += [
        *(((picture - expected).abs_().sum(1), 25) for picture in (by_flow, by_plane, target)),
        ((ratios - lighter[:, None]).abs_().sum(1), 25),  # a shadow keeps the ground's hue
        (1 - matches.correlation, 4),  # and its grain
        (z_score(x, y), 3),
        (z_score(*project(camera.rival, x, y)), 3),
        (length(off_x, off_y), 3),
        (off_line.abs(), 6),
        (length(plane_x - x, plane_y - y), 2),
        (matches.fb_error + 20 * (1 - matches.inside), 6),
    ]
    return _compressed([*means, (lighter, 10)], sizes, first_signed)


def summary(matches: PatchMatches) -> Tensor:
    """[..., TARGET_NUMBERS]: how well a pair is matched and explained, and its gaps."""
    camera = matches.camera
    sizes = [
        20 * camera.homography_median,
        50 * camera.epipolar_median,
        10 * (1 - camera.support).square(),
        10 * camera.still_support,
        20 * (camera.support - camera.still_support),
        20 * matches.gain.log().abs(),
        20 * (1 - matches.tracked_share),
        matches.gaps.abs() - 1,
    ]
    return torch.stack(sizes, -1).clamp(0, 1000).log1p()


def _each(value: Tensor) -> Tensor:
    return value[:, None, None]


def _read(picture: Tensor, cells_hw: tuple[int, int], x: Tensor, y: Tensor) -> Tensor:
    """At coordinates in cells."""
    height, width = cells_hw
    across = (x * (2 / width)).add_(1 / width - 1)
    return sample(picture, across, (y * (2 / height)).add_(1 / height - 1))


def _exposed_like(model: Tensor, colours: Tensor, inside: Tensor) -> Tensor:
    """A change of exposure or white balance is not motion."""
    exposure = [(rgb * inside[:, None]).sum((2, 3), keepdim=True) + 1 for rgb in (model, colours)]
    return colours * (exposure[0] / exposure[1])


def _z_scores(sums: Tensor) -> tuple[Tensor, Tensor]:
    line, across, weakest, x, y = sums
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


def _compressed(signed: Sequence[Scaled], sizes: Sequence[Scaled], first_signed: int) -> Tensor:
    """[N, C, h, w]: the log of one plus each value's scaled size, with its sign if it has one."""
    like, first = signed[0][0], first_signed
    channels = [*sizes[:first], *((value.abs(), scale) for value, scale in signed), *sizes[first:]]
    field, one = like.new_empty(len(like), len(channels), *like.shape[1:]), torch.ones_like(like)
    # One channel at a time stays in the processor's cache; the whole field does not.
    for number, (size, scale) in enumerate(channels):
        channel = torch.add(one, size, alpha=scale, out=field[:, number]).clamp_max_(1001).log_()
        if 0 <= number - first < len(signed):
            channel.copysign_(signed[number - first][0])
    return field
