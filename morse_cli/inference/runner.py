"""The network on its device: arrays in, arrays out, in batches that fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from morse_cli.correspondence import Link, to_key_frame
from morse_cli.frames import Array
from morse_cli.inference.caution import CERTAIN, PAIR, exposure_margin, tempered
from morse_cli.inference.stopwatch import stage
from morse_cli.model.consensus import Surround, testimony
from morse_cli.model.decoder import Scene
from morse_cli.model.device import (
    OutOfMemoryError,
    download,
    exclusive,
    fastest_precision,
    favours_integers,
    inferring,
)
from morse_cli.model.evidence import Matches
from morse_cli.model.frame_encoder import Features
from morse_cli.model.integers import to_integers
from morse_cli.model.layers import centres, narrow_weights
from morse_cli.model.network import Morse, as_pictures
from morse_cli.scrutiny import scrutinise
from morse_cli.surround import survey

Item = TypeVar("Item")
Out = TypeVar("Out")


@dataclass(frozen=True)
class Geometry:
    link: Link
    fine: list[Array]  # the second look, in both directions
    margin: float  # taken off the logits where the matches are poorer, as for a chained target

    @classmethod
    def of(cls, link: Link, margin: float = 0.0) -> "Geometry":
        fine = list(map(scrutinise, (link, link.reverse), link.camera))
        return cls(link, fine, margin + exposure_margin(link.gain))

    def temper(self, logits: Array) -> Array:
        return tempered(logits - self.margin, PAIR.peak(self.link.camera[0, -1]))


@dataclass(frozen=True)
class Vicinity:
    """What `Geometry` is to a pair, for a frame and its nearest targets."""

    fields: list[Array]
    margin: float

    @classmethod
    def of(cls, behind: Sequence[Link], ahead: Sequence[Link]) -> "Vicinity":
        margin = fmean(exposure_margin(link.gain) for link in (*behind[-1:], *ahead[:1]))
        return cls(survey(behind, ahead), margin)


Pair = tuple[Features, Features, Geometry]


class Runner:
    def __init__(self, model: Morse, device: torch.device, unsure: float) -> None:
        self.device, self.unsure = device, unsure
        self.precision = fastest_precision(device)
        narrow_weights(model.for_inference(), self.precision)
        with exclusive(device):
            self.model = model.to(device)
        if self.model.vit and favours_integers(device):
            to_integers(self.model.vit)
        self.largest_batch = 4 if device.type == "cpu" else 32

    @stage("encoder")
    def describe(self, pictures: Sequence[Array]) -> list[Tensor]:
        def run(batch: Sequence[Array]) -> Sequence[Tensor]:
            return self.model.describe(as_pictures(self._upload(batch))).split(1)

        return self._in_batches(run, pictures)

    @stage("encoder")
    def encode(self, frames: Sequence[tuple[Array, Tensor, Array]]) -> list[Features]:
        """Each frame is its picture, a key frame's tokens, and the way to that frame."""

        def run(batch: Sequence[tuple[Array, Tensor, Array]]) -> list[Features]:
            pictures, tokens, flows = zip(*batch, strict=True)
            inputs = as_pictures(self._upload(pictures)), torch.cat(tokens), self._upload(flows)
            parts = (part.split(1) for part in self.model.frame_encoder(*inputs)[0])
            return [Features(*one) for one in zip(*parts, strict=True)]

        return self._in_batches(run, frames)

    def encode_alone(self, picture: Array) -> Features:
        here = to_key_frame(None, picture.shape[:2])
        return self.encode([(picture, self.describe([picture])[0], here)])[0]

    def score(self, pairs: Sequence[Pair]) -> list[Array]:
        """For each pair, [2, h, w] logits: the first frame as the source, then the second."""

        def run(batch: Sequence[Pair]) -> list[Array]:
            logits = download(self._refine(self._relate(batch)))
            return [logits[index :: len(batch)] for index in range(len(batch))]

        scored = zip(pairs, self._in_batches(run, pairs), strict=True)
        return [np.stack([pair[2].temper(side) for side in both]) for pair, both in scored]

    def judge(self, frames: Sequence[tuple[Features, Vicinity]]) -> list[Array]:
        """For each frame, the consensus's [h, w] logits, which are tempered once steadied."""

        @stage("encoder")
        def run(batch: Sequence[tuple[Features, Vicinity]]) -> list[Array]:
            assert self.model.consensus is not None
            sources = _joined([features for features, _ in batch])
            fields = zip(*(vicinity.fields for _, vicinity in batch), strict=True)
            around = Surround._make([self._upload(field) for field in fields])
            heard = testimony(self.model.pair_encoder, sources.colours, around)
            return list(download(self.model.consensus(sources, heard)[:, 0]))

        judged = zip(frames, self._in_batches(run, frames), strict=True)
        return [(logits - near.margin).clip(-CERTAIN, CERTAIN) for (_, near), logits in judged]

    def query(self, pair: Pair, where: Array) -> Array:
        """Logits of the first frame at [Q, 2] coordinates from -1 to 1, tempered as its mask is."""
        with inferring(self.device, self.precision):
            scene = self._relate([pair])
            logits = download(self._decode(scene, self._upload([where, where]))[0])
            dense = download(self._refine(scene)[0])
        last = np.array(dense.shape[::-1]) - 1
        x, y = np.minimum((where + 1) / 2 * (last + 1), last).astype(int).T
        return logits + (pair[2].temper(dense) - dense)[y, x]

    def _decode(self, scene: Scene, where: Tensor) -> Tensor:
        return torch.cat(
            [self.model.decoder(scene, some) for some in where.split(4096, 1)], 1
        ).float()

    @stage("encoder")
    def _relate(self, pairs: Sequence[Pair]) -> Scene:
        first, second, geometry = zip(*pairs, strict=True)
        links = [g.link for g in geometry] + [g.link.reverse for g in geometry]
        matches = Matches(
            self._upload([link.forward for link in links]),
            self._upload([link.source.texture for link in links]),
            self._upload([g.link.camera[side] for side in (0, 1) for g in geometry]),
        )
        fine = self._upload([g.fine[side] for side in (0, 1) for g in geometry])
        return self.model.relate(_joined(first + second), matches, fine)

    @stage("decoder")
    def _refine(self, scene: Scene) -> Tensor:
        """Query only the cells at which the draft is unsure, which mostly lie along outlines."""
        draft = scene.draft.flatten(1)
        doubt = draft.abs()
        count = int((doubt < self.unsure).sum(1).max())
        size_hw = scene.draft.shape[-2:]
        if count:
            doubts, cells = doubt.topk(count, largest=False, sorted=False)
            where = centres(size_hw, self.device).flatten(0, 1)[cells]
            logits = self._decode(scene, where)
            logits = torch.where(doubts < self.unsure, logits, draft.gather(1, cells))
            draft = draft.scatter(1, cells, logits)
        return draft.unflatten(1, size_hw)

    def _upload(self, arrays: Sequence[Array]) -> Tensor:
        kind = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
        pinned = self.device.type == "cuda"
        staged = torch.empty(len(arrays), *arrays[0].shape, dtype=kind, pin_memory=pinned)
        np.stack(arrays, out=staged.numpy())
        return staged.to(self.device, non_blocking=pinned)

    def _in_batches(
        self, run: Callable[[Sequence[Item]], Sequence[Out]], items: Sequence[Item]
    ) -> list[Out]:
        done: list[Out] = []
        while batch := items[len(done) : len(done) + self.largest_batch]:
            try:
                with inferring(self.device, self.precision):
                    done += run(batch)
            except OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.largest_batch = len(batch) // 2
        return done


def _joined(frames: Sequence[Features]) -> Features:
    if len(frames) == 1:
        return frames[0]
    return Features._make([torch.cat(parts) for parts in zip(*frames, strict=True)])
