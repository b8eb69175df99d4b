"""A round trip through H.264, which gives rendered frames the artefacts of real footage."""

from collections.abc import Sequence
from fractions import Fraction

import av

from morse_cli.frames import Array


def recompress(pictures: Sequence[Array], crf: int, keyframe_every: int = 250) -> list[Array]:
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = pictures[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 24)
    encoder.thread_count, encoder.gop_size = 1, keyframe_every
    encoder.options = {"crf": str(crf), "preset": "superfast", "tune": "zerolatency"}
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    packets = []
    for index, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p", threads=1)
        frame.pts = index
        packets += encoder.encode(frame)
    return [
        frame.to_ndarray(format="rgb24", threads=1).copy()
        for packet in [*packets, *encoder.encode(None), None]
        for frame in decoder.decode(packet)
    ]
