"""Video files as clips: every frame that a player shows, with its number and time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import chain, islice

import av
from av.container import InputContainer

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Frame, Stamp, check_size
from morse_cli.video import colour
from morse_cli.video.clip import Clip, Scale, scaled
from morse_cli.video.container import PIXEL_LIMIT, moving_pictures, open_input, video_stream
from morse_cli.video.orientation import Orientation
from morse_cli.video.picture import FrameConverter, shown_size

_INDEXED = ("mov", "matroska")  # these hold one timed packet for each frame, and a true duration
_PROBED = 6
_USUAL_RATE = Fraction(25)


@dataclass
class VideoClip(Clip):
    peak: float = 1.0  # of HDR light: one for the whole clip, so that nothing flickers
    retimed: bool = False  # frames are one step of `rate` apart, whatever FFmpeg makes up
    remarks: list[str] = field(default_factory=list)
    spare_tracks: list[str] = field(default_factory=list)  # sound and subtitles beyond the first

    def probe(self, fps: Fraction | None = None) -> VideoClip:
        with open_input(self.path) as container:
            stream = video_stream(container, self.path)
            check_size(self.path, (stream.codec_context.height, stream.codec_context.width))
            first = next(self._decode(stream, container.demux(stream), threads=False), None)
            if first is None:
                raise MorseError(f"{self.path}: no frame can be decoded (damaged, or over 16K)")
            self.orientation = Orientation.of(first)
            self.size_hw = shown_size(first, exact(stream.sample_aspect_ratio))
            check_size(self.path, self.size_hw)
            self._set_clock(container, stream, fps)
            self._list_streams(container, stream)
            self.timecode = _timecode(container, stream)
            seconds = Fraction(container.duration or 0, av.time_base)
            self.length = stream.frames or round(seconds * self.rate) or None
            if first.color_trc in (colour.PQ, colour.HLG):
                self.peak = max(map(colour.peak_of, [first, *self._spread(container, stream)]))
        return self

    @staticmethod
    def _spread(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """A few key frames from all over the clip, as far as they can be reached."""
        with suppress(av.FFmpegError, IndexError):
            for part in range(1, _PROBED + 1) if container.duration else []:
                offset = (container.duration or 0) * part // _PROBED
                container.seek((container.start_time or 0) + offset - 1)
                for frame in islice(container.decode(stream), 1):
                    yield frame.reformat(256, 256, interpolation="POINT")

    def _set_clock(
        self, container: InputContainer, stream: av.VideoStream, fps: Fraction | None
    ) -> None:
        raw = container.format.flags & av.format.Flags.no_timestamps.value
        if raw or container.format.name == "jpeg_pipe":
            stated = exact(stream.codec_context.framerate)
            stated = stated if stated and stated <= 1000 else None
            self.rate, self.retimed = fps or stated or _USUAL_RATE, bool(fps)
            if not fps and not stated:
                self.remarks.append(f"states no frame rate, so {self.rate} is used; see --fps")
        else:
            self.rate = nominal_rate(stream)
            if fps and abs(fps / self.rate - 1) > 0.01:
                self.remarks.append("has a clock of its own, so --fps is not used")
        self.time_base = (not self.retimed and exact(stream.time_base)) or 1 / self.rate
        self.origin = Fraction(container.start_time or 0, av.time_base)

    def _list_streams(self, container: InputContainer, used: av.VideoStream) -> None:
        self.remarks += [
            f"video stream {other.index} is not used, only stream {used.index}; "
            f"`ffmpeg -i IN -map 0:{other.index} -c copy OUT` gives it a file of its own"
            for other in moving_pictures(container)
            if other.index != used.index
        ]
        sound = next((s for s in container.streams.audio if s.codec_context), None)
        self.has_sound = sound is not None
        self.spare_tracks = [
            f"{other.type} stream {other.index} is left out"
            for other in (*container.streams.audio, *container.streams.subtitles)
            if other is not sound
        ]

    def notes(self, with_sound: bool = False) -> list[str]:
        return [f"{self.path}: {note}" for note in self.remarks + self.spare_tracks * with_sound]

    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        convert = FrameConverter(self.orientation, scaled(self.size_hw, scale), self.peak)
        digits = max(5, len(str((self.length or 1) - 1)))
        for index, time, frame in self._in_range():
            stamp = Stamp(index, time, f"{index:0{digits}}", self.size_hw)
            yield Frame(stamp, convert(frame), partial(convert.grey, frame) if scale else None)

    def originals(self) -> Iterator[av.VideoFrame]:
        return (frame for _, _, frame in self._in_range())

    def _in_range(self) -> Iterator[tuple[int, Fraction, av.VideoFrame]]:
        for index, time, frame in self._timed():
            if self.ended(index, time):
                return
            if self.started(index, time):
                yield index, time, frame

    def mattes(self) -> Iterator[tuple[Fraction, Array]]:
        """A mask video's times and [H, W] uint8 masks: its alpha if it has one, or its grey."""
        for _, time, frame in self._timed():
            if any(component.is_alpha for component in frame.format.components):
                yield time, frame.to_ndarray(format="rgba")[..., 3].copy()
            else:
                yield time, frame.to_ndarray(format="rgb24")[..., 1].copy()

    def _timed(self) -> Iterator[tuple[int, Fraction, av.VideoFrame]]:
        with open_input(self.path) as container:
            stream = video_stream(container, self.path)
            reach = _Reach(container, stream)
            packets, skipped = reach.packets(), list[int]()
            if self.start and _is_indexed(container):
                packets = self._skip_to_start(packets, skipped)
            index, time, shift, fault = -1, None, Fraction(0), None
            for frame in self._decode(stream, packets, threads=True):
                if frame is None or frame.is_corrupt:
                    fault = fault or f"damaged at frame {index + 1}"
                    self.damage = f"{fault}; the readable frames were used"
                if frame is None:
                    continue
                index += 1 if time is not None else 1 + sum(t < (frame.pts or 0) for t in skipped)
                expected = self.origin if time is None else time + 1 / self.rate
                pts = None if self.retimed else frame.pts
                stated = expected if pts is None else pts * self.time_base + shift
                if time is not None and stated <= time:
                    # Joined recordings restart their clock; ours only runs forward.
                    if time - stated > 4 / self.rate:
                        shift, stated = shift + expected - stated, expected
                    else:
                        stated = time + max(self.time_base, Fraction(1, 1000))
                time = stated
                yield index, time, frame
            if reach.cut_off(self.path.stat().st_size, self.rate):
                seconds = float((time or self.origin) - self.origin)
                self.damage = f"cut off: it ends at frame {index}, {seconds:.2f} s"

    @staticmethod
    def _decode(
        stream: av.VideoStream, packets: Iterator[av.Packet], threads: bool
    ) -> Iterator[av.VideoFrame | None]:
        """Frames, with None for a packet that cannot be decoded."""
        stream.codec_context.thread_type = "AUTO" if threads else "NONE"
        stream.codec_context.options = dict(PIXEL_LIMIT)
        begun = False
        for packet in chain((p for p in packets if p.size), [None]):
            try:
                for frame in stream.decode(packet):
                    begun = True
                    yield frame
            except av.FFmpegError:
                if begun:  # a broadcast capture may start between keyframes, and is sound
                    yield None

    def _skip_to_start(
        self, packets: Iterator[av.Packet], skipped: list[int]
    ) -> Iterator[av.Packet]:
        """Pass over whole keyframe groups undecoded, noting their times so they can be counted."""
        group: list[av.Packet] = []
        for packet in packets:
            if packet.pts is None or self.started(len(skipped), packet.pts * self.time_base):
                return chain(group, [packet], packets)
            if packet.is_keyframe:
                group = []
            group.append(packet)
            if not packet.is_discard:
                skipped.append(packet.pts)
        return iter(group)


