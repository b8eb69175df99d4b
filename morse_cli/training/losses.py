"""The training loss, and the fit that turns logits into true odds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.geometry.matches import NEAR_GAPS
from morse_cli.model.layers import resample
from morse_cli.model.network import Morse
from morse_cli.training.encoding import Encoded
from morse_cli.training.samples import MOVERS, Answers

# What the trunk is shown, as places in a whole context's six, and how often.
CONTEXTS = {
    (0, 1, 2, 3, 4, 5): 0.57,
    (0, 1, 2, 3, 2, 3): 0.06,  # a low frame rate
    (0, 1, 2, 3, 5, 5): 0.03,  # near a shot's start
    (0, 1, 3, 3, 5, 5): 0.02,
    (1, 1, 3, 3, 5, 5): 0.05,
    (1, 1, 3, 3, 3, 3): 0.015,
    (0, 1, 2, 3, 4, 4): 0.02,  # near its end
    (0, 1, 2, 2, 4, 4): 0.02,
    (0, 0, 2, 2, 4, 4): 0.06,
    (0, 0, 2, 2, 2, 2): 0.015,
    (1, 1, 1, 1, 1, 1): 0.11,  # a lone pair
    (0, 0, 0, 0, 0, 0): 0.03,
}
ASKED = (0.21, 0.21, 0.21, 0.21, 0.08, 0.08)  # how often each of the six is decoded
DECODED = 2  # targets of a sample, in a step
DROPOUT = (0.1, 0.15, 0.2)  # of the channels that tell appearance, at strides 4, 8 and 16
# What a mistaken region costs: a mover left out, and a false one in each kind of frame.
MISS, ALARM_IN_STILL, ALARM_BESIDE_MOVERS, ALARM_BESIDE_SUBJECTS = 0.24, 1.1, 0.45, 0.1


def batch_losses(model: Morse, batch: Encoded) -> dict[str, Tensor]:
    frames, evidence, finest, answers = batch
    count, device = len(finest), finest.device
    rows = torch.arange(count, device=device)[:, None]
    shown = torch.tensor(list(CONTEXTS))[
        torch.multinomial(torch.tensor([*CONTEXTS.values()]), count, True)
    ]
    asked = torch.multinomial(torch.tensor(ASKED).expand(count, -1), DECODED)
    # A far target is asked for even where the trunk lacks it, as `--targets` may.
    asked = asked.where(shown[:, :1] != shown[:, 1:2], shown.gather(1, asked))
    shown, asked = (places.to(device, non_blocking=True) for places in (shown, asked))
    context, asked = (evidence.context.flatten(1).gather(1, places) for places in (shown, asked))
    nearest = evidence.nearest[rows, shown[:, :2]]
    evidence = evidence._replace(nearest=nearest, context=context.unflatten(1, (3, 2)))
    # Without this, a replayed scene is soon known by its appearance.
    stride4, stride8, stride16 = map(F.dropout2d, frames[2:5], DROPOUT, strict=False)
    frames = frames._replace(stride4=stride4, stride8=stride8, stride16=stride16)
    decoding = model.decode(frames, evidence, (rows, asked))

    sees_far = (context[:, -1] >= 2 * NEAR_GAPS) & ("far" not in model.config.without)
    told = sees_far.long()[:, None]
    cells = answers.cells[rows, told, torch.cat([asked, context[:, :4]], 1)]
    against_any = _shares(_against_any(cells))

    queried = model.query(decoding._replace(logits=decoding.logits.detach()), finest, answers.where)
    # Equation 1's maximum collects every target's false alarms, so the trunk's verdict does too.
    window = torch.maximum(decoding.trunk.logits, decoding.logits.amax(1, keepdim=True))
    each = (x.flatten(0, 1)[:, None] for x in (decoding.logits, *_shares(cells[:, :DECODED])))
    losses = {
        "window": 2.0 * cell_loss(window, *against_any),
        "targets": 1.0 * cell_loss(*each),
        "regions": region_loss(window - decoding.trunk.margins, *against_any, answers),
        "query": 0.3
        * mask_loss(queried.flatten(1), *_shares(answers.queried[rows, told, asked].flatten(1))),
    }
    if model.camera_head is not None:
        error = (model.camera_head(decoding.trunk.camera_token).float() - answers.pose).abs().sum(1)
        losses["camera"] = 0.03 * (error * (answers.pose[:, -1] > 0)).mean()
    return losses


def _against_any(cells: Tensor) -> Tensor:
    """Equation 1 for [N, A, h, w] labels: one target that shows motion settles the doubt."""
    most = cells.amax(1, keepdim=True)
    return most.where(most > 0, cells.amin(1, keepdim=True))


def _shares(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The share of each cell that moves, and whether all of it has a label."""
    return cells.clamp_min(0) / 4, (cells >= 0).float()


