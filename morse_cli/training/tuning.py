"""Going on from trained weights, cheaply enough for a CPU.

All that sees a single frame stays as it is, so the ViT runs once for a sample however often that is
replayed. A step takes one pair from each sample: pairs of one scene teach much the same.
"""

import torch
from torch import Tensor

from morse_cli.model.network import Morse
from morse_cli.tensors import rows_of
from morse_cli.training.losses import Stage, pair_losses
from morse_cli.training.samples import SOURCES, Sample, Samples


def freeze_frames(model: Morse) -> None:
    # The norms keep their statistics too, which a few pairs would only estimate worse.
    model.eval()
    for part in (model.vit, model.project, model.frame_encoder):
        if part is not None:
            part.requires_grad_(False)


@torch.no_grad()
def with_tokens(model: Morse, samples: Sample) -> Sample:
    keys, places = samples.key_rows().unique(return_inverse=True)
    rgb = samples.rgb.flatten(0, 1)[keys].to(model.imagenet.device)
    return samples._replace(tokens=model.encode_keys(rgb).half()[places])


def tuning_losses(model: Morse, batch: Sample, queries: int) -> dict[str, Tensor]:
    count, device = len(batch.rgb), batch.rgb.device
    rows, chosen = torch.arange(count, device=device).repeat(2), torch.randint(3, (count,))
    directed = torch.cat([chosen, chosen + 3]).to(device)
    frames = rows, torch.tensor(SOURCES, device=device)[directed]
    views, _ = model.encode_frames(
        batch.rgb[frames], batch.tokens[frames].float(), batch.to_key[frames]
    )
    pairs = rows_of(batch.pairs, (rows, directed))
    losses = pair_losses(model, model.encode_pairs(views, pairs.inputs), pairs, count, queries)
    return losses | {"pair": 3 * losses["pair"]}  # it stands for the window's loss too


TUNING = Stage(Samples, tuning_losses, freeze_frames, with_tokens)
