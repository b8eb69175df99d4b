"""The query sampler and the training loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.model.decoder import UNSURE, PairEncoding
from morse_cli.model.frame_encoder import CODE_WIDTH
from morse_cli.model.layers import to_tokens
from morse_cli.model.network import Morse
from morse_cli.rendering.cards import Label
from morse_cli.tensors import cat, rows_of, stack
from morse_cli.training.samples import SOURCES, Pairs, Sample

# For each frame, the two pairs that it is the source of.
_OWN_PAIRS = [[i for i, source in enumerate(SOURCES) if source == s] for s in range(3)]


class Stage(NamedTuple):
    """What a run learns from: from nothing, in tuning, or for the window network."""

    samples: Callable[..., Any]  # the data set
    losses: Callable[[Morse, Any, int], dict[str, Tensor]]
    freeze: Callable[[Morse], None] = lambda model: None
    prepare: Callable[[Morse, Any], Any] = lambda model, samples: samples  # what no step changes
    collate: Callable[[list[Any]], Any] = stack


def sample_queries(labels: Tensor, coarse: Tensor, count: int) -> Tensor:
    """[N, count] pixel numbers: a sixth on movers and a sixth on still objects, as in the paper,
    a third where the coarse logits are unsure, as at inference, and the rest anywhere."""
    flat = labels.flatten(1)
    unsure = F.interpolate(coarse.detach(), scale_factor=2.0).flatten(1).abs() < UNSURE + 2
    pools = [flat == Label.MOVING, flat == Label.STILL_OBJECT, unsure]
    shares = [count // 6, count // 6, count // 3]
    picked = [
        torch.multinomial(pool + 1e-6, share, replacement=True)
        for pool, share in zip(pools, shares, strict=True)
    ]
    anywhere = torch.randint(flat.shape[1], (len(flat), count - sum(shares)), device=flat.device)
    return torch.cat([*picked, anywhere], 1)


def mask_loss(logits: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """Half cross-entropy and half soft Dice, pooled over each row."""
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum")
    found, truth = logits.sigmoid() * weight, truth * weight
    dice = 1 - (2 * (found * truth).sum(1) + 1) / (found.sum(1) + truth.sum(1) + 1)
    return 0.5 * entropy / weight.sum().clamp_min(1) + 0.5 * dice.mean()


def coarse_loss(logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """For [N, 1, h, w]: cross-entropy, overlap with movers, and the worst false alarms."""
    # Outlines, thin parts and small movers are few pixels, and are where masks go wrong.
    around = F.avg_pool2d(F.avg_pool2d(truth, (1, 11), 1, (0, 5)), (11, 1), 1, (5, 0))
    weight = known * (1 + 5 * (truth - around).abs())
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight)
    found, area = logits.sigmoid() * weight, (truth * weight).sum((1, 2, 3))
    shared = (found * truth).sum((1, 2, 3))
    missed = 1 - (shared + 1) / (found.sum((1, 2, 3)) + area - shared + 1)
    # One stray blob spoils a still frame, yet it barely shows in a mean over pixels.
    maybe = F.max_pool2d(F.max_pool2d(truth + 1 - known, 4), 3, 1, 1)
    alarms = F.max_pool2d(logits, 4) - 30 * (maybe > 0)
    worst = F.softplus(alarms.flatten(1).topk(4).values).mean(1)
    strictness = torch.where(area > 0, 0.025, 0.22)
    return 3 * entropy + (missed * (area > 12)).mean() + (worst * strictness).mean()


def propagation_loss(weights: Tensor, key_tokens: Tensor, own_tokens: Tensor) -> Tensor:
    """Tokens propagated from a key frame should equal the frame's own."""
    key, own = (to_tokens(tokens[:, :-CODE_WIDTH]).detach() for tokens in (key_tokens, own_tokens))
    propagated, own = (x - x.mean(1, keepdim=True) for x in (weights @ key, own))
    return (1 - F.cosine_similarity(propagated, own, dim=-1)).square().mean()


def batch_losses(model: Morse, batch: Sample, queries: int) -> dict[str, Tensor]:
    count, rgb = len(batch.rgb), batch.rgb.flatten(0, 1)
    own_tokens = model.encode_keys(rgb)
    key_tokens = own_tokens[batch.key_rows().flatten()]
    features, weights = model.encode_frames(rgb, key_tokens, batch.to_key.flatten(0, 1))

    # Pair-major order puts each pair's two directions half a batch apart, as `encode_pairs` wants.
    views = cat([rows_of(features, slice(source, None, 3)) for source in SOURCES])
    pairs = cat([rows_of(batch.pairs, (slice(None), pair)) for pair in range(6)])
    encoding = model.encode_pairs(views, pairs.inputs)
    losses = pair_losses(model, encoding, pairs, count, queries)

    def over_targets(per_pair: Tensor) -> Tensor:
        split = per_pair.unflatten(0, (6, count))
        return torch.cat([torch.maximum(split[a], split[b]) for a, b in _OWN_PAIRS])

    truth, decided = in_cells(pairs.labels)
    any_truth = over_targets(truth)
    all_decided = torch.maximum(-over_targets(-decided), any_truth.floor())
    # Equation 1's maximum collects every pair's false alarms, so it is trained too.
    losses["window"] = 3.0 * coarse_loss(over_targets(encoding.coarse), any_truth, all_decided)
    if model.vit is not None:
        losses["propagation"] = 2.0 * propagation_loss(weights, key_tokens, own_tokens)
    return losses


def pair_losses(
    model: Morse, encoding: PairEncoding, pairs: Pairs, count: int, queries: int
) -> dict[str, Tensor]:
    """For directed pairs of `count` samples, in pair-major order."""
    (_, labels, poses), (height, width) = pairs, pairs.labels.shape[1:]
    pixels = sample_queries(labels, encoding.coarse, queries)
    where = torch.stack([(pixels % width + 0.5) / width, (pixels // width + 0.5) / height], -1)
    logits, asked = model.decoder(encoding, 2 * where - 1), labels.flatten(1).gather(1, pixels)
    by_sample = (
        x.float().unflatten(0, (-1, count)).transpose(0, 1).flatten(1)
        for x in (logits, asked == Label.MOVING, asked != Label.UNKNOWN)
    )
    losses = {
        "query": 3.0 * mask_loss(*by_sample),
        "pair": 1.5 * coarse_loss(encoding.coarse, *in_cells(labels)),
    }
    if model.camera_head is not None:
        error = (model.camera_head(encoding.camera_token).float() - poses).abs().sum(1)
        losses["camera"] = 0.03 * (error * (poses[:, -1] > 0)).mean()
    return losses


def in_cells(labels: Tensor) -> tuple[Tensor, Tensor]:
    """[N, 1, h, w] each: the share of a cell that moves, and whether all of it has a label."""
    moving, unknown = (
        F.avg_pool2d((labels[:, None] == label).float(), 2)
        for label in (Label.MOVING, Label.UNKNOWN)
    )
    return moving, (unknown == 0).float()
