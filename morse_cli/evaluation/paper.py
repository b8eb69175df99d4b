"""The paper's network at the paper's settings, with random weights. It is only ever timed."""

from collections import deque
from collections.abc import Iterator

import torch
from torch.nn import functional as F

from morse_cli.frames import Mask
from morse_cli.geometry.matches import key_frame_inputs
from morse_cli.geometry.residuals import DENSE_CHANNELS, TARGET_CHANNELS, TARGET_NUMBERS
from morse_cli.model.config import CONFIGS, ModelConfig
from morse_cli.model.device import OnDevice, choose_device
from morse_cli.model.layers import centres, narrow_weights
from morse_cli.model.network import Morse, read_finest
from morse_cli.model.transfer import Download
from morse_cli.model.trunk import Evidence, Pyramid
from morse_cli.parallel import read_ahead
from morse_cli.profiling import timed_items
from morse_cli.tensors import rows_of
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
        """For each source, all of the last four frames are encoded afresh, and jointly."""
        model, grid_hw = self.model, tuple(side // QUERY_STRIDE for side in SIZE_HW)
        where = centres(grid_hw, self.device).flatten(0, 1)[None]
        here = key_frame_inputs([], SIZE_HW).to(self.device).expand(FRAMES, -1, -1, -1)
        held: deque[torch.Tensor] = deque(maxlen=FRAMES)

        def predict(_: slice) -> list[torch.Tensor]:
            rgb = torch.stack(list(held))
            views = model.encode_frames(rgb, model.encode_keys(rgb), here)[0]
            blank = views.stride4.new_zeros
            nothing = Evidence(  # the paper has no flow
                blank(FRAMES, 2, *views.stride4.shape[1:]),
                blank(FRAMES, 1, TARGET_CHANNELS, *grid_hw),
                blank(FRAMES, 1, TARGET_NUMBERS),
                blank(FRAMES, 3, 2).long(),
            )
            pyramid: Pyramid = model.trunk(views, nothing, views=FRAMES)
            finest = F.pad(read_finest([views.stride2[:1]], where), (0, DENSE_CHANNELS))
            logits = model.decoder(where, finest, rows_of(pyramid, slice(1)), pyramid.coarsest[1:])
            return [logits[0].amax(0).view(grid_hw)]

        for frame in read_ahead(timed_items("decode", clip.frames(SIZE_HW)), 4):
            held.extend([torch.from_numpy(frame.rgb).to(self.device)] * (1 if held else FRAMES))
            yield Mask(frame.stamp, Download(self.in_chunks("targets", predict, 1))[0])
