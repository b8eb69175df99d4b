"""Where weights come from: our own travel with the package, pretrained ones come from the hub."""

from pathlib import Path

from morse_cli.errors import MorseError

_PACKAGE = Path(__file__).parent
_FILES = ["*.json", "model.safetensors"]


def shipped(name: str = "morse.safetensors") -> Path:
    in_wheel = _PACKAGE / name
    return in_wheel if in_wheel.exists() else _PACKAGE.parent / "weights" / name


def model_folder(name: str | Path, option: str) -> Path:
    """A local folder, or a hub model, which touches the network only until it is cached."""
    if isinstance(name, Path) or Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        if isinstance(cached := try_to_load_from_cache(name, "model.safetensors"), str):
            return Path(cached).parent
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the hub's client raises its transport's errors as well as its own
        raise MorseError(
            f"cannot download {name} from huggingface.co ({type(error).__name__}); "
            f"connect once, or name a folder that holds it with {option}"
        ) from error
