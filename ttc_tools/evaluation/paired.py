"""PSNR and SSIM after each step, against known clean images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ttc_tools.errors import TtcError
from ttc_tools.evaluation.baseline import adversarial_regularisation
from ttc_tools.evaluation.report import Report
from ttc_tools.images.developing import develop, develop_page
from ttc_tools.images.files import read_picture
from ttc_tools.images.folders import find_images, match_by_name
from ttc_tools.images.picture import Page
from ttc_tools.model import Model
from ttc_tools.ops.pixels import Scale
from ttc_tools.tasks.denoise.training.degradations import parse_degradation
from ttc_tools.training.pools import reseed

_PERFECT = 100.0  # dB, for equal images: JSON has no infinity


def names_match(source: Path, target: Path) -> bool:
    """Return whether two folders have any image of the same name, whatever its extension."""
    sources, targets = (
        {file.relative_to(side).with_suffix("") for file in find_images(side)} for side in (source, target)
    )
    return bool(sources & targets)


def _read_pairs(source: Path, target: Path) -> Iterator[tuple[Page, Page]]:
    """Yield each source page with the target page of the same name."""
    for file, partner in match_by_name(source, target).items():
        ours, theirs = read_picture(file).main_pages, read_picture(partner).main_pages
        if [_values(page).shape for page in ours] != [_values(page).shape for page in theirs]:
            raise TtcError(f"{file} and {partner} differ in size or channels")
        yield from zip(ours, theirs, strict=True)


def _make_pairs(target: Path, specs: tuple[str, ...], seed: int) -> Iterator[tuple[Page, Page]]:
    """Yield a degraded copy of each of the target's planes, with what restoring it should give."""
    for index, file in enumerate(find_images(target)):
        for page, plane in develop(read_picture(file)).planes():
            scale, spoil = Scale.between(*page.value_range), parse_degradation(specs, clipped=plane.dtype == np.uint8)
            with torch.random.fork_rng([]):
                reseed(torch.device("cpu"), seed, index)
                x = scale.tensor(plane)
                spoiled, clean = (scale.add_change(plane, (side - x)[0]).numpy()[None] for side in spoil(x))
            colour = Page(clean, "rgb" if plane.shape[2] == 3 else "grey", bits=page.bits)
            yield colour.with_pixels(spoiled), colour


def _values(page: Page) -> np.ndarray:
    page = develop_page(page)
    low, high = page.value_range
    return (page.pixels[..., : page.colours].astype(np.float32) - low) / (high - low)


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Return the structural similarity of two HWC images that run from 0 to 1."""
    if min(first.shape[:2]) < 7:
        raise TtcError("SSIM needs images of at least 7×7")
    return float(structural_similarity(first, second, data_range=1, channel_axis=2))


def _scores(result: Page, truth: Page) -> tuple[float, float]:
    ours, theirs = _values(result), _values(truth)
    psnr = _PERFECT if np.array_equal(ours, theirs) else peak_signal_noise_ratio(theirs, ours, data_range=1)
    return psnr, float(np.mean([ssim(*frames) for frames in zip(ours, theirs, strict=True)]))


def evaluate_pairs(
    model: Model,
    source: Path | None,
    target: Path,
    degrade: tuple[str, ...] = (),
    stops: list[int] | None = None,
    baseline: bool = False,
    seed: int = 0,
) -> Report:
    """Return the mean PSNR and SSIM before any step and after each number in `stops`.

    The pairs are matched by file name or, with no `source`, made from `target` by `degrade`.
    """
    stops = sorted({0, *(stops or range(model.steps + 1))})
    pairs = _make_pairs(target, degrade, seed) if source is None else _read_pairs(source, target)
    scores = []
    for spoiled, clean in pairs:
        results = (
            [adversarial_regularisation(model, spoiled, float((_values(spoiled) - _values(clean)).std()))]
            if baseline
            else []
        )
        results = model.render(spoiled, stops, model.read_options({"seed": seed})) + results
        scores.append([_scores(result, clean) for result in results])
    means = [{"psnr": psnr, "ssim": similarity} for psnr, similarity in np.mean(scores, 0).tolist()]
    rows = [{"step": stop} | mean for stop, mean in zip(stops, means, strict=False)]
    return Report(len(scores), rows, baseline=means[-1] if baseline else None)
