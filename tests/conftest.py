from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from media import RedMeansMoving, encode, marked

from morse_cli import Segmenter, cli
from morse_cli.rendering import demo, raster
from morse_cli.rendering.cards import Label


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def refused(self, code, words):
        return self.code == code and self.err.count("\n") == 1 and words in self.err


@pytest.fixture
def morse(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = cli.run([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def red_model(monkeypatch):
    """Puts `RedMeansMoving` in the model's place, and lists each time that it is loaded."""
    loads = []

    def load(settings):
        loads.append(settings)
        return RedMeansMoving()

    monkeypatch.setattr("morse_cli.segmenter.Segmenter", load)
    return loads


@pytest.fixture(params=["float32", "bfloat16"])
def precision(request, monkeypatch):
    """Each of a CPU's two precisions, whichever this one has the instructions for."""
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: request.param == "bfloat16")


@pytest.fixture
def clip(tmp_path):
    return encode(tmp_path / "clip.mp4", marked())


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parents[1] / "examples" / "clip.mp4"


@pytest.fixture(scope="session")
def segmenter():
    return cache(lambda **options: Segmenter(**options))


class Demo:
    """The example scene, frame by frame, with exact labels."""

    def __init__(self, size_hw=(270, 480)):
        self.scene = demo.scene(size_hw)
        self.drawing = cache(lambda frame: raster.draw(self.scene, frame))

    def frames(self, numbers):
        return [self.drawing(number).rgb for number in numbers]

    def moved(self, source, target):
        return raster.label(self.scene, self.drawing(source), target) == Label.MOVING


@pytest.fixture(scope="session")
def staged():
    return cache(Demo)
