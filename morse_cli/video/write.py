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
from morse_cli.video import prores
from morse_cli.video.clip import Clip
from morse_cli.video.colour import BT709
from morse_cli.video.sound import Soundtrack


@dataclass(frozen=True)
class Encoding:
    container: str
    codec: str
    pixels: str
    options: dict[str, str] = field(default_factory=dict)
    sound: str | None = None  # the codec for sound that cannot be copied; None leaves sound out
    for_watching: bool = True  # an excerpt then starts at zero, not at the source's time

    @property
    def pads(self) -> bool:
        """Browsers, phones and QuickTime play only 4:2:0, which needs even sides."""
        return self.codec == "libx264" and self.for_watching and self.container != "matroska"

    def for_size(self, size_hw: Size) -> Encoding:
        if self.codec == "libx264" and not self.pads and (size_hw[0] % 2 or size_hw[1] % 2):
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
CUTOUT_MOV = Encoding("mov", "prores_aw", prores.PIXELS, {"profile": "4"}, "aac")
CUTOUT_MKV = Encoding("matroska", "ffv1", "bgra", _FFV1, "aac")
CUTOUT_WEBM = replace(WEBM, pixels="yuva420p")
MATTE_MOV = replace(CUTOUT_MOV, sound=None, for_watching=False)
MASK_MKV = Encoding("matroska", "ffv1", "gray", _FFV1, for_watching=False)
MASK_MP4 = Encoding("mp4", "libx264", "yuv420p", _X264 | {"qp": "4"}, for_watching=False)

# Video levels, with black and white set a little past their limits. Readers clip H.264's
# ringing away, so 0 and 255 come back exactly without the lossless profile that few tools take.
_MASK_LEVELS = np.array([8, *np.linspace(16, 235, 256)[1:-1].round(), 243], np.uint8)
_GIF_LEAST_DELAY = 2  # hundredths of a second; viewers show a shorter one as 10

Prepared = tuple[Stamp, av.VideoFrame]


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
        self.least_step = _GIF_LEAST_DELAY if encoding is GIF else 1
        self.end = Fraction(0)  # of the latest frame, on the output's clock

    def prepare(self, stamp: Stamp, picture: Array, under: av.VideoFrame | None = None) -> Prepared:
        """Convert grey, RGB or RGBA, or the alpha for a frame `under` it. For any thread."""
        if under is not None:
            return stamp, prores.with_alpha(
                under, self.clip.orientation, self.clip.size_hw, picture
            )
        # In a folder of mixed sizes, the first picture sets the video's.
        height, width = self.clip.size_hw
        picture = resize(picture, (height, width * picture.shape[1] // stamp.size_hw[1]))
        pixels = self.encoding.pixels
        below, beside = (side % 2 for side in picture.shape[:2])
        if self.encoding.pads and (below or beside):
            picture = np.pad(picture, ((0, below), (0, beside), (0, 0)), "edge")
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
        if pixels.startswith("yuv"):
            frame.colorspace = frame.color_primaries = frame.color_trc = BT709
        return stamp, frame

    def write(self, prepared: Prepared) -> None:
        stamp, frame = prepared
        stream = self.stream or self._begin(stamp, frame)
        pts = round(stamp.time / self.time_base) - round(self.zero / self.time_base)
        self.end = stamp.time - self.zero + 1 / self.clip.rate
        if self.held is not None:
            earliest = self.times[-1] + self.least_step
            if pts < earliest and self.encoding is GIF:
                return  # showing every frame would slow the clip down
            pts = max(pts, earliest)
        frame.pts, frame.time_base = pts, self.time_base
        self.times.append(pts)
        # One frame is held back, since its duration is known only from the next.
        if self.held is not None:
            self._encode(stream, self.held)
        self.held = frame

    def _begin(self, stamp: Stamp, frame: av.VideoFrame) -> av.VideoStream:
        clip, encoding = self.clip, self.encoding
        stream = self.container.add_stream(encoding.codec, clip.rate, dict(encoding.options))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.thread_type = frame.width, frame.height, "AUTO"
        stream.time_base = codec.time_base = self.time_base
        codec.pix_fmt = encoding.pixels
        codec.color_range = ColorRange.JPEG
        if encoding.pixels.startswith("yuv"):
            codec.colorspace, codec.color_range = frame.colorspace, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = frame.color_primaries, frame.color_trc
        if encoding is GIF or (encoding.for_watching and clip.start):
            self.zero = stamp.time
        if clip.timecode and encoding.container == "mov":
            stream.metadata["timecode"] = prores.timecode_after(
                clip.timecode, stamp.index, clip.rate
            )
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
            end = round(self.end / self.time_base)
            self.times.append(max(self.times[-1] + self.least_step, end))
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
