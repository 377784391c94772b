"""The settings of a run: a preset for the task and device, then the user's own."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ttc_tools.bundles.manifest import Record, Task
from ttc_tools.errors import TtcError

Count = Annotated[int, Meta(ge=1, le=10**8)]
DEFAULT_MINUTES = 10.0


class Request(Record, frozen=True, kw_only=True):
    """What the user asked for: the keyword arguments of `train`. None leaves the choice to the preset."""

    task: Literal["auto", "denoise", "translate", "generate"] = "auto"
    degrade: tuple[str, ...] = ()
    minutes: Annotated[float, Meta(ge=0.3, le=1e6)] | None = None
    steps: Annotated[int, Meta(ge=1, le=1000)] | None = None
    plain: bool = False
    preset: Literal["default", "paper"] = "default"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    iterations: Count | None = None  # minibatches for each critic, in place of a share of the time
    refine_iterations: Annotated[int, Meta(ge=0, le=10**8)] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=4096)] | None = None
    crop_size: Annotated[int, Meta(ge=16, le=256, multiple_of=16)] | None = None
    step_fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None  # θ
    penalty_weight: Annotated[float, Meta(gt=0, le=1e9)] | None = None  # λ
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    start_from: Literal["noise", "generator"] = "noise"


class Settings(Record, frozen=True, kw_only=True):
    """Everything that decides a run, as the bundle records it."""

    task: Task
    degrade: tuple[str, ...]
    minutes: float | None  # None when iteration counts set the length
    steps: int
    plain: bool
    preset: str
    seed: int
    iterations: int | None
    refine_iterations: int | None
    batch_size: int
    crop_size: int
    step_fraction: float
    penalty_weight: float
    learning_rate: float
    start_from: str
    large: bool  # sized for a GPU

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def makes_pairs(self) -> bool:
        return self.task == "denoise" and not self.plain

    @property
    def betas(self) -> tuple[float, float]:
        """For fitting critics. Unpaired crops hide faint noise behind their content, which momentum averages out."""
        return (0.5, 0.999) if self.paper else (0.9 if self.task == "denoise" and self.plain else 0.5, 0.99)

    @property
    def patch_size(self) -> int:
        """The side of the pieces of image that are held in memory, and that crops are cut from."""
        if self.paper:
            return self.crop_size
        return max(192 if self.makes_pairs else 128, self.crop_size)  # the judge needs the variety of a whole picture

    @property
    def priming(self) -> tuple[float, ...]:
        return (0.04, 0.015) if self.task == "translate" and not self.plain else ()


def read_request(options: dict[str, Any]) -> Request:
    if isinstance(options.get("degrade"), str):
        options = options | {"degrade": [options["degrade"]]}
    try:
        request = msgspec.convert({key: value for key, value in options.items() if value is not None}, Request)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        name = place.rstrip("`")
        what = f"{name.replace('_', ' ')} cannot be {options.get(name)!r}" if name else "unknown setting"
        raise TtcError(f"{what}: {problem[0].lower()}{problem[1:].replace('`', '')}") from error
    if request.degrade and request.task not in ("auto", "denoise"):
        raise TtcError(f"--degrade trains a denoiser, so it cannot go with --task {request.task}")
    if request.minutes is not None and (request.iterations or request.refine_iterations):
        raise TtcError("give either --minutes or iteration counts, not both")
    if request.start_from != "noise" and request.task != "generate":
        raise TtcError("--start-from is only for --task generate")
    return request


def _preset(request: Request, task: Task, large: bool) -> dict[str, Any]:
    if request.preset == "paper":
        steps, batch, fraction = {"denoise": (20, 16, 0.7), "translate": (30, 16, 0.9), "generate": (20, 50, 0.9)}[task]
        rate, crop = 1e-4, 32 if task == "generate" else 128
    elif task == "denoise":
        # With no refinement to mend an overshoot, short steps do better than long ones.
        steps, fraction, rate = (20, 0.5, 2e-3) if request.plain else (4, 0.7, 3e-3 if large else 4e-3)
        batch, crop = (48, 64) if large else (24 if request.plain else 8, 48)
    elif task == "translate":
        steps, fraction, rate = 30, 0.9, 2e-3
        batch, crop = (64, 64) if large else (8, 64)
    else:
        steps, fraction, rate = 40, 0.9, 2e-3
        batch, crop = 512 if large else 64, 32
    return {"steps": steps, "batch_size": batch, "crop_size": crop, "step_fraction": fraction, "learning_rate": rate}


def resolve(request: Request, task: Task, large: bool) -> Settings:
    chosen: dict[str, Any] = _preset(request, task, large) | {"penalty_weight": 1000.0}
    chosen |= {key: value for key, value in msgspec.structs.asdict(request).items() if value is not None}
    plain = request.plain or request.preset == "paper"
    iterations = request.iterations or (5000 if request.preset == "paper" and request.minutes is None else None)
    refine_iterations = request.refine_iterations
    if task != "denoise" or plain:
        if refine_iterations:
            raise TtcError("--refine-iterations is only for denoising without --plain")
        refine_iterations = 0
    elif refine_iterations and not iterations:
        raise TtcError("--refine-iterations needs --iterations too")
    elif iterations and refine_iterations is None:
        refine_iterations = 4 * iterations * chosen["steps"]
    minutes = None if iterations else request.minutes or DEFAULT_MINUTES
    chosen |= {"task": task, "plain": plain, "minutes": minutes, "large": large}
    chosen |= {"iterations": iterations, "refine_iterations": refine_iterations}
    return Settings(**chosen)
