"""From a request and its folders to a job."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from ttc_tools.bundles.manifest import Task
from ttc_tools.errors import TtcError
from ttc_tools.images.folders import find_images
from ttc_tools.training.architectures import choose_architecture
from ttc_tools.training.corpus import Cutting, load_corpus
from ttc_tools.training.datasets import load_examples
from ttc_tools.training.degradations import parse_degradation
from ttc_tools.training.job import Job
from ttc_tools.training.settings import DEFAULT_MINUTES, Request, Settings, resolve
from ttc_tools.training.survey import survey
from ttc_tools.transport.pixels import with_channels

_DECODED_A_MINUTE = 1.5e8  # pixels: a few seconds' work
_STYLE_SIDE = 256  # styles are learned with images this high


def _cutting(settings: Settings, folder: Path, is_source: bool) -> Cutting:
    side, pixels = settings.patch_size, 2**28 if settings.large else 2**24
    decoded = _DECODED_A_MINUTE * (settings.minutes or DEFAULT_MINUTES)
    if settings.minutes and settings.minutes < 1:
        pixels //= 4
    if settings.task == "translate":
        shrink_to = side if settings.paper and is_source else max(_STYLE_SIDE, side)
        # Rescaling softens the texture that is to be learned, so it is only for folders that would be learned by heart.
        few = not settings.plain and len(find_images(folder)) < 100
        return Cutting(
            side, min(settings.crop_size, 64), pixels, decoded, shrink_to, (0.85, 1, 1, 1.2) if few else (1,)
        )
    # Shrinking changes noise, but it only makes a clean image cleaner.
    zooms = (1, 1, 1.3, 1.7) if settings.makes_pairs and settings.degrade else (1,)
    return Cutting(side, min(settings.crop_size, 64), pixels, decoded, None, zooms)


def _task(request: Request, source: Path | None, target: Path, note: Callable[[str], None]) -> Task:
    if source is not None and (request.degrade or request.task == "generate"):
        raise TtcError(
            f"--source cannot go with {'--degrade' if request.degrade else '--task generate'}, which makes its own"
        )
    if source is None and not request.degrade and request.task != "generate":
        raise TtcError("give --source, or --degrade to make one from the target, or --task generate")
    if request.task != "auto":
        return request.task
    if source is None:
        return "denoise"
    glance = Cutting(128, min(request.crop_size or 48, 48), 200 * 128**2, _DECODED_A_MINUTE / 2)
    # Unreadable files are named once, when the folders are read for training.
    task, seen = survey(*(load_corpus(folder, glance, 0, lambda _: None).patches for folder in (source, target)))
    note(f"Task: {task}. {seen} (--task overrides this.)")
    return task


def prepare(
    request: Request, source: Path | None, target: Path, device: torch.device, note: Callable[[str], None]
) -> Job:
    degradation = parse_degradation(request.degrade) if request.degrade else None
    settings = resolve(request, _task(request, source, target, note), large=device.type == "cuda")
    if settings.task == "generate":
        examples = load_examples(target, note).mapped(lambda x: x.to(device))
        if settings.paper and examples.patches.shape[2:] == (28, 28):  # the paper has digits at 32²
            examples = examples.mapped(lambda x: F.interpolate(x, 32, mode="bilinear"))
        _, channels, height, width = examples.patches.shape
        return Job(settings, choose_architecture(settings, channels, (height, width), False), examples)

    sides = [
        load_corpus(folder, _cutting(settings, folder, folder is source), settings.seed, note)
        for folder in (source, target)
        if folder
    ]
    # A denoiser is for the source's kind of image; a style may bring colour, or take it away.
    channels = (
        max(side.patches.shape[1] for side in sides) if settings.task == "translate" else sides[0].patches.shape[1]
    )
    sides = [side.mapped(lambda x: with_channels(x.to(device), channels)) for side in sides]
    if degradation and not sides[0].eight_bit:
        degradation = parse_degradation(request.degrade, clipped=False)
    blind = settings.makes_pairs and all(spec.startswith("noise") for spec in settings.degrade)
    architecture = choose_architecture(settings, channels, (settings.crop_size,) * 2, blind)
    return Job(settings, architecture, sides[-1], sides[0] if source else None, degradation)
