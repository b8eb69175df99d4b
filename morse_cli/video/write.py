"""Writing video with the source's exact rate and timestamps."""

from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from PIL import Image

from morse_cli.errors import OutputError
from morse_cli.frames import Array, Size, Stamp, resize
from morse_cli.video.clip import Clip
from morse_cli.video.sound import Soundtrack


@dataclass(frozen=True)
class Encoding:
    container: str
    codec: str
    pixels: str
    options: dict[str, str] = field(default_factory=dict)
    sound: str | None = None  # the codec for sound that cannot be copied; None leaves sound out
    for_watching: bool = True  # an excerpt then starts at zero, not at the source's time

    def for_size(self, size_hw: Size) -> "Encoding":
        if self.codec == "libx264" and (size_hw[0] % 2 or size_hw[1] % 2):
            return replace(self, pixels="yuv444p")  # halved colour has even sides only
        if self.codec == "prores_aw" and size_hw[1] % 2:
            return replace(self, codec="prores_ks")  # a third as fast, but takes odd widths
        return self


# B-frames make an uneven MP4 declare the wrong duration.
_X264 = {"preset": "veryfast", "bf": "0"}
_FFV1 = {"level": "3", "slices": "16"}
_VP9 = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}

MP4 = Encoding("mp4", "libx264", "yuv420p", _X264 | {"crf": "18"}, "aac")
MOV, MKV = replace(MP4, container="mov"), replace(MP4, container="matroska")
WEBM = Encoding("webm", "libvpx-vp9", "yuv420p", _VP9, "libopus")
GIF = Encoding("gif", "gif", "pal8")
# Profile 4 is ProRes 4444.
CUTOUT_MOV = Encoding("mov", "prores_aw", "yuva444p10le", {"profile": "4"}, "aac")
CUTOUT_MKV = Encoding("matroska", "ffv1", "bgra", _FFV1, "aac")
CUTOUT_WEBM = replace(WEBM, pixels="yuva420p")
MATTE_MOV = replace(CUTOUT_MOV, sound=None, for_watching=False)
MASK_MKV = Encoding("matroska", "ffv1", "gray", _FFV1, for_watching=False)
MASK_MP4 = Encoding("mp4", "libx264", "yuv420p", _X264 | {"qp": "4"}, for_watching=False)

# Video levels, with black and white set a little past their limits. Readers clip H.264's
# ringing away, so 0 and 255 come back exactly without the lossless profile that few tools take.
_MASK_LEVELS = np.array([8, *np.linspace(16, 235, 256)[1:-1].round(), 243], np.uint8)
_BT709 = 1


class VideoWriter(ExitStack):
    def __init__(self, path: Path, encoding: Encoding, clip: Clip, tag: str = "") -> None:
        """A `tag` is written at the very end of the file."""
        super().__init__()
        encoding = encoding.for_size(clip.size_hw)
        self.encoding, self.clip = encoding, clip
        options = {"movflags": "+faststart"} if encoding.container == "mp4" and not tag else {}
        self.push(self._explain)
        self.container = self.enter_context(
            av.open(f"file:{path.absolute()}", "w", encoding.container, container_options=options)
        )
        if tag:
            self.container.metadata["comment"] = tag
        self.time_base = Fraction(1, 100) if encoding is GIF else clip.time_base
        self.stream: av.VideoStream | None = None
        self.sound: Soundtrack | None = None
        self.zero = Fraction(0)
        self.times: deque[int] = deque()  # of the frames that the encoder has yet to give back
        self.held: av.VideoFrame | None = None

    def prepare(self, stamp: Stamp, picture: Array) -> av.VideoFrame:
        """Convert grey, RGB or RGBA for the encoder. Safe to call from any thread."""
        # In a folder of mixed sizes, the first picture sets the video's.
        height, width = self.clip.size_hw
        picture = resize(picture, (height, width * picture.shape[1] // stamp.size_hw[1]))
        pixels = self.encoding.pixels
        if pixels == "pal8":
            frame = _paletted(picture)
        elif picture.ndim == 2 and pixels != "gray":
            frame = av.VideoFrame(picture.shape[1], picture.shape[0], pixels)
            luma, *chroma = (np.asarray(p).reshape(p.height, -1) for p in frame.planes)
            luma[:, : picture.shape[1]] = cv2.LUT(picture, _MASK_LEVELS)
            chroma[0][:] = chroma[1][:] = 128
        else:
            layout = "gray" if picture.ndim == 2 else {3: "rgb24", 4: "rgba"}[picture.shape[2]]
            frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), layout)
            if pixels.startswith("yuv"):
                frame = frame.reformat(
                    format=pixels,
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                    interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,
                    threads=1,
                )
        frame.pts, frame.time_base = round(stamp.time / self.time_base), self.time_base
        return frame

    def write(self, frame: av.VideoFrame) -> None:
        stream = self.stream or self._begin(frame)
        pts = (frame.pts or 0) - round(self.zero / self.time_base)
        if self.held is not None:
            pts = max(pts, (self.held.pts or 0) + 1)
        frame.pts = pts
        self.times.append(pts)
        # One frame is held back, since its duration is known only from the next.
        if self.held is not None:
            self._encode(stream, self.held)
        self.held = frame

    def _begin(self, frame: av.VideoFrame) -> av.VideoStream:
        clip, encoding = self.clip, self.encoding
        stream = self.container.add_stream(encoding.codec, clip.rate, dict(encoding.options))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.thread_type = frame.width, frame.height, "AUTO"
        stream.time_base = codec.time_base = self.time_base
        codec.pix_fmt = encoding.pixels
        codec.color_range = ColorRange.JPEG
        if encoding.pixels.startswith("yuv"):
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = ColorRange.MPEG
        if encoding is GIF or (encoding.for_watching and clip.start):
            self.zero = (frame.pts or 0) * self.time_base
        if clip.timecode and not clip.start and encoding.container == "mov":
            stream.metadata["timecode"] = clip.timecode
        if encoding.sound and clip.has_sound:
            self.sound = self.enter_context(
                Soundtrack(clip, self.container, encoding.sound, self.zero)
            )
        self.stream = stream
        self.push(self._finish)
        return stream

    def _encode(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = -self.times.popleft() + self.times[0]
            self.container.mux(packet)
            if self.sound:
                self.sound.write_until(self.times[0] * self.time_base)

    def _finish(self, failure: object, *_: object) -> None:
        if failure is None and self.stream:
            self.times.append(self.times[-1] + max(1, round(1 / self.clip.rate / self.time_base)))
            self._encode(self.stream, self.held)
            self._encode(self.stream, None)
            if self.sound:
                self.sound.finish()

    def _explain(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, av.FFmpegError) and not isinstance(error, OSError | MemoryError):
            height, width = self.clip.size_hw
            problem = f"{self.encoding.codec} cannot write this {width}x{height} clip"
            raise OutputError(f"{problem} ({error.strerror}); try another format") from error


def _paletted(picture: Array) -> av.VideoFrame:
    """A palette for each frame: one for the whole clip would mean holding the whole clip."""
    image = Image.fromarray(picture).quantize(255, Image.Quantize.FASTOCTREE)
    colours = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours)] = np.roll(colours, 1, axis=1)  # PyAV takes ARGB
    return av.VideoFrame.from_ndarray((np.array(image), palette), "pal8")
