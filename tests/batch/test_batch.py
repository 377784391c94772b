import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from platformdirs import user_cache_path
from samples import folder, pieces, python, random_model

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.batch import BatchError, record, runner, workers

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
    def interrupted(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        statuses("shots/day/0.png", "out")
    assert names("out") == []


@pytest.mark.parametrize("first", [None, "shots/first"])
@pytest.mark.parametrize("second", [None, "shots/second", "elsewhere"])
def test_no_run_takes_an_earlier_runs_outputs(first, second):
    ttc_tools.process(MODEL, "shots", first)
    assert [outcome.input.as_posix() for outcome in ttc_tools.process(MODEL, "shots", second)] == [
        "shots/day/0.png",
        "shots/day/1.png",
    ]


def test_outputs_that_are_asked_for_are_inputs():
    statuses("shots", "out")
    assert statuses("out", "again") == ["written"] * 2
    Image.new("RGB", (9, 9)).save("shots/day/0_denoised.png")
    assert statuses("shots", "other") == ["written"] * 3


def test_images_of_other_kinds_are_counted(ttc):
    for name in ("a.czi", "day/b.CZI", "c.jxl", "notes.txt"):
        Path("shots", name).write_bytes(b"junk")
    assert len(ttc_tools.process(MODEL, "shots", "out").passed_over) == 3
    said = ttc("denoise", "shots").err
    assert "2 .czi" in said
    assert "1 .jxl" in said
    assert "txt" not in said


def test_a_file_that_exhausts_memory_fails_alone(monkeypatch):
    model, tried = random_model(), []
    honest = model.stack.path

    def cramped(x, conditions, tile):
        if x.shape[2] > 24:
            tried.append(tile)
            raise RuntimeError(
                "[enforce fail at alloc_cpu.cpp:124] err == 0. DefaultCPUAllocator: can't allocate memory"
            )
        return honest(x, conditions, tile)

    monkeypatch.setattr(model.stack, "path", cramped)
    Image.fromarray(next(pieces(1, 40))).save("shots/big.png")
    with pytest.raises(BatchError, match=r"1 of 3.*big.png: cpu is out of memory"):
        ttc_tools.process(model, "shots", "out")
    assert tried == [640, 320, 160, 80, 40]
    assert names("out") == ["day/0.png", "day/1.png"]


def test_a_misspelt_option_is_named():
    for call in (lambda **o: statuses("shots", **o), lambda **o: MODEL.apply(next(pieces()), **o)):
        with pytest.raises(TtcError, match="unknown option strenght"):
            call(strenght=0.5)
        with pytest.raises(TtcError, match="strength must be"):
            call(strength="high")


def test_old_records_are_pruned():
    statuses("shots", "out")
    cache = user_cache_path("ttc")
    old, recent = sorted((cache / "outputs").iterdir())
    for path in (old, cache / "outputs-pruned"):
        os.utime(path, (0, 0))
    record.prune()
    assert list((cache / "outputs").iterdir()) == [recent]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("error", [StopIteration(), KeyError("depth"), RuntimeError("one\ntwo")])
def test_whatever_a_worker_meets_fails_that_file_alone(error, count, ttc, monkeypatch):
    def read(path, *arguments, honest=runner.read_picture, **options):
        if path.name == "0.png":
            raise error
        return honest(path, *arguments, **options)

    monkeypatch.setattr(runner, "read_picture", read)
    monkeypatch.setattr(workers, "count_workers", lambda *_: count)
    run = ttc("denoise", "shots", "-o", "out", "--steps", 0)
    assert (run.code, run.out) == (1, f"{Path('out/day/1.png')}\n")
    first, last = run.err.splitlines()
    assert f"0.png: unexpected {type(error).__name__}" in first
    assert last.endswith("1 written, 1 failed.")


def test_a_named_input_that_is_anothers_output_is_accounted_for(ttc):
    ttc("denoise", "shots/day/0.png", "--steps", 0)
    run = ttc("denoise", *sorted(Path("shots/day").iterdir()), "--steps", 0)
    assert run.code == 0
    assert run.err.endswith("1 written, 1 skipped as another input's output, 1 skipped as already done.\n")


def test_videos_among_images_are_counted(ttc):
    for name in ("a.mp4", "b.M2TS"):
        Path("shots", name).write_bytes(b"junk")
    assert "1 .m2ts" in ttc("denoise", "shots", "--steps", 0).err


def test_the_same_settings_spelled_another_way_are_the_same_work():
    statuses("shots", "out", value_range=(0.0, 255.0), depth="16")
    spelled = {"strength": 1, "luma": np.float32(1), "seed": np.int64(0), "steps": 99, "strip_metadata": 0, "depth": 16}
    assert statuses("shots", "out", value_range=[0, 255], **spelled) == ["skipped", "skipped"]


def test_an_output_that_appears_meanwhile_is_left_alone(monkeypatch):
    def read(*arguments, honest=runner.read_picture, **options):
        Path("b.png").write_bytes(b"another run's")
        return honest(*arguments, **options)

    monkeypatch.setattr(runner, "read_picture", read)
    with pytest.raises(BatchError, match="conflict"):
        ttc_tools.process(MODEL, "shots/day/0.png", "b.png")
    assert Path("b.png").read_bytes() == b"another run's"
    assert not list(Path().glob("*.part"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without telling it")
@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_leaves_no_draft(count):
    script = f"""
import os, signal, time
from ttc_tools import cli
from ttc_tools.batch import workers
from ttc_tools.images.formats import png
workers.count_workers = lambda *_: {count}
png.write = lambda *_: (time.sleep(1), os.kill(os.getpid(), signal.SIGTERM), time.sleep(600))
cli.main()
"""
    assert python("-c", script, "denoise", "shots", "-o", "out", "--strip-metadata").returncode == -signal.SIGTERM
    assert names("out") == []
