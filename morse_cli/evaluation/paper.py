"""The paper's network at the paper's settings, with random weights. It is only ever timed."""

from collections import deque
from collections.abc import Iterator

import torch

from morse_cli.frames import Mask
from morse_cli.geometry.matches import key_frame_inputs
from morse_cli.model.config import CONFIGS, ModelConfig
from morse_cli.model.device import OnDevice, choose_device
from morse_cli.model.layers import centres, narrow_weights
from morse_cli.model.network import Morse
from morse_cli.model.transfer import Download
from morse_cli.parallel import read_ahead
from morse_cli.profiling import timed_items
from morse_cli.video.clip import Clip

SIZE_HW = (288, 512)  # the ViT sees 504 px of this
FRAMES, QUERY_STRIDE = 4, 4


class Paper(OnDevice):
    def __init__(self, device: str, config: ModelConfig = CONFIGS["paper"]) -> None:
        super().__init__(choose_device(device), largest_batch=1)
        with self.device:
            self.model = Morse(config).for_inference()
        narrow_weights(self.model, self.precision)

    def masks(self, clip: Clip, _seen: object = None) -> Iterator[Mask]:
        """For each source, all of the last four frames are encoded afresh, as two pairs."""
        model, grid_hw = self.model, tuple(side // QUERY_STRIDE for side in SIZE_HW)
        where = centres(grid_hw, self.device).flatten(0, 1).expand(FRAMES, -1, -1)
        here = key_frame_inputs([], SIZE_HW).to(self.device).expand(FRAMES, -1, -1, -1)
        held: deque[torch.Tensor] = deque(maxlen=FRAMES)

        def predict(_: slice) -> list[torch.Tensor]:
            rgb = torch.stack(list(held))
            views = model.encode_frames(rgb, model.encode_keys(rgb), here)[0]
            return [model.decoder(model.encode_pairs(views, None), where).amax(0).view(grid_hw)]

        for frame in read_ahead(timed_items("decode", clip.frames(SIZE_HW)), 4):
            held.extend([torch.from_numpy(frame.rgb).to(self.device)] * (1 if held else FRAMES))
            yield Mask(frame.stamp, Download(self.in_chunks("pairs", predict, 1))[0])
