"""Drawing samples, and working out their densities."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import LATENTS, Manifest
from ttc_tools.errors import TtcError
from ttc_tools.tasks import applying
from ttc_tools.tasks.generate.generator import Generator
from ttc_tools.tasks.options import MOST_SEED, check_range
from ttc_tools.transport.density import log_density

_BATCH = 32


class Applier(applying.Applier):
    """Draws samples from a bundle that generates images."""

    def suits(self, manifest: Manifest) -> bool:
        """Return whether the bundle is for images of one size, and has no noise estimator."""
        return manifest.architecture.size is not None and not manifest.architecture.estimator

    def helpers(self) -> dict[str, nn.Module]:
        """Return the bundle's untrained generator, if its samples start from one."""
        return {"generator": Generator(self.manifest.architecture)} if self.manifest.generator else {}

    def _sources(self, count: int, seed: int, multiple: int) -> Tensor:
        """Return normal noise or latents for `count` samples, and for more up to a `multiple`.

        Each has its own seed.
        """
        check_range("count", count, 1, 10**7)
        check_range("seed", seed, 0, MOST_SEED)
        form = self.manifest.architecture
        shape = (LATENTS,) if self.manifest.generator else (form.channels, *(form.size or ()))
        rows = [
            np.random.default_rng([seed, i]).standard_normal(shape, np.float32)
            for i in range(count + -count % multiple)
        ]
        return self.stack.place(torch.from_numpy(np.stack(rows)))

    def sample(self, count: int, stops: Sequence[int], seed: int) -> Tensor:
        """Return the same samples after each number of steps in `stops`, as (stops, N, C, H, W), nominally 0 to 1."""
        batches, generator = [], self.stack.helper("generator")
        # Whole batches only: a convolution's rounding can depend on the size of its batch.
        for x in self._sources(count, seed, _BATCH).split(_BATCH):
            start = generator(x) if generator else x
            path = [start, *islice(self.stack.path(start), max(stops))]
            batches.append(torch.stack([path[stop] for stop in stops]).cpu())
        return (torch.cat(batches, 1)[:, :count] + 1) / 2

    def log_density(self, count: int, steps: int, seed: int) -> Tensor:
        """Return each sample's log-density in nats. Raises TtcError if the bundle's samples have none."""
        noise = self._sources(count, seed, 1)
        if self.manifest.generator:
            raise TtcError("this bundle has no density: its samples start from a generator, not from normal noise")
        if self.manifest.architecture.kind == "paper":
            raise TtcError("this bundle has no density: its critics are piecewise linear, not smooth")
        return log_density(self.stack, noise, steps) + noise[0].numel() * math.log(2)
