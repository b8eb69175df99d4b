"""SAM 2.1 as a function from a picture and prompts to candidate masks."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch

from morse_cli.errors import MorseError
from morse_cli.frames import Array
from morse_cli.model.config import IMAGENET
from morse_cli.model.device import OnDevice, exclusive
from morse_cli.model.transfer import Download, upload
from morse_cli.tensors import rows_of
from morse_cli.weights import model_folder, remedy_for

PICTURE_SIDE, MASK_SIDE = 1024, 256

Embedding = list[torch.Tensor]
Candidates = tuple[Array, Array]  # [K, side, side] logits, and SAM's [K] ratings of them


class Prompt(NamedTuple):
    """In the candidates' own pixels."""

    points: Array  # [P, 2]
    box: Array  # [4]
    beyond: bool  # also ask with single points, from which SAM may find much more than the box


class Sam(OnDevice):
    def __init__(self, name: str | Path, device: torch.device) -> None:
        try:
            import transformers
        except ImportError as error:
            raise MorseError(
                "--objects needs an extra: pip install 'morse-cli[objects]'"
            ) from error
        folder = model_folder(name, "--sam")
        # The published checkpoint is the video model, whose unused parts would be listed at length.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model, report = transformers.Sam2Model.from_pretrained(
                folder, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
            if report["missing_keys"]:
                raise ValueError("weights are missing")
        except Exception as error:  # a foreign checkpoint fails in many ways
            raise MorseError(
                f"{name}: damaged, or not a SAM 2 checkpoint{remedy_for(folder)}"
            ) from error
        super().__init__(device, largest_batch=1 if device.type == "cpu" else 16)
        with exclusive(device):
            self.model, self.imagenet = model.eval().to(device), torch.tensor(IMAGENET).to(device)

    def embed(self, pictures: Sequence[Array]) -> list[Embedding]:
        """Each is square, `PICTURE_SIDE` wide."""
        if not pictures:
            return []
        (rgb,) = upload(self.device, list(map(torch.from_numpy, pictures)))

        def run(rows: slice) -> list[Embedding]:
            normalised = (rgb[rows] / 255 - self.imagenet[0]) / self.imagenet[1]
            levels = self.model.get_image_embeddings(normalised.permute(0, 3, 1, 2))
            return [rows_of(levels, slice(row, row + 1)) for row in range(len(normalised))]

        return self.in_chunks("objects", run, len(pictures))

    def propose(self, embedding: Embedding, prompts: Sequence[Prompt]) -> list[Candidates]:
        """Three within each prompt's box and, if it asks, three from each of two of its points."""
        scale = PICTURE_SIDE / MASK_SIDE
        parts = [(torch.tensor(p.points) + 0.5, torch.tensor(p.box)) for p in prompts]
        ((points, boxes),) = upload(self.device, [(a * scale, b * scale) for a, b in parts])

        def run(rows: slice) -> list[torch.Tensor]:
            ask, count = partial(self.model, image_embeddings=embedding), len(prompts[rows])
            answers = [ask(input_points=points[None, rows], input_boxes=boxes[None, rows])]
            if any(prompt.beyond for prompt in prompts[rows]):
                answers.append(ask(input_points=points[rows, :2].reshape(1, -1, 1, 2)))
            masks = [own.pred_masks.reshape(count, -1, MASK_SIDE, MASK_SIDE) for own in answers]
            ratings = torch.cat([own.iou_scores.reshape(count, -1) for own in answers], 1)
            return list(chain.from_iterable(zip(torch.cat(masks, 1), ratings, strict=True)))

        results = Download(self.in_chunks("objects", run, len(prompts)))
        counts = enumerate(9 if prompt.beyond else 3 for prompt in prompts)
        return [(results[2 * n][:count], results[2 * n + 1][:count]) for n, count in counts]
