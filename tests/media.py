"""Clips made on the spot, and ways to read results back."""

import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from morse_cli.frames import Mask
from morse_cli.rendering.props import smooth_noise
from morse_cli.tracks.pieces import Sight

RED = (255, 0, 0)


def scenery(seed, size_hw=(180, 320)):
    rng = np.random.default_rng(seed)
    noise = sum(smooth_noise(rng, size_hw, cells) for cells in (6, 25, 70))
    tint = np.dstack([smooth_noise(rng, size_hw, 5) for _ in range(3)])
    return (120 + 22 * noise[..., None] + 14 * tint).clip(0, 255).astype(np.uint8)


def marked(count=6, size_hw=(48, 64), shown=None):
    """Grey frames with a red square, which `RedMeansMoving` takes for the mover."""
    frames = np.full((count, *size_hw, 3), 100, np.uint8)
    for index in range(count) if shown is None else shown:
        frames[index, 8:24, 8 + 2 * (index % 8) : 24 + 2 * (index % 8)] = RED
    return list(frames)


def redness(rgb):
    return rgb[..., 0].astype(np.float32) - rgb[..., 1] - 128


class RedMeansMoving:
    """Stands in for the model where a test is about what surrounds it, and needs exact answers."""

    device = "cpu"

    def masks(self, clip, seen=lambda frame: None, watch=None, tracker=None):
        for frame in clip.frames():
            seen(frame)
            mask = Mask(frame.stamp, redness(frame.rgb).clip(-10, 10))
            if tracker:
                no_flow = np.zeros((*mask.logits.shape, 2), np.float32)
                sight = Sight(float(frame.stamp.time), mask.logits > 0, frame.rgb, no_flow, 1)
                identities, travel = tracker.follow(sight)
                mask = replace(mask, identities=identities, travel=travel)
            yield mask


def encode(path, frames, rate=24, times=None, codec="libx264", beep=None, prepare=None, **more):
    """`beep` is the time of a tone in otherwise silent sound. `prepare` may change the stream."""
    with av.open(str(path), "w", container_options=more.get("container", {})) as output:
        stream = output.add_stream(codec, rate, more.get("options", {"crf": "10", "bf": "0"}))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        odd = encoder.height % 2 or encoder.width % 2
        encoder.pix_fmt = more.get("pixels", "yuv444p" if odd else "yuv420p")
        tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
        encoder.time_base = tick
        if prepare:
            prepare(stream)
        if beep is not None:
            sound = output.add_stream(more.get("sound", "aac"), 48000, layout="mono")
            t = np.arange(int(48000 * (times[-1] if times else len(frames) / rate))) / 48000
            tone = np.sin(6000 * t) * ((t >= beep) & (t < beep + 0.1)) / 2
            wave = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
            wave.sample_rate, wave.pts = 48000, 0
            output.mux([*sound.encode(wave), *sound.encode(None)])
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts, frame.time_base = round(times[index] / tick) if times else index, tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def decode(path, layout="rgb24"):
    """Times and pictures."""
    with av.open(str(path)) as video:
        frames = [(f.time, f.to_ndarray(format=layout)) for f in video.decode(video=0)]
    return [time for time, _ in frames], [picture for _, picture in frames]


def beep_time(path):
    with av.open(str(path)) as video:
        for frame in video.decode(audio=0):
            loud = np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.2)
            if len(loud):
                return frame.time + loud[0] / frame.sample_rate
    return None


def pictures_in(folder):
    return [np.array(Image.open(path)) for path in sorted(folder.glob("*.png"))]


def save_pictures(folder, names, frames=None):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rgb in zip(names, frames or marked(len(names)), strict=True):
        Image.fromarray(rgb).save(folder / name)
    return folder


def slide(picture, x, y=0.0):
    shift = np.float32([[1, 0, x], [0, 1, y]])
    return cv2.warpAffine(picture, shift, picture.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def overlap(a, b):
    return (a & b).sum() / max(1, (a | b).sum())


def tree(folder):
    """Every file's bytes, hidden ones too, by its path within `folder`."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def shown(folder):
    """The same, of the files that a user sees."""
    return {name: data for name, data in tree(folder).items() if "/." not in f"/{name}"}


def retouch(path):
    """As an editor that keeps a file's tags, size and time would."""
    stat, data = os.stat(path), bytearray(Path(path).read_bytes())
    data[-20] = (data[-20] + 1) % 256
    Path(path).write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return bytes(data)
