"""The network on its device. A batch is one upload, four steps, and one download."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any

import torch
from torch import Tensor

from morse_cli.frames import Array
from morse_cli.geometry.matches import PreparedPair, WindowInputs, key_frame_inputs
from morse_cli.model.decoder import UNSURE
from morse_cli.model.device import OnDevice, exclusive, favours_int8
from morse_cli.model.frame_encoder import Features
from morse_cli.model.int8 import to_int8
from morse_cli.model.layers import narrow_weights
from morse_cli.model.network import Morse
from morse_cli.model.transfer import Download, upload
from morse_cli.tensors import cat, rows_of

Prepared = Callable[[], PreparedPair]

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
    def alone(cls, rgb: Array) -> "Source":
        return cls(rgb, KeyFrame(rgb), partial(key_frame_inputs, [], rgb.shape[:2]))


class Predictor(OnDevice):
    def __init__(self, model: Morse, device: torch.device, fast: bool) -> None:
        # On a CPU, only small frames gain from a batch: large ones fall out of its cache.
        super().__init__(device, largest_batch=32 if device.type != "cpu" else 4 if fast else 1)
        self.unsure, self.calibration = 0 if fast else UNSURE, model.calibration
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
        self.windows: list[tuple[Future[Features], Callable[[], WindowInputs]]] = []
        self.pairs: list[tuple[Future[Features], Future[Features], Prepared]] = []

    def add_window(self, source: Source, inputs: Callable[[], WindowInputs]) -> Callable[[], Array]:
        """For [h, w] logits."""
        self.windows.append((self._features(source), inputs))
        row = len(self.windows) - 1
        return lambda: self.download.result()[row]

    def add_pair(self, first: Source, second: Source, prepared: Prepared) -> Callable[[], Array]:
        """For [2, h, w] logits: with the first frame as the source, and with the second."""
        self.pairs.append((self._features(first), self._features(second), prepared))
        row = len(self.pairs) - 1
        return lambda: self.download.result()[len(self.windows) + row]

    def start(self, executor: Executor) -> None:
        self.download = executor.submit(self.run)

    def _features(self, source: Source) -> Future[Features]:
        if source.features is None:
            source.features = self.sources[source] = Future()
            if source.key.tokens is None:
                source.key.tokens = self.keys[source.key] = Future()
        return source.features

    def run(self) -> Download:
        """The windows' logits, then the pairs', and then [2, Q] for any points."""
        try:
            return Download(self._predict() if self.windows or self.pairs else [torch.empty(0)])
        except BaseException as error:
            promised: list[Future[Any]] = [*self.keys.values(), *self.sources.values()]
            for future in filterfalse(Future.done, promised):
                future.set_exception(error)
            raise

    def _predict(self) -> list[Tensor]:
        predictor, model = self.predictor, self.predictor.model
        prepared = [pair[2]() for pair in self.pairs]
        key_rgb, frames, around, forward, backward, where = upload(
            predictor.device,
            [torch.from_numpy(key.rgb) for key in self.keys],
            [(torch.from_numpy(source.rgb), source.to_key()) for source in self.sources],
            [inputs() for _, inputs in self.windows],
            [pair.forward for pair in prepared],
            [pair.backward for pair in prepared],
            [] if self.points is None else [torch.from_numpy(self.points)] * 2,
        )

        def encode_keys(rows: slice) -> Sequence[Tensor]:
            return model.encode_keys(key_rgb[rows]).split(1)

        def encode_frames(rows: slice) -> list[Features]:
            rgb, to_key = rows_of(frames, rows)
            features, _ = model.encode_frames(rgb, cat(tokens[rows]), to_key)
            return [rows_of(features, slice(row, row + 1)) for row in range(len(rgb))]

        def predict_windows(rows: slice) -> Sequence[Tensor]:
            assert model.window is not None
            own = cat(centres[rows])
            encoded = model.encode_windows(own.colours, rows_of(around, rows))
            return model.window(own, encoded)[:, 0].unbind()

        def predict_pairs(rows: slice) -> Sequence[Tensor]:
            inputs = cat([rows_of(forward, rows), rows_of(backward, rows)])
            encoding = model.encode_pairs(cat(firsts[rows] + seconds[rows]), inputs)
            logits = model.decoder.dense(encoding, predictor.unsure).unflatten(0, (2, -1)).unbind(1)
            if self.points is None:
                return logits
            queried = [model.decoder(encoding, some) for some in where.split(QUERIES_AT_ONCE, 1)]
            return [*logits, torch.cat(queried, 1)]

        _publish(self.keys, predictor.in_chunks("backbone", encode_keys, len(self.keys)))
        tokens = [source.key.tokens.result() for source in self.sources if source.key.tokens]
        _publish(self.sources, predictor.in_chunks("frames", encode_frames, len(self.sources)))
        centres = [features.result() for features, _ in self.windows]
        firsts = [first.result() for first, _, _ in self.pairs]
        seconds = [second.result() for _, second, _ in self.pairs]
        windows = predictor.in_chunks("windows", predict_windows, len(self.windows))
        return windows + predictor.in_chunks("pairs", predict_pairs, len(self.pairs))


def _publish(futures: dict[Any, Future[Any]], values: Sequence[object]) -> None:
    for future, value in zip(futures.values(), values, strict=True):
        future.set_result(value)
