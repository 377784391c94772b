import random
import subprocess
import sys
import time

import pytest
from samples import TRANSLATOR, StopAt, folder, noisy, photo, pieces, psnr, python, random_model, same_weights

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.training import clock

UNPAIRED = {"device": "cpu", "task": "denoise", "steps": 2, "iterations": 4, "refine_iterations": 24, "crop_size": 32}
STYLE = {"device": "cpu", "task": "translate", "iterations": 8, "batch_size": 2, "crop_size": 32}


@pytest.fixture(autouse=True)
def constant_checkpoints(monkeypatch):
    monkeypatch.setattr(clock, "CHECKPOINT_SECONDS", 0)


def test_a_run_stopped_in_every_phase_ends_in_the_same_bundle(folders, tmp_path):
    def train(output, **options):
        return ttc_tools.train(
            folders.noisy, folders.clean, output=output, from_bundle="scratch", **UNPAIRED, **options
        )

    for label in ("step 1/2", "step 2/2", "refining", "refining with the noise learned again"):
        with pytest.raises(KeyboardInterrupt):
            train("broken", resume=True, observer=StopAt(label, 3))
    train("broken", resume=True)
    train("whole")
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "whole"]


def test_a_run_killed_at_random_moments_ends_in_the_same_bundle(folders, tmp_path):
    settings = STYLE | {"steps": 10}
    script = f"""
import ttc_tools, ttc_tools.training.clock as clock, ttc_tools.training.events as events
clock.CHECKPOINT_SECONDS = 0
class Ticks(events.Observer):
    def progress(self, progress): print(flush=True)
sides = {str(folders.noisy)!r}, {str(folders.clean)!r}
ttc_tools.train(*sides, output="killed", resume=True, observer=Ticks(), **{settings})
"""
    chance = random.Random(0)
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
            for _ in range(chance.randint(3, 14)):
                assert child.stdout.readline()
            time.sleep(chance.uniform(0, 0.02))
            child.kill()
        assert (tmp_path / "killed.checkpoint").exists()
    resumed = ttc_tools.train(folders.noisy, folders.clean, output="killed", resume=True, **settings)
    assert resumed.manifest == ttc_tools.train(folders.noisy, folders.clean, **settings).manifest


def test_changes_are_named_and_nothing_is_replaced_silently(folders, tmp_path):
    source = folder(tmp_path / "source", pieces(4))

    def train(**options):
        return ttc_tools.train(source, folders.clean, output="b", **STYLE | {"steps": 2} | options)

    with pytest.raises(KeyboardInterrupt):
        train(observer=StopAt("step 1/2"))
    with pytest.raises(TtcError, match="unfinished run; use --resume"):
        train()
    with pytest.raises(TtcError, match="seed was 0 and is now 5"):
        train(resume=True, seed=5)
    short = train(resume=True)
    with pytest.raises(TtcError, match="already exists"):
        train()
    assert train(resume=True).manifest == short.manifest

    longer = train(resume=True, steps=3)
    assert longer.manifest.step_sizes[:2] == short.manifest.step_sizes
    del longer.stack.critics[2]
    assert same_weights(longer, short)
    (source / "0.png").unlink()
    with pytest.raises(TtcError, match="source images have changed"):
        train(resume=True, steps=4)


def test_two_ranks_hold_equal_weights_and_match_one_process(folders, tmp_path):
    settings = {
        "device": "cpu",
        "degrade": "noise:25",
        "from_bundle": "scratch",
        "steps": 2,
        "iterations": 8,
        "refine_iterations": 40,
        "crop_size": 32,
    }
    (tmp_path / "ranks.py").write_text(f"""
import os, ttc_tools
model = ttc_tools.train(target={str(folders.clean)!r}, output="shared", batch_size=4, **{settings})
model.save("rank" + os.environ["RANK"])
""")
    run = python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "ranks.py"
    )
    assert run.returncode == 0, run.stderr
    assert len({(tmp_path / name).read_bytes() for name in ("shared", "rank0", "rank1")}) == 1
    truth, alone = photo("chelsea"), ttc_tools.train(target=folders.clean, batch_size=8, **settings)
    scores = [psnr(model.apply(noisy(truth)), truth) for model in (ttc_tools.load("shared", "cpu"), alone)]
    assert scores[0] > max(scores[1] - 0.5, psnr(noisy(truth), truth) + 3)


def test_a_style_with_no_palette_is_not_resumed_as_one_with(folders):
    random_model(TRANSLATOR, "translate").save("old")
    with pytest.raises(TtcError, match="start from it with --from"):
        ttc_tools.train(folders.noisy, folders.clean, output="old", resume=True, steps=4, **STYLE)