def mask_loss(logits: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """Half cross-entropy and half soft Dice, pooled over each row."""
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum")
    found, truth = logits.sigmoid() * weight, truth * weight
    dice = 1 - (2 * (found * truth).sum(1) + 1) / (found.sum(1) + truth.sum(1) + 1)
    return 0.5 * entropy / weight.sum().clamp_min(1) + 0.5 * dice.mean()


def cell_loss(logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """For [N, 1, h, w]: cross-entropy, and overlap with movers."""
    # Outlines, thin parts and small movers are few pixels, and are where masks go wrong.
    around = resample(F.avg_pool2d(F.avg_pool2d(truth, 4), 3, 1, 1), truth.shape[-2:])
    weight = known * (1 + 5 * (truth - around).abs())
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weight)
    found, area = logits.sigmoid() * weight, (truth * weight).sum((1, 2, 3))
    shared = (found * truth).sum((1, 2, 3))
    missed = 1 - (shared + 1) / (found.sum((1, 2, 3)) + area - shared + 1)
    # The overlap has no slope where a mover is missed altogether, and this has.
    overlooked = F.softplus(-(logits * truth * weight).sum((1, 2, 3)) / area.clamp_min(1))
    return 3 * entropy + ((missed + 0.04 * overlooked) * (area > 12)).mean()


def region_loss(seeds: Tensor, truth: Tensor, known: Tensor, answers: Answers) -> Tensor:
    """`seeds` are logits less their margins. Each mover needs one above zero, and nothing else may.

    One stray blob spoils a still frame, yet it barely shows in a mean over cells.
    """
    maybe = F.max_pool2d(F.max_pool2d(truth + 1 - known, 4), 3, 1, 1)
    alarms = (F.max_pool2d(seeds, 4) - 30 * (maybe > 0)).flatten(1).topk(4).values
    beside = torch.where(answers.exact, ALARM_BESIDE_MOVERS, ALARM_BESIDE_SUBJECTS)
    costs = beside.where(truth.amax((1, 2, 3)) > 0, ALARM_IN_STILL)

    owners, seeds = (answers.movers * (truth[:, 0] > 0.5)).flatten(1).long(), seeds.flatten(1)

    def by_mover(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), MOVERS + 1).scatter_add(1, owners, values)[:, 1:]

    # A soft maximum, which the smoothing over frames will not wear down as it would one cell.
    weights = seeds.detach().clamp(-20, 20).exp()
    peaks = by_mover(weights * seeds) / (by_mover(weights) + 1e-12)
    sizes = (by_mover(torch.ones_like(seeds)) - 2).clamp_min(0).sqrt()
    missed = (F.softplus(-peaks) * sizes).sum(1) / (sizes.sum(1) + 2)
    return (MISS * missed + costs * F.softplus(alarms).mean(1)).mean()


@torch.no_grad()
def calibration(model: Morse, batches: Iterable[Encoded]) -> tuple[Tensor, Tensor]:
    """On unseen samples, in the default window: the factor for the logits that gives the least
    cross-entropy, and the addition to every margin that gives the least region loss.

    The overlap loss makes a network too sure, and so do samples that it has seen many times.
    """
    device = model.calibration.device
    factors = torch.logspace(-1, 0.5, 61, device=device)
    additions = torch.arange(-20, 41, device=device) / 10
    entropy, regions = torch.zeros_like(factors), torch.zeros_like(additions)
    for frames, evidence, _, answers in batches:
        near = slice(None), slice(2 * NEAR_GAPS)
        decoding = model.decode(frames, evidence, near)
        logits = decoding.logits.amax(1, keepdim=True)
        told = (evidence.context[:, 2, 1] >= 2 * NEAR_GAPS).long()
        truth, known = _shares(_against_any(answers.cells[torch.arange(len(told)), told][near]))
        loss, seeds = F.binary_cross_entropy_with_logits, logits - decoding.trunk.margins
        entropy += torch.stack([loss(factor * logits, truth, known) for factor in factors])
        regions += torch.stack([region_loss(seeds - a, truth, known, answers) for a in additions])
    return factors[entropy.argmin()], additions[regions.argmin()]
