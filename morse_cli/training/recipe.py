"""A training recipe: everything but the data and the device."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

from morse_cli.errors import MorseError
from morse_cli.model.config import CONFIGS, ModelConfig

TRAPS = ("planes", "orbit", "rows")  # in which things seem to move far more often than they do
BY_SIZE, BY_SPEED = ("big", "crowd", "tiny"), ("creep", "traffic")
SCENES = ("photo", "gesture", "walk", "world", "street", *BY_SPEED, "water", *BY_SIZE, *TRAPS)
PEOPLE = ("sway", "posed", "lean")
FILMED = ("light", "flat", *PEOPLE, "wobble", "moving", "varied", "watched", "static", "pasted")


@dataclass(frozen=True)
class Recipe:
    model: ModelConfig
    seed: int
    sizes_hw: tuple[tuple[int, int], ...]  # steps take them in turn
    steps: int
    batch: int  # samples a step; each is a frame and its six targets
    fresh: int  # new samples a step; the rest of a batch is replayed.
    replay: int  # how many of the latest samples are kept for that
    learning_rate: float
    weight_decay: float
    queries: int
    mix: dict[str, float]  # the share of each kind of sample
    start: str | None = None  # weights to tune; without them, training begins from nothing
    freeze_encoders: bool | None = None  # of those weights; by default only on a CPU
    held_out: list[str] = field(default_factory=list)  # clips, by stem, never to train on
    vehicles: list[str] = field(default_factory=list)  # clips whose subjects are cast as traffic
    people: list[str] = field(default_factory=list)  # and as those who stand and sway
    fixed_cameras: list[str] = field(default_factory=list)  # wild clips to label by subtraction

    def __post_init__(self) -> None:
        if unknown := self.mix.keys() - {*SCENES, *FILMED}:
            raise ValueError(f"[mix] has no kind called {', '.join(sorted(unknown))}")
        if min(self.steps, self.batch, self.fresh, self.queries, len(self.sizes_hw)) < 1:
            raise ValueError("steps, batch, fresh, queries and sizes_hw must be at least 1")
        if any(side % 32 or side < 64 for size_hw in self.sizes_hw for side in size_hw):
            raise ValueError("sizes_hw must be multiples of 32, from 64")


def read_cycles(path: Path) -> list[Recipe]:
    """The main cycle, and its `[finish]` if it has one."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        model, finish = table.pop("model", {}), table.pop("finish", None)
        config = replace(CONFIGS[model.pop("config", "small")], **model)
        main = Recipe(model=config, sizes_hw=tuple(map(tuple, table.pop("sizes_hw"))), **table)
        if not finish:
            return [main]
        finish["mix"] = main.mix | finish.get("mix", {})
        return [main, replace(main, **{"seed": main.seed + 1} | finish)]
    except OSError as error:
        raise MorseError(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise MorseError(f"{path}: not a recipe: lacks {error}; see docs/training.md") from error
    except (ValueError, TypeError) as error:
        raise MorseError(f"{path}: not a recipe: {error}") from error


def adjusted(
    cycles: list[Recipe], start: Path | None, steps: int | None, seed: int | None
) -> list[Recipe]:
    """With the command line's values. The cycles share `steps` as they share their own."""
    main, *finish = cycles
    if steps:
        finish = [
            replace(f, steps=n) for f in finish if (n := steps * f.steps // (main.steps + f.steps))
        ]
        main = replace(main, steps=steps - sum(f.steps for f in finish))
    if seed is not None:
        main, finish = replace(main, seed=seed), [replace(f, seed=seed + 1) for f in finish]
    return [replace(main, start=str(start)) if start else main, *finish]
