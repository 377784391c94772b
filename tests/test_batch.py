from pathlib import Path

import pytest
from PIL import Image
from samples import folder, pieces, random_model

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.batch import BatchError

MODEL = random_model()


def statuses(*arguments, model=MODEL, **options):
    try:
        outcomes = ttc_tools.process(model, *arguments, **options)
    except BatchError as error:
        outcomes = error.outcomes
    return [outcome.status for outcome in outcomes]


def names(root):
    return sorted(path.relative_to(root).as_posix() for path in Path(root).rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def shots(tmp_path):
    folder(tmp_path / "shots" / "day", pieces(2, 24))


def test_a_tree_is_mirrored_past_clutter_and_broken_files():
    for name in (".DS_Store", "._0.png", "desktop.ini", "broken.jpg"):
        Path("shots", name).write_bytes(b"junk")
    assert statuses("shots", "out") == ["failed", "written", "written"]
    assert names("out") == ["day/0.png", "day/1.png"]


def test_only_the_same_work_is_skipped():
    statuses("shots", "out")
    assert statuses("shots", "out") == ["skipped", "skipped"]
    assert statuses("shots", "out", strength=0.5) == ["failed", "failed"]
    assert statuses("shots", "out", model=random_model(steps=2)) == ["failed", "failed"]
    Image.new("RGB", (9, 9)).save("shots/day/0.png")
    Path("out/day/1.png").write_bytes(b"retouched")
    assert statuses("shots", "out") == ["failed", "failed"]
    assert Path("out/day/1.png").read_bytes() == b"retouched"
    assert statuses("shots", "out", overwrite=True) == ["written", "written"]


@pytest.mark.parametrize("output", [None, "shots/out"])
def test_outputs_are_not_taken_as_inputs(output):
    statuses("shots", output)
    before = names("shots")
    assert statuses("shots", output) == ["skipped", "skipped"]
    assert names("shots") == before


def test_two_inputs_never_land_on_one_output():
    folder(Path("other"), pieces(1, 24))
    with pytest.raises(TtcError, match="would both be written"):
        statuses(["shots/day/0.png", "other/0.png"], "out", overwrite=True)
    assert statuses(["shots/day", "other"], "out") == ["written"] * 3
    assert names("out") == ["day/0.png", "day/1.png", "other/0.png"]


def test_an_input_is_replaced_only_when_asked():
    before = Path("shots/day/0.png").read_bytes()
    assert statuses("shots", "shots") == ["failed", "failed"]
    assert Path("shots/day/0.png").read_bytes() == before
    assert statuses("shots", "shots", overwrite=True) == ["written", "written"]


def test_an_interrupted_write_leaves_nothing(monkeypatch):
    def interrupted(self, path, *arguments, **options):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Image.Image, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        statuses("shots/day/0.png", "out")
    assert names("out") == []
