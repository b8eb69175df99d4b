"""A sample as the trunk meets it. Where this part is frozen, it is worked out only once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from morse_cli.model.frame_encoder import CODE_WIDTH, Features
from morse_cli.model.layers import to_tokens
from morse_cli.model.network import Morse, read_finest
from morse_cli.model.trunk import Evidence
from morse_cli.training.samples import Answers, Sample


class Encoded(NamedTuple):
    frames: Features  # without the levels that only queries and the evidence read
    evidence: Evidence
    finest: Tensor  # at the queries
    answers: Answers


def freeze_encoders(model: Morse) -> None:
    # The norms keep their statistics too, which a small batch would only estimate worse.
    model.eval()
    for part in (model.vit, model.project, model.frame_encoder, model.evidence):
        if part is not None:
            part.requires_grad_(False)


def encode(model: Morse, batch: Sample, learns: bool) -> tuple[Encoded, dict[str, Tensor]]:
    """If the encoders learn, also the loss that they alone have."""
    sources, keys = batch.rgb.unbind(1)
    tokens = model.encode_keys(keys)
    frames, weights = model.encode_frames(sources, tokens, batch.to_key)
    evidence, levels = model.encode_evidence(frames, batch.inputs)
    finest, unread = read_finest(levels, batch.answers.where), frames.affinity[:, :0]
    encoded = Encoded(
        frames._replace(colours=unread, stride2=unread), evidence, finest, batch.answers
    )
    if not learns or model.vit is None:
        return encoded, {}
    with torch.no_grad():
        own_tokens = model.encode_keys(sources)
    return encoded, {"propagation": 2.0 * _propagation_loss(weights, tokens, own_tokens)}


def _propagation_loss(weights: Tensor, key_tokens: Tensor, own_tokens: Tensor) -> Tensor:
    """Tokens propagated from a key frame should equal the frame's own."""
    key, own = (to_tokens(tokens[:, :-CODE_WIDTH]).detach() for tokens in (key_tokens, own_tokens))
    propagated, own = (x - x.mean(1, keepdim=True) for x in (weights @ key, own))
    return (1 - F.cosine_similarity(propagated, own, dim=-1)).square().mean()
