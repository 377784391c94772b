"""Noticing when later steps no longer did anything, for tasks in which no image has a right answer."""

import statistics

from ttc_tools.training.run import Run


def stalled_after(w1: list[float], held_out_w1: list[float]) -> int | None:
    """Return the step after which W₁ was small and, on held-out images, lost in its own noise, if there is one.

    The held-out figure alone will not do: a few images' colours sway it more than texture does.
    """
    for step in range(1, len(w1) - 3):
        rest = held_out_w1[step:]
        small = statistics.mean(w1[step : step + 3]) <= 0.05 * max(w1) or max(w1) < 1e-3
        if small and statistics.mean(rest) <= statistics.stdev(rest) / len(rest) ** 0.5:
            return step
    return None


def note_stall(run: Run) -> None:
    """Tell the user if a run's later steps did not help."""
    if step := stalled_after(run.position.w1, run.position.held_out_w1):
        run.observer.note(f"More steps stopped helping after step {step}: W₁ is near zero, on held-out images too.")
