"""Frames as they come, each judged against the past alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from morse_cli.frames import Array, Frame
from morse_cli.geometry.flow import View
from morse_cli.inference.postprocess import FrameLogits, hysteresis, smoothed
from morse_cli.inference.predictor import Batch
from morse_cli.inference.repeats import UniqueFrame, repeats
from morse_cli.inference.timeline import Timeline
from morse_cli.inference.window import Window
from morse_cli.settings import Granularity


class Past(Timeline):
    """It is given its frames, and never reads ahead."""

    def add(self, frame: UniqueFrame) -> int:
        self.held[self.read] = frame
        self.read += 1
        return self.read - 1

    def neighbour(self, position: int, direction: int) -> int | None:
        return super().neighbour(position, direction) if direction < 0 else None


def as_they_come(frames: Iterable[Frame], timeline: Past, window: Window) -> Iterator[FrameLogits]:
    """Each is smoothed with the one before, which holds something of all before that."""
    settings, earlier, item = window.settings, dict[int, Array](), None
    for frame in frames:
        new = UniqueFrame(frame.rgb, View.of(frame.rgb), [frame.stamp])
        if item and settings.gap is None and repeats(new, timeline.held[item.position]):
            yield replace(item, frame=new)
            continue
        position, batch = timeline.add(new), Batch(window.predictor)
        pending = window.settle(position, batch)
        batch.run_here()
        item = pending()
        if settings.granularity != Granularity.PAIR:
            item = smoothed((item, {p: earlier[p] for p in item.neighbours if p in earlier}))
        oldest = window.forget(position)
        earlier = {p: logits for p, logits in earlier.items() if p >= oldest}
        earlier |= {position: item.logits} if item.judged else {}
        yield (item := replace(item, logits=hysteresis(item.logits)))
