"""`noise:any`: its kinds of pair, and the choice among the weights that a run on it passes through."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import RESTORER, Notes, StopAt, pieces, random_model

import ttc_tools
from ttc_tools.tasks.denoise.training import selection
from ttc_tools.tasks.denoise.training.simulation.mixture import KINDS, simulate_any
from ttc_tools.training import clock


@pytest.fixture
def photos():
    torch.manual_seed(0)
    return torch.from_numpy(np.stack(list(pieces(24, 64)))).movedim(-1, 1) / 255


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_spoils_its_pictures_and_keeps_their_brightness(kind, photos):
    spoiled, wanted = KINDS[kind][0](photos)
    fault = spoiled - wanted
    size = fault.square().mean((1, 2, 3)).sqrt()
    assert (size.median() == 0) == (kind == "clean pictures")
    assert (fault.mean((1, 2, 3)).abs() <= 0.3 * size).float().mean() > 0.7


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_blank_photos_give_finite_pairs(level):
    torch.manual_seed(0)
    for kind in KINDS:
        assert all(side.isfinite().all() for side in simulate_any(torch.full((12, 3, 32, 96), level), kind)), kind


def test_a_high_mean_does_not_excuse_a_forgotten_kind(monkeypatch):
    stack = random_model(RESTORER).stack
    gains = {1: {"a": 0.1, "b": 0.1}, 2: {"a": 1.0, "b": 0.5}, 3: {"a": 4.0, "b": -1.0}}

    def decibels(candidate, kind):
        return 0 if candidate is None else gains[round(next(candidate.parameters()).mean().item())][kind]

    monkeypatch.setattr(selection, "_decibels", decibels)
    run = SimpleNamespace(stack=stack, found={}, position=SimpleNamespace(iteration=1), observer=Notes())
    chooser = selection.Selection(run, None, {"a": "a", "b": "b"})
    for value in gains:
        next(stack.parameters()).data.fill_(value)
        chooser.update(1, 0.78 + 0.06 * value)
    chooser.finish()
    assert (next(stack.parameters()) == 2).all()


def test_a_stopped_run_validates_and_ends_alike(folders, monkeypatch):
    monkeypatch.setattr(clock, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(selection, "CANDIDATES", 2)
    settings = {"target": folders.clean, "degrade": "noise:any", "refine_iterations": 8, "device": "cpu"}
    settings |= {"batch_size": 3, "crop_size": 32}
    with pytest.raises(KeyboardInterrupt):
        ttc_tools.train(output="b", resume=True, observer=StopAt("refining"), **settings)
    resumed, unbroken = Notes(), Notes()
    model = ttc_tools.train(output="b", resume=True, observer=resumed, **settings)
    assert model.manifest == ttc_tools.train(observer=unbroken, **settings).manifest
    ours, theirs = ([note for note in notes if note.startswith("Validation")] for notes in (resumed, unbroken))
    assert ours == theirs
    assert all(kind in ours[-1] for kind in KINDS)
