"""`morse pair`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say
from morse_cli.errors import OptionError
from morse_cli.outputs.options import Matte
from morse_cli.settings import Settings


@p.shared(p.MODEL, p.SHAPING, "overwrite threshold objects sam")
def pair(
    source: Annotated[Path, Argument(help="The picture to mark.")],
    target: Annotated[Path, Argument(help="The same scene at another moment.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="The mask, a .png file.", show_default="NAME-mask.png"),
    ] = None,
    **options: Any,
) -> None:
    """Mark what moved between two pictures."""
    settings, matte = p.gather(Settings, options), p.gather(Matte, options)
    out = out or Path(f"{source.stem}-mask.png")
    if out.suffix.lower() != ".png":
        raise OptionError(f"--out {out}: end it in .png")

    from morse_cli.outputs import stills
    from morse_cli.outputs.matte import polarised, render
    from morse_cli.storage.ownership import Claim, Destination, Inputs
    from morse_cli.video.arrays import as_rgb

    inputs = Inputs((source, target, *settings.files))
    with Claim(Destination(out, options["overwrite"], inputs)) as claim:
        claim.check()
        pictures = as_rgb(source, target)

        from morse_cli.segmenter import Segmenter

        segmenter = Segmenter(settings)
        alpha = render(segmenter.pair(*pictures), matte)
        claim.write(stills.png(polarised(alpha, matte), signed=False))
    say(f"device: {segmenter.device}")
    say(f"{source}: {(alpha > 127).mean():.1%} moved -> {out}")
