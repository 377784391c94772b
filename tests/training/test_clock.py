"""A time budget counts the time that was worked."""

from types import SimpleNamespace

import pytest
import torch

from ttc_tools.runtime import stopwatch as timing
from ttc_tools.training import clock
from ttc_tools.training.checkpoint import Position
from ttc_tools.training.events import Observer


def test_a_pause_does_not_use_up_the_budget(monkeypatch):
    now, stopwatch = SimpleNamespace(seconds=100.0), timing.Stopwatch()
    monkeypatch.setattr(timing, "monotonic", lambda: now.seconds)
    monkeypatch.setattr(stopwatch, "_thread", SimpleNamespace(is_alive=lambda: True))
    monkeypatch.setattr(clock, "STOPWATCH", stopwatch)
    settings, position = (
        SimpleNamespace(minutes=1, method=SimpleNamespace(fresh_samples=False)),
        Position({}, iteration=5),
    )
    timer = clock.Clock(settings, torch.device("cpu"), [(1, None, 1)], position, Observer(), started=now.seconds)
    timer.allot()
    for seconds in (0, 3, 3, 90, 4):
        now.seconds += seconds
        done = timer.share_done()
    assert position.elapsed == 10
    assert done == pytest.approx(10 / position.stage_end)
