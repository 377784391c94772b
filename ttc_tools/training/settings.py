"""The settings of a training run."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta

from ttc_tools.bundles.manifest import Amount, Record
from ttc_tools.errors import TtcError

Count = Annotated[int, Meta(ge=1, le=10**8)]


class Method(Record, frozen=True, kw_only=True):
    """Holds the choices of a preset that users cannot set."""

    critic: str  # the name of one of the task's tables of layers
    patch_size: int = 0  # the side of the pieces of image that are held, and that crops are cut from
    held_pixels: int  # of each folder
    muon: bool = True  # for kernels, in place of Adam
    betas: tuple[float, float] = (0.5, 0.99)  # for fitting critics
    falling_rate: bool = True
    fresh_optimiser: bool = False  # for each critic
    fresh_samples: bool = False  # for each minibatch, pushed through the whole stack, in place of a pool
    pool_share: float = 0.15  # of a step's arithmetic goes on pushing and renewing the pool
    first_share: float = 3.0  # the first critic starts from nothing, so it gets this many times the others' time
    makes_pairs: bool = False  # the source's fault is laid on the target, and the critics are refined on those pairs
    priming: tuple[Amount, ...] = ()
    palette: bool = False  # colours are mapped by a table, and critics do the rest
    varies_scale: bool = False  # of images in a folder that is small enough to be learned by heart
    whole_source: bool = False  # source images are reduced to the size of a crop
    resized: tuple[int, int] | None = None  # square examples of the first side are brought to the second


class Settings(Record, frozen=True, kw_only=True):
    """Holds everything that decides a run. All but `method` are keyword arguments of `train`, and are in the bundle."""

    task: str
    degrade: tuple[str, ...] = ()
    minutes: Annotated[float, Meta(ge=0.3, le=1e6)] | None = None  # None when iteration counts set the length
    steps: Annotated[int, Meta(ge=1, le=1000)]
    plain: bool = False
    paired: bool = False
    preset: Literal["default", "paper"] = "default"
    size: Literal["small", "large"] = "small"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    iterations: Count | None = None  # minibatches for each critic, in place of a share of the time
    refine_iterations: Annotated[int, Meta(ge=0, le=10**8)] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=4096)]
    crop_size: Annotated[int, Meta(ge=16, le=256, multiple_of=16)]
    step_fraction: Annotated[float, Meta(gt=0, lt=1)]  # θ
    penalty_weight: Annotated[float, Meta(gt=0, le=1e9)] = 1000.0  # λ
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)]
    start_from: Literal["noise", "generator"] = "noise"
    method: Method

    @property
    def patch_size(self) -> int:
        """This is the side of the patches that are held in memory, and that crops are cut from."""
        return max(self.method.patch_size, self.crop_size)

    def to_record(self) -> dict[str, Any]:
        """Return the settings that a bundle and a checkpoint record, as JSON's types."""
        left_out = ("method",) if self.paired else ("method", "paired")
        return {
            name: value
            for name, value in msgspec.json.decode(msgspec.json.encode(self)).items()
            if name not in left_out
        }


def is_noise(degrade: Iterable[object]) -> bool:
    """Return whether these degradations are all noise. With none, the fault is the source's own, which is noise too."""
    return all(str(spec).startswith("noise") for spec in degrade)


def check_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a user gave, converted to their types. Those that are None are left to the preset.

    Raises TtcError for one that is unknown or out of range.
    """
    types, result = get_type_hints(Settings, include_extras=True), {}
    for name, value in given.items():
        if name not in types or name == "method":
            raise TtcError(f"unknown setting {name}")
        if value is None:
            continue
        try:
            result[name] = msgspec.convert(
                [value] if name == "degrade" and isinstance(value, str) else value, types[name]
            )
        except msgspec.ValidationError as error:
            problem = str(error).replace("`", "")
            raise TtcError(
                f"{name.replace('_', ' ')} cannot be {value!r}: {problem[0].lower()}{problem[1:]}"
            ) from error
    if "minutes" in result and (result.get("iterations") or result.get("refine_iterations")):
        raise TtcError("give either --minutes or iteration counts, not both")
    return result
