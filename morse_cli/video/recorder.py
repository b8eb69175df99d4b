"""Excerpts of a stream, from before they were asked for, and with the frames that were dropped."""

from collections import deque
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

from morse_cli.video.stream import StreamClip, is_video, seconds_of
from morse_cli.video.write import MP4

HELD_BYTES = 256 << 20
_COPIED = ("h264", "hevc")  # which costs nothing. Anything else becomes H.264.
_TICK = Fraction(1, 90000)


class Held(NamedTuple):
    packet: av.Packet
    seconds: float  # on the clip's clock, about


class Recorder:
    """Holds the packets from a key frame on, at least `seconds` before the latest."""

    def __init__(self, clip: StreamClip, seconds: float) -> None:
        self.clip, self.seconds = clip, seconds
        self.held, self.keys, self.bytes = deque[Held](), deque[Held](), 0
        self.excerpt: Excerpt | None = None
        while clip.early:
            self.add(clip.early.popleft())
        clip.tap = self.add

    def add(self, packet: av.Packet) -> None:
        self.held.append(held := Held(packet, float(self.clip.time)))
        self.bytes += packet.size
        if packet.is_keyframe and is_video(packet):
            self.keys.append(held)
        while self.keys and (self.bytes > HELD_BYTES or self._has_a_spare_key(held.seconds)):
            self.keys.popleft()
            self._trim()
        self._trim()

    def _has_a_spare_key(self, now: float) -> bool:
        spare = len(self.keys) > 1 and self.keys[1].seconds <= now - self.seconds
        return spare and not (self.excerpt and self.excerpt.written < self.keys[1].seconds)

    def _trim(self) -> None:
        while self.held and not (self.keys and self.held[0] is self.keys[0]):
            self.bytes -= self.held.popleft().packet.size

    def begin(self, path: Path, seconds: float) -> Excerpt:
        earlier = [key.seconds for key in self.keys if key.seconds <= seconds]
        self.excerpt = Excerpt(path, self.clip, max(earlier, default=-1))
        return self.excerpt

    def write_until(self, seconds: float) -> None:
        if excerpt := self.excerpt:
            due = []
            for held in reversed(self.held):
                if held is excerpt.latest or held.seconds < excerpt.written:
                    break
                due += [held] * (held.seconds <= seconds)
            for held in reversed(due):
                excerpt.write(held)


class Excerpt(ExitStack):
    def __init__(self, path: Path, clip: StreamClip, seconds: float) -> None:
        super().__init__()
        self.written, self.source = seconds, clip.feed.video
        self.latest: Held | None = None
        self.step = round(1 / clip.rate / _TICK)
        self.zero: Fraction | None = None
        self.ends: dict[str, int] = {}  # each stream's latest decoding time
        self.output = self.enter_context(av.open(f"file:{path.absolute()}", "w", "mp4"))
        self.streams: dict[str, Any] = {}
        self.decoder: Any = None
        if self.source.codec_context.name in _COPIED:
            self.streams["video"] = self.output.add_stream_from_template(self.source)
        else:
            self._add_encoder(clip.rate)
        for sound in clip.feed.container.streams.audio[:1]:
            if sound.codec_context and sound.codec_context.name == "aac":
                self.streams["audio"] = self.output.add_stream_from_template(sound)
        self.streams["video"].time_base = _TICK

    def _add_encoder(self, rate: Fraction) -> None:
        given, self.decoder = (
            self.source.codec_context,
            av.CodecContext.create(self.source.name, "r"),
        )
        for name in ("extradata", "width", "height", "pix_fmt"):
            if value := getattr(given, name):
                setattr(self.decoder, name, value)
        stream: Any = self.output.add_stream(MP4.codec, rate, MP4.options | {"preset": "ultrafast"})
        stream.width, stream.height = (side + side % 2 for side in (given.width, given.height))
        stream.pix_fmt, stream.codec_context.time_base = MP4.pixels, _TICK
        self.streams["video"] = stream
        self.callback(lambda: self.output.mux(stream.encode(None)))

    def write(self, held: Held) -> None:
        self.latest, self.written = held, held.seconds
        given, kind = held.packet, "video" if is_video(held.packet) else "audio"
        opens = kind == "video" and given.is_keyframe
        if kind not in self.streams or (self.zero is None and not opens):
            return
        shown, decoded = (seconds_of(given, ticks) for ticks in (given.pts, given.dts))
        time = next(t for t in (decoded, shown, Fraction(held.seconds)) if t is not None)
        self.zero = time if self.zero is None else self.zero
        dts, end = round((time - self.zero) / _TICK), self.ends.get(kind)
        if kind == "video" and end is not None and not 0 < dts - end < 10 / _TICK:
            self.zero, dts = time - (end + self.step) * _TICK, end + self.step  # its clock jumped
        if dts <= (-1 if end is None else end):
            return
        packet = av.Packet(bytes(given))
        packet.dts, packet.pts = dts, dts + max(0, round(((shown or time) - time) / _TICK))
        packet.time_base, packet.is_keyframe, self.ends[kind] = _TICK, given.is_keyframe, dts
        if kind == "video" and self.decoder:
            self._encode(packet)
        else:
            packet.stream = self.streams[kind]
            self.output.mux(packet)

    def _encode(self, packet: av.Packet) -> None:
        frames = []
        with suppress(av.FFmpegError):
            frames = self.decoder.decode(packet)
        for frame in frames[-1:]:
            frame.pts, frame.time_base, frame.pict_type = packet.dts, _TICK, 0
            self.output.mux(self.streams["video"].encode(frame))
