"""Adam, with orthogonalised momentum (Muon) for kernels: these small networks learn much sooner with it."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from ttc_tools.training.ranks import average


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value of a batch of matrices near 1, by five Newton–Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if tall else matrices) / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimiser:
    """Applies Muon (Jordan et al., 2024) to kernels, and Adam to all other parameters.

    All of its state is tensors that stay in place, so it can be captured in a CUDA graph and saved without pickle.
    torch.optim's Muon takes neither kernels nor batches of them, and works in bfloat16, which most CPUs do slowly.
    """

    def __init__(
        self, network: nn.Module, betas: tuple[float, float], muon: bool = True, clip: float | None = None
    ) -> None:
        groups: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            kernel = muon and name.rpartition(".")[2].startswith(("weight", "filters"))
            groups[tuple(parameter.shape) if kernel else ()].append(parameter)
        self._groups = sorted(groups.items())  # Adam's share comes first
        self.parameters = [parameter for _, group in self._groups for parameter in group]
        self._sizes = [sum(parameter.numel() for parameter in group) for _, group in self._groups]
        self._betas, self._clip = betas, clip
        new = self.parameters[0].new_zeros
        self.rate = new(())
        self.state = {"count": new(()), "momentum": new(sum(self._sizes)), "square": new(self._sizes[0])}

    def reset(self) -> None:
        """Forget the momenta and the count of steps."""
        for value in self.state.values():
            value.zero_()

    def step(self, loss: Tensor) -> Tensor:
        """Take one step down the gradient of `loss`, and return that loss averaged over the ranks."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            shared = average(torch.cat([*(gradient.flatten() for gradient in gradients), loss[None]]))
            gradient, (first, second) = shared[:-1], self._betas
            if self._clip:
                gradient = (gradient * (self._clip / gradient.norm()).clamp(max=1)).nan_to_num(0, 0, 0)
            count, momenta = self.state["count"].add_(1), self.state["momentum"].lerp_(gradient, 1 - first)
            updates: list[Tensor] = []
            for (shape, group), now, momentum in zip(
                self._groups, gradient.split(self._sizes), momenta.split(self._sizes), strict=True
            ):
                if shape:
                    matrices = now.lerp(momentum, first).view(len(group), shape[0], -1)
                    update = _orthogonalise(matrices) * (self.rate * 0.2 * max(matrices.shape[1:]) ** 0.5)
                else:
                    square = self.state["square"].lerp_(now.square(), 1 - second) / (1 - second**count)
                    update = momentum * (self.rate / (1 - first**count)) / (square.sqrt() + 1e-8)
                parts = update.flatten().split([parameter.numel() for parameter in group])
                updates += [part.view(parameter.shape) for part, parameter in zip(parts, group, strict=True)]
            torch._foreach_sub_(self.parameters, updates)
        return shared[-1]