class _Reach:
    """Watches how far the packets go: a cut-off file mostly ends without any error."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        self.end = Fraction(0)
        self.longest_gap = Fraction(0)
        self.failed = False

    def packets(self) -> Iterator[av.Packet]:
        try:
            for packet in self.container.demux():
                time = packet.dts if packet.pts is None else packet.pts
                if time is not None:
                    end = (time + (packet.duration or 0)) * packet.time_base
                    if self.end and not packet.duration:
                        self.longest_gap = max(self.longest_gap, end - self.end)
                    self.end = max(self.end, end)
                if packet.stream_index == self.stream.index:
                    yield packet
        except av.FFmpegError:
            self.failed = True
        except IndexError:  # PyAV's answer to a stream that began after the header
            pass

    def cut_off(self, file_bytes: int, rate: Fraction) -> bool:
        stream, kind = self.stream, self.container.format.name.split(",")[0]
        slack = max(Fraction(3, 2) / rate, self.longest_gap) + Fraction(1, 20)
        if self.failed:
            return True
        if kind == "mov":
            return any(entry.pos + entry.size > file_bytes for entry in stream.index_entries)
        if kind == "avi":
            return self.end + slack < stream.frames * (stream.time_base or 0)
        if kind == "mpegts":
            return all(file_bytes % packet_bytes for packet_bytes in (188, 192, 204))
        stated = Fraction(self.container.duration or 0, av.time_base)
        return kind in ("matroska", "flv", "mxf") and self.end + slack < stated


def exact(ratio: av.AVRational | None) -> Fraction | None:
    """FFmpeg gives zero for what a file does not state."""
    return Fraction(ratio.num, ratio.den) if ratio else None


def _is_indexed(container: InputContainer) -> bool:
    return container.format.name.startswith(_INDEXED)


def nominal_rate(stream: av.VideoStream) -> Fraction:
    rates = (stream.average_rate, stream.guessed_rate)
    average, guessed = (exact(rate) if rate and rate <= 1000 else None for rate in rates)
    # The average drifts from 30000/1001 with rounded timestamps; the guess can count fields.
    if guessed and average and abs(guessed / average - 1) < 0.02:
        return guessed
    return average or guessed or _USUAL_RATE


def _timecode(container: InputContainer, stream: av.VideoStream) -> str | None:
    """QuickTime tags a stream with it, MXF the file, and Matroska either, in capitals."""
    for tags in (stream.metadata, container.metadata, *(s.metadata for s in container.streams)):
        for key, value in tags.items():
            if key.lower() == "timecode" and re.fullmatch(r"(\d\d:){2}\d\d[:;.]\d{2,3}", value):
                return value.replace(".", ";")
    return None
