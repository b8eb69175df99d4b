"""One clip's events, with what a report shows beside them: a timeline, and their thumbnails."""

from array import array
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from morse_cli.events.detect import Event, Moment
from morse_cli.frames import enlarge, resize
from morse_cli.outputs import stills
from morse_cli.outputs.options import Paint
from morse_cli.outputs.overlay import draw
from morse_cli.video.clip import Clip

TIMELINE_BINS = 400
THUMBNAIL_SIDE = 400


class Review:
    def __init__(self, clip: Clip) -> None:
        self.size_hw, self.end = clip.size_hw, 0.0
        self.events, self.thumbnails = list[Event](), list[str]()
        self.seconds, self.shares = array("d"), array("f")

    def add(self, ended: Iterable[tuple[Event, Moment]]) -> None:
        for event, peak in ended:
            self.events.append(event)
            self.thumbnails.append(b64encode(_thumbnail(peak)).decode())

    def note(self, moment: Moment | None) -> None:
        assert moment
        self.seconds.append(moment.seconds)
        self.shares.append(sum(spot.share for spot in moment.spots.values()))
        self.end = moment.end

    def findings(self) -> dict[str, Any]:
        """A timeline is the first and last second, and the peak moving share in equal steps."""
        first, bins = self.seconds[0], min(TIMELINE_BINS, len(self.seconds))
        starts = np.linspace(first, self.end, bins, endpoint=False)
        shown = np.searchsorted(self.seconds, starts + 1e-6) - 1
        shares = np.maximum.reduceat(self.shares, shown).astype(float).round(5).tolist()
        return {
            "events": [asdict(event) for event in self.events],
            "thumbnails": self.thumbnails,
            "timeline": (first, self.end, shares),
            "size_hw": self.size_hw,
        }


def _thumbnail(peak: Moment) -> bytes:
    mask, scale = peak.mask, THUMBNAIL_SIDE / max(peak.mask.stamp.size_hw)
    height, width = (max(1, round(side * scale)) for side in mask.stamp.size_hw)
    alpha = (enlarge(mask.logits, (height, width)) > mask.cutoff) * np.uint8(255)
    rgb = resize(peak.frame.rgb, (height, width))
    return stills.jpeg(draw(rgb, alpha, Paint(opacity=0.35)), 70)
