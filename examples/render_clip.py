"""Render the example clip: python examples/render_clip.py OUT.mp4"""

import sys
from pathlib import Path

from morse_cli.outputs.sinks import save_video
from morse_cli.rendering import demo

save_video(Path(sys.argv[1]), demo.pictures())
