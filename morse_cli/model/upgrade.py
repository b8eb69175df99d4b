"""Checkpoints of formats 1 to 3, in today's network. What they lack starts by adding nothing."""

import re
from typing import Any

import torch
from torch import Tensor

from morse_cli.model.config import GEOMETRY

# Applied in order. A pair's U-Net is the only trunk, unless the window has one too.
RENAMED = {
    r"\.fine\.": ".refined.",
    r"\.looks\.": ".appearance.",
    r"^pair_encoder\.evidence\.": "evidence.",
    r"^pair_encoder\.": "{pairs}.",
    r"^decoder\.draft\.": "{pairs}.coarse.",
    r"^consensus\.unet\.": "trunk.",
    r"^consensus\.whole\.": "trunk.context.",
    r"^consensus\.draft\.": "trunk.coarse.",
}
OFFSET = -1.0  # their logits were never calibrated, and lie about this much too high
MARGIN = 2.5  # they learned none, and their releases asked about this much of every region


def upgraded(
    config: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config = dict(config)
    config.pop("scrutiny", None)
    config["pair_trunk"] = config.pop("consensus", False)
    config["without"] = () if config.pop("evidence") else GEOMETRY
    pairs = "pair_trunk" if config["pair_trunk"] else "trunk"
    renamed = {"calibration": torch.tensor([1.0, OFFSET])}
    renamed |= {f"{trunk}.margins.out.bias": torch.tensor([MARGIN]) for trunk in ("trunk", pairs)}
    for name, tensor in tensors.items():
        for old, new in RENAMED.items():
            name = re.sub(old, new.format(pairs=pairs), name)
        renamed[name] = tensor
    return config, renamed


def grown(stored: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each stored tensor in the leading corner of today's, with zeros for its new inputs."""
    tensors = dict(fresh)
    for name, tensor in stored.items():
        tensors[name] = fresh[name].clone()
        corner = tuple(map(slice, tensor.shape))
        tensors[name][corner[:1]] = 0
        tensors[name][corner] = tensor
    return tensors
