"""Where weights come from: our own travel with the package, pretrained ones come from the hub."""

import os
import re
from pathlib import Path

from morse_cli.errors import MorseError

_PACKAGE = Path(__file__).parent
_FILES = ("config.json", "model.safetensors")
# Our weights were trained on these very files.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
}


def shipped(name: str = "morse.safetensors") -> Path:
    in_wheel = _PACKAGE / name
    return in_wheel if in_wheel.exists() else _PACKAGE.parent / "weights" / name


def model_folder(name: str | Path, option: str) -> Path:
    """A local folder, or a hub model, which touches the network only until it is cached."""
    if Path(name).is_dir():
        return Path(name)
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise MorseError(f"{option} {name}: no such folder")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = REVISIONS.get(name)
    try:
        for file in _FILES:
            path = try_to_load_from_cache(name, file, revision=revision)
            if not isinstance(path, str):
                path = hf_hub_download(name, file, revision=revision)
    except Exception as error:  # the hub's client raises its transport's errors as well as its own
        raise MorseError(_explained(error, name, option)) from error
    return Path(str(path)).parent


def remedy_for(folder: Path) -> str:
    """The end of a message about a model's files that cannot be used."""
    cached = folder.parent.name == "snapshots"
    return f"; delete {folder.parents[1]} to download it again" if cached else ""


def _explained(error: BaseException, name: str, option: str) -> str:
    from huggingface_hub import constants

    while cause := error.__cause__:
        error = cause
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) and name not in REVISIONS:
        return f"{option} {name}: no such folder, and huggingface.co offers no such model"
    if isinstance(error, OSError) and error.filename:
        return (
            f"cannot keep {name} in {constants.HF_HUB_CACHE}: {error.strerror}; "
            "set HF_HOME to another folder"
        )
    reason = next(iter(str(error).splitlines()), "")
    proxy = any(key.lower() in ("https_proxy", "all_proxy") for key in os.environ)
    return (
        f"cannot download {name} from huggingface.co{' through the proxy' * proxy}: "
        f"{type(error).__name__}: {reason.rstrip('.')}; "
        f"or name a folder that holds it with {option}"
    )
