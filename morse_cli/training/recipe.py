"""A training recipe: everything but the data and the device."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

from morse_cli.errors import MorseError
from morse_cli.model.checkpoint import upgraded
from morse_cli.model.config import CONFIGS, ModelConfig


@dataclass(frozen=True)
class Recipe:
    model: ModelConfig
    seed: int
    size_hw: tuple[int, int]
    steps: int
    batch: int  # samples a step; each is three frames and their six directed pairs
    fresh: int  # new samples a step; the rest of a batch is replayed. 0 keeps one fixed set.
    replay: int  # how many of the latest samples are kept for that
    learning_rate: float
    weight_decay: float
    queries: int
    mix: dict[str, float]  # the share of each kind of sample
    start: str | None = None  # weights to tune; without them, training begins from nothing
    vivid: float = 0.0  # the share of rendered scenes that are finely textured, and slow
    prints: float = 0.0  # the share of those in which most things wear bold patterns
    upright: float = 0.0  # the share of a window network's samples that are filmed in portrait
    longest_shot: int = 0  # frames: a rendered sample may be cut from anywhere in such a shot
    keep: float = 0.0  # the share of the starting weights in the saved ones
    bias: float = 0.0  # added to every logit of the saved weights
    held_out: list[str] = field(default_factory=list)  # clips, by stem, never to train on
    vehicles: list[str] = field(default_factory=list)  # clips whose subjects are cast as traffic
    fixed_cameras: list[str] = field(default_factory=list)  # wild clips to label by subtraction

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
            model = table.pop("model", {})
            config = replace(CONFIGS[model.pop("config", "small")], **upgraded(model))
            return cls(model=config, size_hw=tuple(table.pop("size_hw")), **table)
        except OSError as error:
            raise MorseError(f"{path}: {error.strerror}") from error
        except (ValueError, TypeError, KeyError) as error:
            raise MorseError(f"{path}: not a recipe: {error}") from error
