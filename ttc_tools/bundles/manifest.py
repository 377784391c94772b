"""What a bundle says about itself, and the tensors that this implies."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

FORMAT_VERSION = 3
BANK_SIZE = 6  # side of a filter in a bank
BANDS = 6  # frequency bands in a description of noise
SLOTS = 8  # in the noise estimator
LATENTS = 64
PALETTE_SIDE = 17
PALETTES = ("palette", "final_palette")  # Each is the name of a flag in the manifest, and of its table.

Shapes = dict[str, tuple[int, ...]]
PALETTE_SHAPES: Shapes = {"table": (3, *[PALETTE_SIDE] * 3)}
Side = Annotated[int, Meta(ge=1, le=1024)]
Amount = Annotated[float, Meta(ge=0, le=1e3)]


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    """This is a base for typed, immutable data that is checked as it is read."""


class Layer(Record, frozen=True):
    """This is one row of a critic's table. Its output is the sum of the branches that it has."""

    width: Annotated[int, Meta(ge=1, le=4096)]
    kernel: Annotated[int, Meta(ge=0, le=7)] = 0  # a convolution of the layer before; 0 for none
    stride: Literal[1, 2] = 1
    bank: bool = False  # log-energies of zero-mean filters, taken straight from the image at this scale
    residual: bool = False  # the convolution is followed by a 1×1 one, and added to its input
    dense: bool = False  # the convolution covers all that is left of a fixed-size image


