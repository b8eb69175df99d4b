"""Carrying a clip's sound into an output, in step with its pictures."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction

import av
from av.container import OutputContainer

from morse_cli.video.clip import Clip
from morse_cli.video.container import open_input

# What every player takes in the containers that go with each of our sound encoders.
_COPIED = {"aac": ("aac", "mp3"), "libopus": ("opus", "vorbis")}
_RATE = 48000


class Soundtrack(ExitStack):
    """`zero` is the time on the source's clock at which the output's begins."""

    def __init__(self, clip: Clip, output: OutputContainer, encoder: str, zero: Fraction) -> None:
        super().__init__()
        self.clip, self.output, self.zero = clip, output, zero
        self.source = self.enter_context(open_input(clip.path))
        self.original = next(s for s in self.source.streams.audio if s.codec_context)
        self.copied = self.original.codec_context.codec.canonical_name in _COPIED[encoder]
        if self.copied:
            self.stream = output.add_stream_from_template(self.original)
        else:
            layout = "mono" if self.original.codec_context.channels == 1 else "stereo"
            self.stream = output.add_stream(encoder, _RATE, layout=layout)  # type: ignore[assignment]
        self.packets = self._packets()
        self.upcoming = next(self.packets, None)

    def write_until(self, seconds: Fraction | None) -> None:
        while (packet := self.upcoming) is not None:
            if seconds is not None and (packet.pts or 0) * packet.time_base >= seconds:
                return
            if self.copied:
                packet.stream = self.stream
                self.output.mux(packet)
            else:
                with suppress(av.InvalidDataError):  # a damaged packet is a gap in the sound
                    for frame in self.original.decode(packet):
                        self.output.mux(self.stream.encode(frame))
            self.upcoming = next(self.packets, None)

    def finish(self) -> None:
        if not self.clip.end:
            self.write_until(None)
        if not self.copied:
            self.output.mux(self.stream.encode(None))

    def _packets(self) -> Iterator[av.Packet]:
        """On the output's clock, which only runs forward."""
        last, shift = None, round(self.zero / (self.original.time_base or 1))
        with suppress(av.FFmpegError, IndexError):  # the pictures' reader reports a cut-off file
            for packet in self.source.demux(self.original):
                if packet.pts is None or (self.clip.start and packet.pts < shift):
                    continue
                if last is not None and packet.pts - shift <= last:
                    shift = packet.pts - last - max(1, packet.duration or 0)
                last = packet.pts = packet.dts = packet.pts - shift
                yield packet
