"""SAM 2.1 as a function from a picture and prompts to candidate masks."""

from pathlib import Path

import numpy as np
import torch

from morse_cli.errors import MorseError
from morse_cli.frames import Array
from morse_cli.model.device import download, exclusive, fastest_precision, inferring
from morse_cli.weights import model_folder, remedy_for

PICTURE_SIDE, MASK_SIDE = 1024, 256
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Sam:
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
        with exclusive(device):
            self.model, self.device = model.eval().to(device), device
        self.precision = fastest_precision(device)

    def embed(self, rgb: Array) -> list[torch.Tensor]:
        """`rgb` is square, `PICTURE_SIDE` wide."""
        with inferring(self.device, self.precision):
            picture = torch.from_numpy(rgb).to(self.device) / 255
            picture = (picture - picture.new_tensor(_MEAN)) / picture.new_tensor(_SPREAD)
            return self.model.get_image_embeddings(picture.permute(2, 0, 1)[None])

    def propose(
        self, embedding: list[torch.Tensor], points: Array, boxes: Array | None
    ) -> tuple[Array, Array]:
        """Three candidates for each of P prompts: [3P, side, side] logits, and [3P] ratings.

        `points` [P, K, 2] and `boxes` [P, 4] are in the candidates' own pixels.
        """

        def prompt(coordinates: Array) -> torch.Tensor:
            scaled = np.asarray(coordinates, np.float32) * (PICTURE_SIDE / MASK_SIDE)
            return torch.from_numpy(scaled)[None].to(self.device)

        with inferring(self.device, self.precision):
            result = self.model(
                image_embeddings=embedding,
                input_points=prompt(points + 0.5),
                input_boxes=None if boxes is None else prompt(boxes),
            )
            masks, ratings = (
                download(part[0].flatten(0, 1)) for part in (result.pred_masks, result.iou_scores)
            )
        return masks, ratings
