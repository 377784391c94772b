"""The stages of a run, and how its time or its iterations are shared among them."""

from dataclasses import dataclass
from typing import Literal

from ttc_tools.training.job import Job
from ttc_tools.training.settings import Settings

_POOL_SHARE = 0.15  # of a step's arithmetic goes on pushing and refreshing the pool
TRAINING_COST = 6  # of a pixel in a minibatch, in pushes
_PUSHES_A_SECOND = {False: 5e6, True: 8e8}  # pixels, nominal: the pool's size must not depend on a clock


@dataclass(frozen=True)
class Stage:
    kind: Literal["judge", "critic", "refine"]
    label: str
    weight: float  # its share of the time, relative to the others
    iterations: int | None  # in place of that share
    harvest: bool = False  # begins by harvesting noise


def plan_stages(job: Job) -> list[Stage]:
    settings, stages = job.settings, []
    refines = settings.refine_iterations != 0
    if job.architecture.blind:
        count = settings.iterations and 8 * settings.iterations
        stages.append(Stage("judge", "learning to judge noise", 0.07, count, job.harvests))
    # The first critic starts from nothing; the rest start from the one before.
    weights = [3.0 if step == 0 and not settings.paper else 1.0 for step in range(settings.steps)]
    for step, weight in enumerate(weights):
        share = weight / sum(weights) * (0.07 if refines else 1)
        stages.append(Stage("critic", f"step {step + 1}/{settings.steps}", share, settings.iterations))
    count = settings.refine_iterations
    if refines and job.harvests:
        stages.append(Stage("refine", "refining", 0.12, count and max(count // 6, 1)))
        stages.append(Stage("judge", "harvesting again", 0.04, stages[0].iterations, harvest=True))
        stages.append(Stage("refine", "refining", 0.7, count and max(count - count // 6, 1)))
    elif refines:
        stages.append(Stage("refine", "refining", 0.86, count))
    return stages


def pool_patches(settings: Settings, stage: Stage, crop_pixels: int, patch_pixels: int) -> int:
    """As many patches as can be pushed once, and as many pushes again spent on new ones, within the pool's share."""
    if stage.iterations:
        pushes = stage.iterations * settings.batch_size * crop_pixels * TRAINING_COST
    else:
        pushes = int(stage.weight * 60 * (settings.minutes or 0) * _PUSHES_A_SECOND[settings.large])
    most = (2**27 if settings.large else 2**24) // patch_pixels
    return min(int(pushes * _POOL_SHARE / 2 / patch_pixels), most)


def renewed_by(step: int, chunks: int) -> int:
    """Chunks replaced by the start of a step. A new one costs `step` pushes, so later steps get fewer."""
    return int(sum(chunks / earlier for earlier in range(1, step + 1)))


def rate_factor(iteration: int, done: float) -> float:
    """A short warm-up, and a straight fall to zero over the last two thirds."""
    return min((iteration + 1) / 20, 1, 1.5 * (1 - done))
