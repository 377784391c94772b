"""What a run transports: its two sides, and how a source sample is drawn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ttc_tools.bundles.manifest import LATENTS, Architecture
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.degradations import Degradation
from ttc_tools.training.pools import Samples, choose
from ttc_tools.training.settings import Settings
from ttc_tools.transport.filters import prime
from ttc_tools.transport.judge import WORKING_NOISE, Judge, bags
from ttc_tools.transport.stack import Stack


@dataclass
class Job:
    settings: Settings
    architecture: Architecture
    target: Corpus
    source: Corpus | None = None  # None when samples are made from the target, or from noise
    degradation: Degradation | None = None

    @property
    def device(self) -> torch.device:
        return self.target.patches.device

    @property
    def crop(self) -> tuple[int, int]:
        return self.architecture.size or (self.settings.crop_size, self.settings.crop_size)

    @property
    def harvests(self) -> bool:
        return self.settings.makes_pairs and self.source is not None

    def pairs(self, count: int, held_out: bool = False) -> tuple[Tensor, Tensor]:
        """Spoiled and clean patches. Restoring has no up or down."""
        assert self.degradation is not None
        clean = choose(self.target.held_out if held_out else self.target.patches, count)
        if self.settings.makes_pairs:
            clean = torch.cat([part.rot90(turns, (2, 3)) for turns, part in enumerate(clean.tensor_split(4))])
            clean = clean[torch.randperm(count, device=self.device)]
        return self.degradation(clean)

    def draw(self, stack: Stack, count: int, held_out: bool = False) -> Samples:
        """Source samples before any step."""
        if self.settings.task == "generate":
            if stack.generator is not None:
                return {"x": stack.generator(torch.randn(count, LATENTS, device=self.device))}
            return {"x": torch.randn(count, *self.target.patches.shape[1:], device=self.device)}
        if self.degradation is None:
            assert self.source is not None
            return {
                "x": prime(
                    choose(self.source.held_out if held_out else self.source.patches, count), self.settings.priming
                )
            }
        x, y = self.pairs(count, held_out)
        if self.settings.plain:
            return {"x": x}
        return {"x": x, "y": y} if stack.judge is None else as_judged(stack.judge, x, y)


def as_judged(judge: Judge, x: Tensor, y: Tensor, jitter: bool = True) -> Samples:
    """Pairs as blind critics will meet them: scaled by the judge's verdict, mistakes and all."""
    verdict = judge(judge.features(bags(x)))
    # A whole image varies more than a patch, so its verdict is further off wherever the noise is uneven.
    log_sigma = verdict[:, 0] + jitter * torch.randn_like(verdict[:, 0]) * (verdict[:, 1] / 3).clamp(0, 0.3)
    gain = (WORKING_NOISE / log_sigma.exp().clamp(min=2e-3))[:, None, None, None]
    centre = x.mean((2, 3), keepdim=True)
    return {"x": (x - centre) * gain, "y": (y - centre) * gain, "conditions": verdict[:, 1:], "gain": gain.flatten()}
