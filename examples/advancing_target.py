"""One source against ever later targets: the mask grows from nothing to an arm to the body."""

from pathlib import Path

import av

from morse_cli import Segmenter

with av.open(Path(__file__).with_name("clip.mp4")) as video:
    frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]

segmenter = Segmenter()
for target in (12, 20, 50):
    mask = segmenter.pair(frames[10], frames[target])
    print(f"frame 10 against frame {target}: {mask.moving.sum()} pixels moved")
