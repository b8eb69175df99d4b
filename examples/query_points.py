"""Ask about chosen points only: one on the walking figure, and one on the figure that stands."""

from itertools import islice
from pathlib import Path

import av

from morse_cli import Segmenter

with av.open(Path(__file__).with_name("clip.mp4")) as video:
    frames = islice(video.decode(video=0), 50, 53, 2)
    source, target = (frame.to_ndarray(format="rgb24") for frame in frames)

points = {"walking": (225, 140), "standing": (490, 140)}
answers = Segmenter().query(source, target, list(points.values()))
for name, probability in zip(points, answers, strict=True):
    print(f"{name}: {probability:.2f}")
