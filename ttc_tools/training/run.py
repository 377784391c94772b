"""The engine: Trust the Critics (Milne, Bilocq and Nachman), with the judge before it and refinement after."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ttc_tools.training.checkpoint import Position, write_checkpoint
from ttc_tools.training.clock import Clock
from ttc_tools.training.events import Observer
from ttc_tools.training.harvest import HARVEST_PATCHES, HarvestedNoise, harvest_noise, matching_zoom
from ttc_tools.training.job import Job, as_judged
from ttc_tools.training.learner import WINDOW, Learner
from ttc_tools.training.objectives import judging_error, mean_gap, refinement_error, w1_objective
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import Pool, Samples, choose, crops, half_mirrored, reseed
from ttc_tools.training.ranks import rank, world_size
from ttc_tools.training.schedule import Stage, plan_stages, pool_patches, rate_factor, renewed_by
from ttc_tools.transport.critic import Critic
from ttc_tools.transport.judge import bags
from ttc_tools.transport.stack import Stack

_REFINED_STEP = 0.05


class Diverged(Exception):
    """The stack holds the critics that were good."""


def _part(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")}


class Run:
    """One training run. It can be rebuilt between any two rounds of iterations from a position and tensors."""

    def __init__(self, job: Job, position: Position, saved: dict[str, Tensor], observer: Observer) -> None:
        self.job, self.position, self.observer = job, position, observer
        self.settings, self.device = job.settings, job.device
        self.stages = plan_stages(job)
        self.round = 20 if self.device.type == "cuda" and not self.settings.paper else 1
        self.chunk = max((2**22 if self.settings.large else 2**18) // job.target.patches[0, 0].numel(), 2)

        reseed(self.device, self.settings.seed, "weights")
        self.stack = Stack(job.architecture, position.step_sizes, self.settings.start_from == "generator")
        self.stack.step_sizes = position.step_sizes  # one list, so that checkpoints see every change
        self.critic = Critic(job.architecture)
        self.critic.initialise()
        if self.stack.judge is not None:
            self.stack.judge.randomise()
        if self.stack.generator is not None:
            self.stack.generator.initialise()
        if saved:
            self.stack.load_state_dict(_part(saved, "stack"))
            self.critic.load_state_dict(_part(saved, "critic"))
        self.stack.to(self.device)
        self.critic.to(self.device)
        self._harvest = {name: tensor.to(self.device) for name, tensor in _part(saved, "harvest").items()}
        self._saved_learner = _part(saved, "learner")
        self._transport: tuple[Pool, Pool, Learner] | None = None

    def complete(self, started: float, checkpoint: Path | None) -> None:
        """Run the stages that are left. `started` is when, by the monotonic clock, this process began to use time."""
        self._clock = Clock(self.job, self.stages, self.position, self.observer, started)
        self._checkpoint = checkpoint
        while self.position.stage < len(self.stages):
            stage = self.stages[self.position.stage]
            if self.position.stage_start is None:
                self._clock.allot(stage)
                if stage.harvest:
                    self._harvest_noise()
            if self._harvest and self.job.source is not None:
                self.job.degradation = HarvestedNoise(self._harvest, self.job.source)
            {"judge": self._fit_judge, "critic": self._fit_critic, "refine": self._refine}[stage.kind](stage)
            self.position.stage, self.position.iteration, self.position.stage_start = self.position.stage + 1, 0, None

    # The stages

    def _fit_judge(self, stage: Stage) -> None:
        judge, batch = self.stack.judge, 256 if self.settings.large else 32
        assert judge is not None

        def draw() -> Samples:
            x, y = self.job.pairs(self.chunk)
            return {"features": judge.features(bags(x)), "truth": judge.describe(x - y)}

        def loss() -> Tensor:
            rows = torch.randint(len(pool.samples["truth"]), (batch,), device=self.device)
            return judging_error(judge, pool.samples["features"][rows], pool.samples["truth"][rows])

        pool = self._pool(draw, self._chunks_for(stage, 2, 128), self.position.stage)
        learner = Learner(loss, Optimiser(judge, (0.9, 0.99), clip=1.0))
        period = self.round if self.settings.large else 2
        self._iterate(stage, learner, 5e-3, lambda iteration: pool.advance(iteration // period))

    def _fit_critic(self, stage: Stage) -> None:
        settings, step = self.settings, len(self.stack)
        pool, held_out, learner = self._transport = self._transport or self._start_transport()

        def refresh(iteration: int) -> None:
            pool.advance(step * 10**9 + iteration if settings.paper else renewed_by(step, pool.chunks))

        held_out.advance(0)
        self._iterate(stage, learner, settings.learning_rate, refresh)
        # A run too short for the full window leaves out the half in which the critic was still learning.
        done = self.position.iteration
        objectives = -learner.recent(WINDOW if done >= WINDOW else done // 2)
        critic, w1 = copy.deepcopy(self.critic), objectives.mean().item()
        with torch.no_grad():
            for parameter in critic.parameters():
                parameter.copy_(parameter.half())  # as the bundle will hold it
            reseed(self.device, settings.seed, "held out")
            x = held_out.samples["x"]
            y = held_out.samples["y"] if "y" in held_out.samples else choose(self.job.target.held_out, 4 * len(x))
            gap = mean_gap(critic, x, y, held_out.samples.get("conditions")).item()
        if not (math.isfinite(gap) and objectives.median() > -100 and w1 < 100):
            raise Diverged(stage.label)
        self.stack.critics.append(critic)
        self.position.step_sizes.append(settings.step_fraction * max(w1, 0))
        self.position.w1.append(w1)
        self.position.held_out_w1.append(gap)
        held_out.advance(0)
        if settings.task != "denoise" and rank() == 0:
            reseed(self.device, settings.seed, "held out", 0, 0)
            with torch.no_grad():
                start = self.job.draw(self.stack, len(x) // held_out.chunks, held_out=True)["x"]
            rows = torch.stack([images[: min(len(start), 8)] for images in (start, x, y)])
            self.observer.preview(((rows + 1) / 2).movedim(2, -1).cpu().numpy())

    def _start_transport(self) -> tuple[Pool, Pool, Learner]:
        job, settings = self.job, self.settings

        def loss() -> Tensor:
            batch = crops(pool.samples, settings.batch_size, job.crop)
            y = batch["y"] if "y" in batch else self._target_crops()
            return -w1_objective(self.critic, batch["x"], y, settings.penalty_weight, batch.get("conditions"))

        if settings.paper:  # fresh samples for every minibatch
            pool = self._pool(lambda: job.draw(self.stack, settings.batch_size), 1, "pool", self.stack)
            held_out = self._pool(lambda: job.draw(self.stack, settings.batch_size, True), 1, "held out", self.stack)
        else:
            shortest = min((stage for stage in self.stages if stage.kind == "critic"), key=lambda stage: stage.weight)
            chunks = self._chunks_for(shortest, 2, 256)
            pool = self._pool(lambda: job.draw(self.stack, self.chunk), chunks, "pool", self.stack)
            count = self.chunk if chunks > 4 else self.chunk // 2
            held_out = self._pool(
                lambda: job.draw(self.stack, count, True), max(chunks // 12, 1), "held out", self.stack
            )
        return pool, held_out, Learner(loss, Optimiser(self.critic, settings.betas, muon=not settings.paper))

    def _target_crops(self) -> Tensor:
        y = crops({"x": self.job.target.patches}, self.settings.batch_size, self.job.crop)["x"]
        return y if self.settings.task == "generate" else half_mirrored(y)

    def _refine(self, stage: Stage) -> None:
        job, settings, stack = self.job, self.settings, self.stack
        self._transport = None
        with torch.no_grad():
            # The same map with equal step sizes, or a critic with a short step would hardly learn.
            for index, size in enumerate(stack.step_sizes):
                for name, parameter in stack.critic(index).named_parameters():
                    if name.startswith("readout"):
                        parameter.mul_(size / _REFINED_STEP)
                stack.step_sizes[index] = _REFINED_STEP
        before = copy.deepcopy(stack.state_dict())

        def loss() -> Tensor:
            batch = crops(pool.samples, settings.batch_size, job.crop)
            return refinement_error(stack, batch["x"], batch["y"], batch.get("conditions"))

        pool = self._pool(lambda: job.draw(stack, self.chunk), self._chunks_for(stage, 2, 32), self.position.stage)
        learner = Learner(loss, Optimiser(stack.critics, (0.9, 0.99), clip=0.1))
        # Renewed often enough that a noisy pixel is seen once or twice.
        seen = settings.batch_size * settings.crop_size**2
        period = max(round(1.5 * self.chunk * settings.patch_size**2 / seen), 1)
        try:
            self._iterate(stage, learner, settings.learning_rate, lambda iteration: pool.advance(iteration // period))
        except Diverged:
            stack.load_state_dict(before)
            raise

    @torch.no_grad()
    def _harvest_noise(self) -> None:
        assert self.job.source is not None
        patches = self.job.source.patches
        source = patches[:: math.ceil(len(patches) / self.affordable(HARVEST_PATCHES))]
        reseed(self.device, self.settings.seed, "harvest")
        content = self.denoised(source) if len(self.stack) else None
        self._harvest = harvest_noise(source, content) | {"zoom": matching_zoom(source, self.job.target.patches)}

    @torch.no_grad()
    def denoised(self, patches: Tensor) -> Tensor:
        """Patches through the stack so far, each judged on its own."""
        results = []
        for x in patches.split(self.chunk):
            if self.stack.judge is None:
                results.append(self.stack.push(x))
            else:
                judged = as_judged(self.stack.judge, x, x, jitter=False)
                change = self.stack.push(judged["x"], judged["conditions"]) - judged["x"]
                results.append(x + change / judged["gain"][:, None, None, None])
        return torch.cat(results)

    # What they share

    def affordable(self, most: int) -> int:
        """Patches that can go through the whole stack in a small part of the run."""
        return min(max(self._chunks_for(self.stages[-1], 1, most) * self.chunk // 16, 12), most)

    def _chunks_for(self, stage: Stage, least: int, most: int) -> int:
        patches = pool_patches(self.settings, stage, math.prod(self.job.crop), self.job.target.patches[0, 0].numel())
        return min(max(patches // self.chunk // world_size(), least), most)

    def _pool(self, draw: Callable[[], Samples], chunks: int, name: object, stack: Stack | None = None) -> Pool:
        def numbered(serial: int) -> Samples:
            reseed(self.device, self.settings.seed, name, 0 if name == "held out" else rank(), serial)
            return draw()

        return Pool(numbered, chunks, stack)

    def _iterate(self, stage: Stage, learner: Learner, rate: float, refresh: Callable[[int], None]) -> None:
        position, clock = self.position, self._clock
        for name in list(self._saved_learner):
            learner.state[name].copy_(self._saved_learner.pop(name))
        refresh(position.iteration)
        while (done := clock.share_done(stage)) < 1:
            if self._checkpoint and rank() == 0 and clock.checkpoint_due():
                self._save(self._checkpoint, learner)
            began, count = time.monotonic(), min(self.round, (stage.iterations or 10**12) - position.iteration)
            refresh(position.iteration)
            reseed(self.device, self.settings.seed, rank(), position.stage, position.iteration)
            factor = 1 if self.settings.paper else rate_factor(position.iteration + count // 2, done)
            learner.run(count, rate * factor)
            position.iteration += count
            loss = learner.recent(position.iteration).mean().item()
            if not math.isfinite(loss):
                raise Diverged(stage.label)
            w1 = -loss if stage.kind == "critic" else position.w1[-1] if position.w1 else None
            clock.report(stage, (time.monotonic() - began) / count, w1)

    def _save(self, path: Path, learner: Learner) -> None:
        parts = {"stack": self.stack.state_dict(), "critic": self.critic.state_dict()}
        parts |= {"learner": learner.state, "harvest": self._harvest}
        tensors = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.items()}
        write_checkpoint(path, self.position, tensors)
