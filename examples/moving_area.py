"""Print how much of each frame moves: python examples/moving_area.py [CLIP]"""

import sys
from pathlib import Path

from morse_cli import Segmenter

clip = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("clip.mp4")
for mask in Segmenter().segment(clip):
    print(f"{mask.stamp.index:5} {float(mask.stamp.time):6.2f} s {mask.moving.mean():6.1%}")
