"""Checkpoints that describe themselves, and the pretrained backbone that completes them."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from morse_cli.errors import MorseError
from morse_cli.model.config import BACKBONE, ModelConfig
from morse_cli.model.layers import zeroed
from morse_cli.model.network import Morse
from morse_cli.model.upgrade import grown, upgraded
from morse_cli.weights import model_folder, remedy_for

FORMAT_VERSION = 4


def build(config: ModelConfig, backbone: Path | None = None) -> Morse:
    """A network with its pretrained part loaded and the rest untrained."""
    model = Morse(config)
    if model.vit is not None and config.vit_pretrained:
        file = model_folder(backbone or BACKBONE, "--backbone") / "model.safetensors"
        try:
            model.vit.load_dinov2(load_file(file))
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise MorseError(
                f"{file}: damaged, or not the weights of {BACKBONE}{remedy_for(file.parent)}"
            ) from error
    return model


def serialise(model: Morse, steps: int, **origin: object) -> bytes:
    header = {"format": FORMAT_VERSION, "config": asdict(model.config), "steps": steps}
    state = model.state_dict()
    tensors = {name: state[name].cpu().contiguous() for name in _own_names(model)}
    return save(tensors, {"morse": json.dumps(header | origin)})


def load(path: Path, backbone: Path | None = None) -> Morse:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["morse"])
        if header["format"] not in range(1, FORMAT_VERSION + 1):
            raise MorseError(
                f"{path}: checkpoint format {header['format']}, but this morse reads "
                f"up to format {FORMAT_VERSION}; upgrade morse"
            )
        if not header["steps"]:
            raise MorseError(f"{path}: these weights are untrained")
        config, tensors = header["config"], load_file(path)
        if older := header["format"] < FORMAT_VERSION:
            config, tensors = upgraded(config, tensors)
        model = build(ModelConfig(**config), backbone)
        if older:
            state = model.state_dict()
            tensors = grown(tensors, {name: state[name] for name in _own_names(model)})
        if set(tensors) != _own_names(model):
            raise ValueError("tensors do not match the config")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("weights are not finite")
        model.load_state_dict(model.state_dict() | tensors)
    except OSError as error:
        raise MorseError(f"{path}: cannot read these weights") from error
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise MorseError(f"{path}: damaged, or not a morse checkpoint") from error
    return model


def adopt(model: Morse, path: Path, backbone: Path | None = None) -> None:
    """Give `model` the weights at `path`, to go on training from."""
    trained = load(path, backbone)
    if replace(trained.config, without=model.config.without, pair_trunk=False) != model.config:
        raise MorseError(f"{path}: these weights are of another model than the recipe's")
    model.load_state_dict(trained.state_dict() | {"calibration": model.calibration}, strict=False)
    if trained.pair_trunk:  # its queries read the trunk that is left behind
        zeroed(model.decoder.last)


def _own_names(model: Morse) -> set[str]:
    borrowed = ("vit.",) if model.config.vit_pretrained else ()
    return {name for name in model.state_dict() if not name.startswith(borrowed)}
