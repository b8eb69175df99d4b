"""One connection to a stream, as a clip that keeps up with it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from threading import Condition, Event, Thread
from time import monotonic
from typing import NamedTuple

import av

from morse_cli.errors import MorseError
from morse_cli.frames import Frame, Stamp, check_size
from morse_cli.video.address import Address, reason_of
from morse_cli.video.clip import Clip, Scale, scaled
from morse_cli.video.container import PIXEL_LIMIT, video_stream
from morse_cli.video.orientation import Orientation
from morse_cli.video.picture import FrameConverter, shown_size
from morse_cli.video.read import exact, nominal_rate

BUFFER_BYTES = 32 << 20
LATE_SECONDS = 0.15  # a live frame that has waited longer is dropped, if there is a newer one
HOPELESS_SECONDS = 2.0  # then even decoding is too slow, and skips to a key frame
PACE_SECONDS, AHEAD_SECONDS = 10.0, 2.0  # a source that gains this much in that long is a file
JUMP_SECONDS = 10  # of a stream's clock, beyond which it was reset
HDR_PEAK = 4.9  # 1000 nits: a stream cannot be looked through first


class Arrival(NamedTuple):
    packet: av.Packet
    wall: float


def is_video(packet: av.Packet) -> bool:
    return isinstance(packet.stream, av.VideoStream)


def seconds_of(packet: av.Packet, ticks: int | None) -> Fraction | None:
    base = exact(packet.time_base)
    return None if ticks is None or base is None else ticks * base


class Feed:
    """Packets, read on a thread of their own as soon as they come."""

    def __init__(self, address: Address, stop: Event) -> None:
        self.address, self.stop, self.changed = address, stop, Condition()
        self.waiting, self.bytes = deque[Arrival](), 0
        self.pace = deque([(monotonic(), 0.0)])  # the wall's clock, and the seconds read by then
        self.held_up = -PACE_SECONDS  # when the source last had to wait for us
        self.ended = self.closed = self.recorded = self.is_piped_mp4 = False
        self.failure: MorseError | None = None
        Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            with self.address.open() as container:
                self.container = container
                self.video = video_stream(container, Path(self.address.name))
                self.recorded = self.address.kind == "file" or bool(container.duration)
                self.is_piped_mp4 = self.address.kind == "pipe" and "mp4" in container.format.name
                # A server that states a length, but lets nobody seek, gives a file no duration.
                is_served = self.address.kind == "http" and container.format.name != "hls"
                sized = is_served and bool(container.size)
                self._demux()
                self.recorded |= sized and not self.failure
                self._end()
                with self.changed:  # its decoder is in use until then
                    self.changed.wait_for(lambda: self.closed)
        except MorseError as error:
            self.failure = error
        finally:
            self._end()

    def _demux(self) -> None:
        step, seconds, time = 1 / float(nominal_rate(self.video)), 0.0, None
        try:
            for packet in self.container.demux(self.video, *self.container.streams.audio[:1]):
                if packet.size and is_video(packet):
                    before, time = time, seconds_of(packet, packet.dts)
                    passed = step if time is None or before is None else float(time - before)
                    seconds += min(max(passed, 0), 1)
                if packet.size and not self._put(packet, seconds):
                    return
        except av.FFmpegError as error:
            self.failure = MorseError(f"{self.address.name}: {reason_of(error)}")
        except IndexError:  # PyAV's answer to a stream that began after the header
            self.failure = MorseError(f"{self.address.name}: its streams changed")

    def _put(self, packet: av.Packet, seconds: float) -> bool:
        with self.changed:
            while self.bytes > BUFFER_BYTES and not self.closed:
                self.changed.wait()
                self.held_up = monotonic()
            self.waiting.append(Arrival(packet, now := monotonic()))
            self.bytes += packet.size + 1000  # with what it takes to hold one
            self.pace.append((now, seconds))
            while now - self.pace[1][0] > PACE_SECONDS:
                self.pace.popleft()
            self.changed.notify_all()
        return not self.closed

    def _end(self) -> None:
        with self.changed:
            self.ended = True
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()

    def take(self) -> Arrival | None:
        """None at the end, or once it is told to stop."""
        with self.changed:
            while not (self.waiting or self.ended or self.stop.is_set()):
                self.changed.wait(0.1)
            if self.stop.is_set() or not self.waiting:
                return None
            self.bytes -= self.waiting[0].packet.size + 1000
            self.changed.notify_all()
            return self.waiting.popleft()

    def lateness(self, arrival: Arrival) -> float:
        """Zero if nothing newer has come, or if the source is a file, which can wait."""
        with self.changed:
            (first, read), (now, latest) = self.pace[0], self.pace[-1]
            waits = self.ended or monotonic() - self.held_up < PACE_SECONDS
            is_file = self.recorded or waits or latest - read > now - first + AHEAD_SECONDS
            if (is_file and self.address.kind not in ("camera", "rtsp")) or not self.waiting:
                return 0
        return monotonic() - arrival.wall


class StreamClip(Clip):
    """It can be read once. Its frames' numbers and times go on from `index` and `time`."""

    may_block = True

    def __init__(self, feed: Feed, index: int, time: Fraction, fps: Fraction | None) -> None:
        super().__init__(Path(feed.address.name))
        self.feed, self.index, self.time, self.fps = feed, index, time, fps
        self.dropped = 0
        self.early = deque[av.Packet]()
        self.tap: Callable[[av.Packet], object] = self.early.append  # is given every packet
        self.decoded = self._decoded()
        if (first := next(self.decoded, (None, False))[0]) is None:
            problem = feed.failure or f"{feed.address.name}: no frame can be decoded"
            hint = "; an MP4 can be piped only if its index comes first, so use `< FILE`"
            raise MorseError(f"{problem}{hint * feed.is_piped_mp4}")
        self.decoded = chain([(first, False)], self.decoded)
        self.rate, self.orientation = fps or nominal_rate(feed.video), Orientation.of(first)
        self.size_hw = shown_size(first, exact(feed.video.sample_aspect_ratio))
        check_size(feed.address.name, self.size_hw)

    def _decoded(self) -> Iterator[tuple[av.VideoFrame | None, bool]]:
        """Each frame, or None if it was skipped, and whether it is too late."""
        skipping = begun = False
        while arrival := self.feed.take():
            packet, late = arrival.packet, self.feed.lateness(arrival) * begun
            self.tap(packet)
            if not is_video(packet):
                continue
            if not begun and not self.feed.video.codec_context.is_open:
                self.feed.video.codec_context.options = dict(PIXEL_LIMIT)
            skipping = late > HOPELESS_SECONDS or (skipping and not packet.is_keyframe)
            if skipping:
                yield None, True
                continue
            with suppress(av.FFmpegError):  # a stream is joined anywhere, and loses packets
                for frame in self.feed.video.decode(packet):
                    begun = True
                    yield frame, late > LATE_SECONDS
            if not begun and len(self.early) > 1000:
                self.early.popleft()
        if begun and not self.feed.stop.is_set():
            with suppress(av.FFmpegError):
                yield from ((frame, False) for frame in self.feed.video.decode(None))

    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        convert = FrameConverter(self.orientation, scaled(self.size_hw, scale), HDR_PEAK)
        base, latest, shift = exact(self.feed.video.time_base), None, Fraction(0)
        for frame, late in self.decoded:
            time = self.time
            if frame is not None and frame.pts is not None and base and not self.fps:
                stated = frame.pts * base
                if latest is None or not 0 < stated + shift - latest < JUMP_SECONDS:
                    shift = time - stated
                time = stated + shift
            stamp = Stamp(self.index, time, f"{self.index:05}", self.size_hw)
            self.index, self.time = self.index + 1, time + 1 / self.rate
            if frame is None or late:
                self.dropped += 1
            else:
                yield Frame(stamp, convert(frame))
            latest = latest if frame is None else time

    def frames_around(self, scale: Scale, seconds: Fraction) -> Iterator[Frame]:
        return self.frames(scale)
