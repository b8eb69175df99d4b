"""Help pages that show what to type, and not Python's types."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

_PLACEHOLDERS = {"<bool>": "", "<int>": "N", "<int range>": "N", "<float>": "X", "<path>": "PATH"}

EXAMPLES = {
    "segment": ("clip.mp4", "walk.mp4 --preset colmap --every 10 --out scan/"),
    "overlay": ("clip.mp4", "clip.mp4 --style cutout --out movers.mov"),
    "pair": ("before.jpg after.jpg", "before.jpg after.jpg --soft --out change.png"),
    "events": ("clip.mp4", "card/ --recursive --out report.html --clips cuts/"),
    "eval": ("--fast", "DAVIS/ --out scores.json"),
    "bench": ("--end 100", "clip.mp4 --format mkv"),
    "train": ("data/ --out runs/new", "data/ --start morse.safetensors --out runs/tuned"),
}


def examples(command: str) -> str:
    return "\n".join(["Examples:", *(f"  morse {command} {line}" for line in EXAMPLES[command])])


def _plainly(params: list[Any], context: Any) -> None:
    for param in params:
        shown = param.display_type_rich(ctx=context) or ""
        plain = "" if param.param_type_name == "argument" else _PLACEHOLDERS.get(shown, shown)
        param.display_type_rich = lambda ctx, plain=plain: plain.strip("<>")


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _plainly(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _plainly(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)
