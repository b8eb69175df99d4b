"""The network on its device. A batch is one upload, three steps, and one download."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor

from morse_cli.frames import Array
from morse_cli.geometry.matches import Inputs, key_frame_inputs
from morse_cli.model.config import MAX_LOGIT
from morse_cli.model.device import OnDevice, exclusive, favours_int8
from morse_cli.model.frame_encoder import Features
from morse_cli.model.int8 import to_int8
from morse_cli.model.layers import narrow_weights
from morse_cli.model.network import Morse, read_finest
from morse_cli.model.transfer import Download, upload
from morse_cli.tensors import cat, rows_of

Logits = Callable[[], Array]

QUERIES_AT_ONCE = 4096


@dataclass(eq=False)
class KeyFrame:
    """A frame that the ViT runs on. The first batch that needs its tokens computes them."""

    rgb: Array
    tokens: Future[Tensor] | None = None


@dataclass(eq=False)
class Source:
    """A frame whose features stay on the device for as long as this object lives."""

    rgb: Array
    key: KeyFrame
    to_key: Callable[[], Tensor]
    features: Future[Features] | None = None

    @classmethod
    def alone(cls, rgb: Array) -> Source:
        return cls(rgb, KeyFrame(rgb), partial(key_frame_inputs, [], rgb.shape[:2]))


class Predictor(OnDevice):
    def __init__(self, model: Morse, device: torch.device, fast: bool) -> None:
        # On a CPU, only small frames gain from a batch: large ones fall out of its cache.
        super().__init__(device, largest_batch=32 if device.type != "cpu" else 4 if fast else 1)
        self.queries = not fast
        narrow_weights(model.for_inference(), self.precision)
        if model.vit and favours_int8(device):
            to_int8(model.vit)
        with exclusive(device):
            self.model = model.to(device)


class Batch:
    """Requests that go to the device together.

    Their inputs are functions, as the CPU's pool may still be at work on them. So are their
    results, which wait for the download. Batches must start in the order in which they were filled,
    since one may use an earlier one's features.
    """

    def __init__(self, predictor: Predictor, points: Array | None = None) -> None:
        """`points` are [Q, 2] from -1 to 1, to query a lone pair at."""
        self.predictor, self.points = predictor, points
        self.keys: dict[KeyFrame, Future[Tensor]] = {}
        self.sources: dict[Source, Future[Features]] = {}
        self.requests: list[tuple[Future[Features], Callable[[], Inputs], int]] = []
        self.rows: dict[int, int] = {}  # each request's place in the download

    def add(self, source: Source, inputs: Callable[[], Inputs], targets: int = 1) -> Logits:
        """For `Morse.maximum` over the inputs' first `targets`."""
        number = len(self.requests)
        self.requests.append((self._features(source), inputs, targets))
        return lambda: self.download.result()[self.rows[number]]

    def start(self, executor: Executor) -> None:
        self.download = executor.submit(self.run)

    def run_here(self) -> None:
        self.download = Future()
        self.download.set_result(self.run())

    def _features(self, source: Source) -> Future[Features]:
        if source.features is None:
            source.features = self.sources[source] = Future()
            if source.key.tokens is None:
                source.key.tokens = self.keys[source.key] = Future()
        return source.features

    def run(self) -> Download:
        """Each request's logits, and then [Q] for any points."""
        try:
            return Download(self._predict() if self.requests else [torch.empty(0)])
        except BaseException as error:
            promised: list[Future[Any]] = [*self.keys.values(), *self.sources.values()]
            for future in filterfalse(Future.done, promised):
                future.set_exception(error)
            raise

    def _predict(self) -> list[Tensor]:
        predictor, model = self.predictor, self.predictor.model
        inputs = [request[1]() for request in self.requests]
        # Only requests with as many frames around them can be stacked. Mid-shot, that is all.
        groups = defaultdict[tuple[int, ...], list[int]](list)
        for number, own in enumerate(inputs):
            shape = self.requests[number][2], len(own.targets.gaps), len(own.nearest_colours)
            groups[shape].append(number)
        self.rows = {number: row for row, number in enumerate(chain(*groups.values()))}
        key_rgb, frames, where, *stacks = upload(
            predictor.device,
            [torch.from_numpy(key.rgb) for key in self.keys],
            [(torch.from_numpy(source.rgb), source.to_key()) for source in self.sources],
            [] if self.points is None else [torch.from_numpy(self.points)],
            *([inputs[number] for number in numbers] for numbers in groups.values()),
        )

        def encode_keys(rows: slice) -> Sequence[Tensor]:
            return model.encode_keys(key_rgb[rows]).split(1)

        def encode_frames(rows: slice) -> list[Features]:
            rgb, to_key = rows_of(frames, rows)
            features, _ = model.encode_frames(rgb, cat(tokens[rows]), to_key)
            return [rows_of(features, slice(row, row + 1)) for row in range(len(rgb))]

        def predict(
            sources: list[Features], around: Inputs, count: int, rows: slice
        ) -> list[Tensor]:
            own = cat(sources[rows])
            evidence, finest = model.encode_evidence(own, rows_of(around, rows))
            decoding = model.decode(own, evidence, np.s_[:, :count])
            results = list(model.maximum(decoding, finest, predictor.queries))
            if self.points is not None:
                parts = where.split(QUERIES_AT_ONCE, 1)
                queried = [model.query(decoding, read_finest(finest, at), at) for at in parts]
                results.append(model.calibrated(torch.cat(queried, -1)[0, 0]))
            return [logits.clamp(-MAX_LOGIT, MAX_LOGIT) for logits in results]

        _publish(self.keys, predictor.in_chunks("backbone", encode_keys, len(self.keys)))
        tokens = [source.key.tokens.result() for source in self.sources if source.key.tokens]
        _publish(self.sources, predictor.in_chunks("frames", encode_frames, len(self.sources)))
        results = []
        for ((count, *_), numbers), around in zip(groups.items(), stacks, strict=True):
            sources = [self.requests[number][0].result() for number in numbers]
            run = partial(predict, sources, around, count)
            results += predictor.in_chunks("targets", run, len(numbers))
        return results


def _publish(futures: dict[Any, Future[Any]], values: Sequence[object]) -> None:
    for future, value in zip(futures.values(), values, strict=True):
        future.set_result(value)
