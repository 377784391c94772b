"""Networks that are made of named layers, and whose weights a bundle stores under short, flat names."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class StoredLayer(nn.Module):
    """Holds one layer's parameters, which start as zeros so that loading draws no random numbers.

    A bundle stores each under its own name followed by `suffix`: with "_in", `weight` is stored as `weight_in`.
    """

    def __init__(self, suffix: str, **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.suffix = suffix
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)  # This tells type checkers that the parameters are attributes.


class Dense(StoredLayer):
    """This is a fully connected layer, with or without a bias."""

    def __init__(self, number: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(str(number), weight=(outputs, inputs), **({"bias": (outputs,)} if bias else {}))

    def forward(self, x: Tensor) -> Tensor:
        """Return (..., outputs) values for (..., inputs) ones."""
        return F.linear(x, self.weight, getattr(self, "bias", None))


class Network(nn.Module):
    """This is a module of `StoredLayer`s. Its `state_dict` has the names that they are stored under."""

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_to_stored_names)
        self.register_load_state_dict_pre_hook(_from_stored_names)

    def stored_names(self) -> dict[str, str]:
        """Return the name in a bundle of each parameter, by its path in this module."""
        layers = ((path, layer) for path, layer in self.named_modules() if isinstance(layer, StoredLayer))
        return {f"{path}.{name}": name + layer.suffix for path, layer in layers for name in layer._parameters}

    @torch.no_grad()
    def randomise(self, gain: float = 1.0) -> None:
        """Draw every `weight` from a normal distribution of deviation `gain` / √(fan-in)."""
        for path, parameter in self.named_parameters():
            if path.rpartition(".")[2].startswith("weight"):
                parameter.normal_(std=gain * parameter[0].numel() ** -0.5)


def _to_stored_names(network: Network, state: dict[str, Any], prefix: str, *_: object) -> None:
    for path, name in network.stored_names().items():
        state[prefix + name] = state.pop(prefix + path)


def _from_stored_names(network: Network, state: dict[str, Any], prefix: str, *_: object) -> None:
    for path, name in network.stored_names().items():
        state[prefix + path] = state.pop(prefix + name)
