"""The training loss, and the fit that turns logits into true odds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.geometry.matches import NEAR_GAPS
from morse_cli.model.layers import resample
from morse_cli.model.network import Morse
from morse_cli.rendering.cards import Label
from morse_cli.training.encoding import Encoded

# What the trunk is shown, as places in a whole context's six, and how often.
CONTEXTS = {
    (0, 1, 2, 3, 4, 5): 0.66,
    (0, 1, 2, 3, 2, 3): 0.08,  # a low frame rate
    (0, 1, 2, 3, 5, 5): 0.04,  # near a shot's start
    (0, 1, 3, 3, 5, 5): 0.03,
    (1, 1, 3, 3, 5, 5): 0.06,
    (1, 1, 1, 1, 1, 1): 0.13,  # a lone pair
}
ASKED = (0.21, 0.21, 0.21, 0.21, 0.08, 0.08)  # how often each of the six is decoded
DECODED = 2  # targets of a sample, in a step
DROPOUT = (0.1, 0.15, 0.2)  # of the channels that tell appearance, at strides 4, 8 and 16


def batch_losses(model: Morse, batch: Encoded) -> dict[str, Tensor]:
    frames, evidence, finest, answers = batch
    count, device = len(finest), finest.device
    rows = torch.arange(count, device=device)[:, None]
    shown = torch.tensor(list(CONTEXTS))[
        torch.multinomial(torch.tensor([*CONTEXTS.values()]), count, True)
    ]
    asked = torch.multinomial(torch.tensor(ASKED).expand(count, -1), DECODED)
    # A far target is asked for even where the trunk lacks it, as `--targets` may.
    asked = asked.where(shown[:, :1] == 0, shown.gather(1, asked))
    shown, asked = shown.to(device), asked.to(device)
    context, asked = (evidence.context.flatten(1).gather(1, places) for places in (shown, asked))
    nearest = evidence.nearest[rows, shown[:, :2]]
    evidence = evidence._replace(nearest=nearest, context=context.unflatten(1, (3, 2)))
    # Without this, a replayed scene is soon known by its appearance.
    stride4, stride8, stride16 = map(F.dropout2d, frames[2:5], DROPOUT, strict=False)
    frames = frames._replace(stride4=stride4, stride8=stride8, stride16=stride16)
    decoding = model.decode(frames, evidence, (rows, asked))

    sees_far = (context[:, -1] >= 2 * NEAR_GAPS) & ("far" not in model.config.without)
    moving, unknown = _verdicts(
        answers.labels[rows, torch.cat([asked, context[:, :4]], 1)], sees_far
    )
    against_any = _against_any(moving[:, DECODED:], unknown[:, DECODED:])
    moving, unknown = moving[:, :DECODED], unknown[:, :DECODED]

    at = answers.queries[:, None].expand(-1, DECODED, -1)
    queried = model.query(decoding._replace(logits=decoding.logits.detach()), finest, answers.where)
    truth, weight = (x.flatten(2).gather(2, at).flatten(1).float() for x in (moving, ~unknown))
    # Equation 1's maximum collects every target's false alarms, so the trunk's verdict does too.
    window = torch.maximum(decoding.trunk.logits, decoding.logits.amax(1, keepdim=True))
    losses = {
        "window": 2.0 * coarse_loss(window, *_in_cells(*against_any)),
        "targets": 1.0
        * coarse_loss(decoding.logits.flatten(0, 1)[:, None], *_in_cells(moving, unknown)),
        "query": 0.3 * mask_loss(queried.flatten(1), truth, weight),
    }
    if model.camera_head is not None:
        error = (model.camera_head(decoding.trunk.camera_token).float() - answers.pose).abs().sum(1)
        losses["camera"] = 0.03 * (error * (answers.pose[:, -1] > 0)).mean()
    return losses


def _verdicts(labels: Tensor, sees_far: Tensor) -> tuple[Tensor, Tensor]:
    """Which pixels of [N, A, H, W] move, and which have no label."""
    creeping, told = labels == Label.CREEPING, sees_far.view(-1, 1, 1, 1)
    return (labels == Label.MOVING) | (creeping & told), (labels == Label.UNKNOWN) | (
        creeping & ~told
    )


def _against_any(moving: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 1 for labels, [N, 1, H, W]: one target that shows motion settles the doubt."""
    moves = moving.any(1, keepdim=True)
    return moves, unknown.any(1, keepdim=True) & ~moves


def _in_cells(moving: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
    """[N * A, 1, h, w] each: the share of a cell that moves, and whether all of it has a label."""
    share, doubt = (F.avg_pool2d(x.flatten(0, 1)[:, None].float(), 2) for x in (moving, unknown))
    return share, (doubt == 0).float()


def mask_loss(logits: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """Half cross-entropy and half soft Dice, pooled over each row."""
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum")
    found, truth = logits.sigmoid() * weight, truth * weight
    dice = 1 - (2 * (found * truth).sum(1) + 1) / (found.sum(1) + truth.sum(1) + 1)
    return 0.5 * entropy / weight.sum().clamp_min(1) + 0.5 * dice.mean()


def coarse_loss(logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """For [N, 1, h, w]: cross-entropy, overlap with movers, and the worst false alarms."""
    # Outlines, thin parts and small movers are few pixels, and are where masks go wrong.
    around = resample(F.avg_pool2d(F.avg_pool2d(truth, 4), 3, 1, 1), truth.shape[-2:])
    weight = known * (1 + 5 * (truth - around).abs())
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight)
    found, area = logits.sigmoid() * weight, (truth * weight).sum((1, 2, 3))
    shared = (found * truth).sum((1, 2, 3))
    missed = 1 - (shared + 1) / (found.sum((1, 2, 3)) + area - shared + 1)
    # One stray blob spoils a still frame, yet it barely shows in a mean over pixels.
    maybe = F.max_pool2d(F.max_pool2d(truth + 1 - known, 4), 3, 1, 1)
    alarms = F.max_pool2d(logits, 4) - 30 * (maybe > 0)
    worst = F.softplus(alarms.flatten(1).topk(4).values).mean(1)
    strictness = torch.where(area > 0, 0.03, 0.42)
    # The overlap has no slope where a mover is missed altogether, and this has.
    overlooked = F.softplus(-(logits * truth * weight).sum((1, 2, 3)) / area.clamp_min(1))
    return 3 * entropy + ((missed + 0.06 * overlooked) * (area > 12) + worst * strictness).mean()


@torch.no_grad()
def calibration(model: Morse, batches: Iterable[Encoded]) -> Tensor:
    """The factor for the default window's logits that gives the least cross-entropy, and no offset.

    The overlap loss makes a network too sure. An offset would undo its care for still scenes.
    """
    factors = torch.logspace(-1, 0.5, 61, device=model.calibration.device)
    entropy = torch.zeros_like(factors)
    for frames, evidence, _, answers in batches:
        near = slice(None), slice(2 * NEAR_GAPS)
        logits = model.decode(frames, evidence, near).logits.amax(1, keepdim=True)
        moving, unknown = _verdicts(
            answers.labels[near], evidence.context[:, 2, 1] >= 2 * NEAR_GAPS
        )
        truth, known = _in_cells(*_against_any(moving, unknown))
        loss = F.binary_cross_entropy_with_logits
        entropy += torch.stack([loss(factor * logits, truth, known) for factor in factors])
    return F.pad(factors[entropy.argmin(), None], (0, 1))