class Architecture(Record, frozen=True):
    """Describes a critic as a table of layers, and its helpers. docs/bundles.md gives the arithmetic."""

    channels: Annotated[int, Meta(ge=1, le=4)]
    layers: Annotated[tuple[Layer, ...], Meta(min_length=1, max_length=16)]
    gain: Annotated[float, Meta(gt=0, le=1e3)] = 1.0  # multiplies the filters that see the image
    kind: Literal["filter bank", "paper"] = "filter bank"
    output_scale: Annotated[float, Meta(gt=0, le=1e4)] = 1.0  # multiplies the output of one of the paper's networks
    repeats_edges: bool = False  # one of the paper's networks pads the image with its edge, not with zeros
    keeps_mean: bool = False  # blind to constants, so that a step moves no intensity in or out
    smooth_strides: bool = False  # strided kernels end in a 2×2 box and the grid shifts each step: no checkerboard
    estimator: Literal["map", "blocks"] | None = None  # what tells the critics about the noise; blocks is version 1's
    learned_pooling: bool = False  # the map estimator was trained to combine the patches of a picture
    size: tuple[Side, Side] | None = None  # the one size that dense layers take

    def __post_init__(self) -> None:
        for index, layer in enumerate(self.layers):
            if layer.dense:
                fits = self.size is not None and (layer.kernel, layer.stride, layer.bank) == (0, 1, False)
            elif layer.bank:
                fits = layer.stride == 2 and self.size is None and layer.kernel in ((2, 4, 6) if index else (0, 4, 6))
            else:
                fits = layer.kernel >= layer.stride and (layer.stride == 2 or layer.kernel % 2 == 1)
            if layer.residual:
                fits = (
                    fits
                    and index > 0
                    and (layer.stride, layer.width) == (1, self.layers[index - 1].width)
                    and not layer.dense
                )
            if not fits:
                raise ValueError(f"layer {index} is inconsistent")
        sequential = self.size and not (self.estimator or self.keeps_mean or self.smooth_strides or self.gain != 1)
        if (
            self.stride > 256
            or (self.estimator and self.channels not in (1, 3))
            or (self.kind == "paper" and not sequential)
        ):
            raise ValueError("the architecture is inconsistent")
        if self.estimator == "map" and (
            self.channels != 3 or self.stride > 16 or self.layers[0].kernel or self.smooth_strides
        ):
            raise ValueError("its critics cannot use a map of the noise")

    @property
    def stride(self) -> int:
        """This is the number of image pixels across one pixel of the last layer."""
        return math.prod(layer.stride for layer in self.layers)

    @property
    def conditions(self) -> int:
        """This is how many numbers describe the noise to a critic, beside its deviation."""
        return {None: 0, "map": 16, "blocks": 1 + BANDS * min(self.channels, 2)}[self.estimator]

    @property
    def overhang(self) -> int:
        """This is how many pixels outside a tile the critic's terms inside it can see, rounded up to the stride."""
        scale, overhang = 1, 0
        for layer in self.layers:
            overhang += max(layer.kernel - 1, 0) // 2 * scale
            scale *= layer.stride
            if layer.bank:
                overhang = max(overhang, scale)
        return math.ceil(overhang / scale) * scale

    def inputs(self) -> Iterator[tuple[int, int, int]]:
        """Yield the channels, height and width that go into each layer, and then those that leave the last.

        The sides mean something only if the architecture has a `size`.
        """
        channels, size = self.channels, self.size or (0, 0)
        for layer in self.layers:
            yield channels, *size
            slack = 2 * ((layer.kernel - 1) // 2) - layer.kernel
            height, width = (1 if layer.dense else (side + slack) // layer.stride + 1 for side in size)
            channels, size = layer.width, (height, width)
        yield channels, *size

    def _sequential_shapes(self) -> Shapes:
        """Return the shapes of one of the paper's critics. Modules are numbered as in torch's `Sequential`."""
        shapes: Shapes = {}
        module = 0
        for layer, inputs in zip((*self.layers, Layer(1, dense=True)), self.inputs(), strict=True):
            module += layer.dense
            taken = (math.prod(inputs),) if layer.dense else (inputs[0], layer.kernel, layer.kernel)
            shapes |= {f"network.{module}.weight": (layer.width, *taken), f"network.{module}.bias": (layer.width,)}
            module += 2
        return shapes

    def layer_shapes(self) -> Iterator[Shapes]:
        """Yield the name and shape of each parameter of a filter-bank critic, one layer at a time."""
        for layer, (channels, *size) in zip(self.layers, self.inputs(), strict=False):
            shapes: Shapes = {}
            if layer.kernel or layer.dense:
                side = layer.kernel - (self.smooth_strides and layer.stride == 2)
                shapes["weight"] = (layer.width, channels, *(size if layer.dense else (side, side)))
                shapes["bias"] = (layer.width,)
                if self.estimator:
                    shapes["bias_by_noise"] = (layer.width, self.conditions)
            if layer.residual:
                shapes["weight_out"] = (layer.width, layer.width, 1, 1)
            if layer.bank:
                shapes["filters"] = (layer.width, self.channels, BANK_SIZE, BANK_SIZE)
                shapes["floor"] = (layer.width,)
                if self.estimator:
                    shapes["floor_by_noise"] = (layer.width, self.conditions)
            yield shapes | {"readout": (layer.width,)}

    def critic_shapes(self) -> Shapes:
        """Return the name and shape of each tensor of one critic. A name ends in its layer's number."""
        if self.kind == "paper":
            return self._sequential_shapes()
        return {f"{name}{index}": shape for index, own in enumerate(self.layer_shapes()) for name, shape in own.items()}

    def estimator_shapes(self) -> Shapes:
        """Return the name and shape of each tensor of the noise estimator."""
        if self.estimator == "blocks":
            return self._block_estimator_shapes()
        # Outputs, inputs and the kernel's side
        layers = {
            "in": (48, 56, 1),
            "down": (64, 48, 2),
            "coarse": (64, 16, 1),
            "out": (13, 64, 1),
            "head": (16, 15, 1),
        }
        layers |= {"last": (1, 16, 1), "conditions": (self.conditions, 128, 1)}
        for block in range(4):
            layers |= {f"open{block}": (64, 64, 3), f"close{block}": (64, 64, 1)}
        for turn in range(2):
            layers |= {
                f"score{turn}": (2 * SLOTS, 64, 1),
                f"mix{turn}": (128, 64 * SLOTS, 1),
                f"back{turn}": (64 * SLOTS, 128, 1),
            }
        shapes: Shapes = {}
        for name, (outputs, inputs, side) in layers.items():
            shapes |= {f"weight_{name}": (outputs, inputs, side, side), f"bias_{name}": (outputs,)}
        for level, width in enumerate((32, 21, 16)):
            shapes |= {f"filters{level}": (width, 3, BANK_SIZE, BANK_SIZE), f"floor{level}": (width,)}
        return shapes

    def _block_estimator_shapes(self) -> Shapes:
        """Return the shapes of the five dense layers of format version 1's estimator."""
        features, width = BANDS * self.channels + 4, 64
        sizes = [
            (width, features),
            (width + 1, width),
            (width, 2 * width),
            (width, width),
            (2 + self.conditions, width),
        ]
        return {f"{name}{i}": size[:n] for i, size in enumerate(sizes) for name, n in (("weight", 2), ("bias", 1))}

    def generator_shapes(self) -> Shapes:
        """Return the name and shape of each tensor of InfoGAN's generator, for images of this size."""
        cells = 128 * math.prod(math.ceil(side / 4) for side in self.size or ())
        shapes: Shapes = {"weight0": (1024, LATENTS), "weight1": (cells, 1024), "weight2": (128, 64, 4, 4)}
        shapes["weight3"] = (64, self.channels, 4, 4)
        return shapes | {f"{name}{i}": (n,) for i, n in enumerate((1024, cells, 64)) for name in ("scale", "shift")}


class Manifest(Record, frozen=True, kw_only=True):
    """Holds everything in a bundle but its tensors. It has no paths, so that sharing a bundle reveals none."""

    format_version: int = FORMAT_VERSION
    task: Annotated[str, Meta(pattern="^[a-z]{1,32}$")]
    architecture: Architecture
    step_sizes: Annotated[tuple[Amount, ...], Meta(min_length=1, max_length=1000)]
    w1: tuple[float, ...]  # per pixel, before each step
    held_out_w1: tuple[float, ...] = ()
    phases: tuple[Literal["harvest", "estimator", "transport", "refine"], ...] = ("transport",)
    intensity: tuple[float, float] = (0.0, 1.0)  # the part of a deep file's nominal range that was trained on
    priming: Annotated[tuple[Amount, ...], Meta(max_length=6)] = ()  # noise before a translation, by octave
    generator: bool = False  # samples start from an untrained generator, not from normal noise
    palette: bool = False  # a table of colours is applied before a translation
    final_palette: bool = False  # and another after it
    held_light: Annotated[float, Meta(ge=0, le=1)] = 0  # the share of a photo's broad brightness that is given back
    recommended_steps: Annotated[int, Meta(ge=1)] | None = None  # the default, if not all of them
    settings: dict[str, Any] = {}
    sha256: str = ""

    def __post_init__(self) -> None:
        if len(self.w1) != self.steps or len(self.held_out_w1) not in (0, self.steps):
            raise ValueError("it needs one W₁ for each step")
        if (self.recommended_steps or 0) > self.steps or (self.palettes and self.architecture.channels != 3):
            raise ValueError("it is inconsistent")
        if not self.intensity[0] < self.intensity[1]:
            raise ValueError("its intensity range is empty")

    @property
    def steps(self) -> int:
        """This is the number of critics."""
        return len(self.step_sizes)

    @property
    def palettes(self) -> list[str]:
        """These are the names of the tables of colours that the bundle has."""
        return [name for name in PALETTES if getattr(self, name)]

    def shapes(self) -> Shapes:
        """Return the name and shape of every tensor in the file."""
        parts = dict.fromkeys((f"critics.{step}" for step in range(self.steps)), self.architecture.critic_shapes())
        if self.architecture.estimator:
            parts["estimator"] = self.architecture.estimator_shapes()
        parts |= dict.fromkeys(self.palettes, PALETTE_SHAPES)
        if self.generator:
            parts["generator"] = self.architecture.generator_shapes()
        return {f"{part}.{name}": shape for part, shapes in parts.items() for name, shape in shapes.items()}
