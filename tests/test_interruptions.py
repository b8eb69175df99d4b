"""Ctrl-C and kills at every step on disk, and random histories of runs and edits."""

import os
import random
import shutil
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from media import encode, marked, retouch, shown, tree

pytestmark = pytest.mark.usefixtures("red_model")


@contextmanager
def stopped(step, how, aside):
    """Stop a run just before its `step`th change to a folder. Lists whether it came that far.

    For a kill, the disk as it was at that moment is put back afterwards.
    """
    steps, reached = count(), []

    def counted(operation):
        def run(*arguments, **options):
            on_main = threading.current_thread() is threading.main_thread()
            if on_main and not reached and next(steps) == step:
                reached.append(True)
                if how == "kill":
                    shutil.copytree(".", aside)
                raise KeyboardInterrupt
            return operation(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir", "mkdir", "fsync"):
            patch.setattr(os, name, counted(getattr(os, name)))
        yield reached
    if reached and how == "kill":
        restore(aside)
        shutil.rmtree(aside)


def restore(saved):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(saved, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
@pytest.mark.parametrize("out", ["m", "m.mkv", "m --preset colmap"])
@pytest.mark.parametrize("source", ["card", "card/a.mp4"])
def test_the_old_or_the_new_output_is_whole(morse, tmp_path_factory, source, out, how):
    aside = tmp_path_factory.mktemp("aside")
    Path("card").mkdir()
    encode("card/a.mp4", marked(4))
    out = "m --format mkv" if (source, out) == ("card", "m.mkv") else out
    command = ["segment", source, "--out", *out.split()]
    morse(*command, "--end", "3")
    old, found = shown("."), []
    shutil.copytree(".", aside / "old")
    again = [*command, "--start", "1", "--dilate", "3"]

    for step in count():
        restore(aside / "old")
        with stopped(step, how, aside / "kill") as reached:
            morse(*again, "--overwrite")
        if how == "kill":  # a run that makes nothing, as it cannot read its input
            footage = Path("card/a.mp4").rename(aside / "a.mp4")
            Path("card/a.mp4").write_text("junk")
            assert morse(*command).code == 1
            footage.replace("card/a.mp4")
            assert not [name for name in tree(".") if ".partial" in name]
        found.append(shown("."))
        if source == "card":  # and the record agrees with it
            assert morse(*again).code == 0
        if not reached:
            break
    # Matroska files differ by a random identifier.
    outline = [{n: d if "mkv" not in n else len(d) for n, d in f.items()} for f in (old, *found)]
    assert outline[0] != outline[-1]
    assert all(each in (outline[0], outline[-1]) for each in outline)
    assert outline.count(outline[0]) > 2 < outline.count(outline[-1])


RUNS = [
    "segment card --out o",
    "segment card --out o --invert",
    "segment card --out o --end 3",
    "segment card --out o --format mp4",
    "segment card --out o --preset colmap",
    "overlay card --out o",
    "overlay card --out o --format png",
    "events card --clips o --out o/r.json --min-length 1",
    "events card --clips o --out o/r.json --min-length 1 --start 1",
    "segment card/a.mp4 --out o/a",
]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_the_users_files_stay(morse, tmp_path_factory, seed):
    rng, aside, takes = random.Random(seed), tmp_path_factory.mktemp("aside") / "kill", count(4)
    runs, mine = rng.sample(RUNS, 3), {}
    Path("card").mkdir()
    Path("o").mkdir()

    def keep(name):
        mine[name] = Path(name).read_bytes()

    def record():
        name = rng.choice(["card/a.mp4", "card/b.mp4"])
        # Its excerpts are now all that is left of the recording that had this name.
        for excerpt in (n for n in outputs() if Path(n).name.startswith(f"{name[5]}-")):
            keep(excerpt)
        keep(encode(name, marked(next(takes))))

    def outputs():
        return [f"o/{name}" for name in sorted(shown("o"))]

    def edit():
        name = rng.choice(outputs())
        mine[name] = retouch(name)

    def copy():
        name = rng.choice(outputs())
        other = Path(name).with_stem(rng.choice(["copy", "00007", "00000", "b"])).as_posix()
        if not Path(other).exists():
            keep(shutil.copy2(name, other))

    def make():
        name = rng.choice(["o/a/00001.png", "o/b/00009.png", "o/a.mp4", "o/r.json", "o/b/notes"])
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"mine {rng.random():.30f}")
        keep(name)

    def delete():
        Path(name := rng.choice(outputs())).unlink()
        mine.pop(name, None)

    def run():
        morse(*rng.choice(runs).split())

    def interrupt():
        with stopped(rng.randrange(40), rng.choice(["ctrl-c", "kill"]), aside):
            run()

    def touch():
        os.utime(rng.choice(sorted(Path("card").iterdir())), (rng.randrange(10**9),) * 2)

    keep(encode("card/a.mp4", marked(3)))
    run()
    assert outputs()
    actions = {run: 7, interrupt: 5, edit: 1, copy: 1, make: 1, delete: 3, record: 1, touch: 1}
    for action in rng.choices(list(actions), list(actions.values()), k=25):
        with suppress(IndexError):  # there was no output to choose
            action()
        assert {name: Path(name).read_bytes() for name in mine} == mine
