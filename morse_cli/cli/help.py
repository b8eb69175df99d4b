"""Help pages that show what to type, and not Python's types."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

_PLACEHOLDERS = {"<bool>": "", "<int>": "N", "<int range>": "N", "<float>": "X", "<path>": "PATH"}

EXAMPLES = {
    "segment": ("clip.mp4", "walk.mp4 --preset colmap --every 10 --out scan/"),
    "overlay": ("clip.mp4", "clip.mp4 --style cutout --out movers.mov"),
    "pair": ("before.jpg after.jpg", "before.jpg after.jpg --soft --out change.png"),
    "events": ("clip.mp4", "card/ --recursive --out report.html --clips cuts/"),
    "watch": ("rtsp://camera.local/stream --clips cuts/", "0 --line 320,0,320,480"),
    "eval": ("--fast", "DAVIS/ --out scores.json"),
    "bench": ("--end 100", "clip.mp4 --format mkv"),
    "train": ("data/ --out runs/new", "data/ --start morse.safetensors --out runs/tuned"),
}


def examples(command: str) -> str:
    return "\n".join(["Examples:", *(f"  morse {command} {line}" for line in EXAMPLES[command])])


class _Plain:
    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for param in self.get_params(ctx):
            shown = "" if param.param_type_name == "argument" else param.display_type_rich(ctx=ctx)
            plain = _PLACEHOLDERS.get(shown, shown).strip("<>")
            param.display_type_rich = lambda ctx, plain=plain: plain
        super().format_help(ctx, formatter)  # type: ignore[misc]


class Command(_Plain, TyperCommand): ...


class Group(_Plain, TyperGroup): ...
