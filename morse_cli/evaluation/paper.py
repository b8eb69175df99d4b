"""The paper's network at the paper's settings, with random weights. It is only ever timed."""

from collections import deque
from collections.abc import Iterator

import torch

from morse_cli.frames import Mask
from morse_cli.inference.stopwatch import stage, staged
from morse_cli.inference.workers import read_ahead
from morse_cli.model.config import CONFIGS, ModelConfig
from morse_cli.model.device import autocast, choose_device, fastest_precision
from morse_cli.model.layers import centres, narrow_weights
from morse_cli.model.network import Morse, as_pictures
from morse_cli.video.clip import Clip

SIZE_HW = (288, 512)  # the ViT sees 504 px of this
FRAMES, QUERY_STRIDE = 4, 4


class Paper:
    def __init__(self, device: str, config: ModelConfig = CONFIGS["paper"]) -> None:
        self.device = choose_device(device)
        self.precision = fastest_precision(self.device)
        with self.device:
            self.model = Morse(config).for_inference()
        narrow_weights(self.model, self.precision)

    def masks(self, clip: Clip, _seen: object = None) -> Iterator[Mask]:
        """As in the paper, all four frames go through the encoder together for each source."""
        grid_hw = tuple(side // QUERY_STRIDE for side in SIZE_HW)
        where = centres(grid_hw, self.device).flatten(0, 1).expand(FRAMES, -1, -1)
        here = torch.zeros(FRAMES, SIZE_HW[0] // 16, SIZE_HW[1] // 16, 3, device=self.device)
        held: deque[torch.Tensor] = deque(maxlen=FRAMES)
        for frame in read_ahead(staged("decode", clip.frames(SIZE_HW)), 4):
            held.extend([torch.from_numpy(frame.rgb).to(self.device)] * (1 if held else FRAMES))
            with torch.inference_mode(), autocast(self.device, self.precision):
                with stage("encoder"):
                    pictures = as_pictures(torch.stack(list(held)))
                    views = self.model.frame_encoder(pictures, self.model.describe(pictures), here)[
                        0
                    ]
                    scene = self.model.relate(views)
                with stage("decoder"):
                    logits = self.model.decoder(scene, where).amax(0).float().cpu()
            yield Mask(frame.stamp, logits.view(grid_hw).numpy())
