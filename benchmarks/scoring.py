"""What the benchmarks share: the data folder, test noise and scores."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ttc_tools.cli.tuning import keep_freed_memory


def arguments(description, cases=()):
    keep_freed_memory()  # as the command does
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    if cases:
        parser.add_argument("cases", nargs="*", default=list(cases), help=f"any of: {', '.join(cases)}")
    return parser


def run_cases(description, *functions):
    """Give the data folder to each function that the command line names, in an empty working folder."""
    cases = {each.__name__: each for each in functions}
    given = arguments(description, cases).parse_args()
    data = given.data.resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for case in given.cases:
            cases[case](data)


def images(folder, every=1):
    return [np.array(Image.open(file)) for file in sorted(folder.iterdir())[::every]]


def with_noise(clean, sigma, saved, seed=0):
    """Rounded and clipped to 8 bits if `saved`, else floats on the scale of 0 to 1."""
    chance = np.random.default_rng(seed)
    noisy = [image + sigma * chance.standard_normal(image.shape) for image in clean]
    return [np.rint(x).clip(0, 255).astype(np.uint8) if saved else (x / 255).astype(np.float32) for x in noisy]


def psnr(results, truths, fit=False):
    """The mean over images. `fit` first matches gain and offset, for pairs that were scaled apart."""
    scores = []
    for result, truth in zip(results, truths, strict=True):
        result = result.astype(float) * (1 if result.dtype == np.uint8 else 255)
        if fit:
            result = np.polyval(np.polyfit(result.ravel(), truth.ravel().astype(float), 1), result)
        # An untouched image counts as 60 dB, about what rounding to 8 bits gives.
        with np.errstate(divide="ignore"):
            scores.append(min(peak_signal_noise_ratio(truth.astype(float), result.clip(0, 255), data_range=255), 60))
    return round(float(np.mean(scores)), 2)
