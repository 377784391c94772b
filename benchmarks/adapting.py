"""Adapt the built-in denoiser with default settings, and score both on test pairs: means, and the least gain."""

from functools import partial
from pathlib import Path

import numpy as np
import runs
from PIL import Image
from scipy import ndimage
from scoring import arguments, images, psnr

import ttc_tools
from ttc_tools.evaluation.paired import evaluate_pairs


def columns(x, normal):
    return x + 7 * normal((1, x.shape[1], 1)) + 6 * normal(x.shape)


def speckle(x, normal):
    """Forty looks, with grains about two pixels wide."""
    fields = ndimage.gaussian_filter(normal((*x.shape[:2], 40)), (1, 1, 0))
    return x * np.square(fields / fields.std()).mean(2, keepdims=True)


def diagonal(x, normal):
    white = normal(x.shape)
    return x + 6 * sum(np.roll(white, (step, -step), (0, 1)) for step in range(6))


def compared(models, inputs, truths, fit=False):
    rows = [
        [psnr([x], [truth], fit) for x in (image, built_in.apply(image), model.apply(image))]
        for model, image, truth in zip(models, inputs, truths, strict=False)
    ]
    means = dict(zip(("input", "built in", "adapted"), np.mean(rows, 0).round(2).tolist(), strict=True))
    return means | {"least gain": round(min(ours - theirs for _, theirs, ours in rows), 2)}


def real(name, kind, target=None):
    model = trained(name, data / kind / "noisy", target and data / target)
    inputs, truths = (images(data / kind / f"test-{side}") for side in ("noisy", "clean"))
    return compared([model] * len(inputs), inputs, truths, fit=kind == "microscope")


def frames(name):
    models = [trained(file.stem, file, None, minutes=1) for file in sorted((data / "fmd/noisy").iterdir())[::2]]
    return compared(models, images(data / "fmd/noisy", 2), images(data / "fmd/clean", 2))


def invented(name, noise):
    """On 30 images of bsds500/train, and tested on a third of CBSD68."""
    normal, photos = np.random.default_rng(0).standard_normal, images(data / "bsds500/train")

    def spoiled(clean):
        return [np.rint(noise(x.astype(float), normal)).clip(0, 255).astype(np.uint8) for x in clean]

    (source := options.work / name).mkdir(exist_ok=True)
    for index, image in enumerate(spoiled(photos[100:130])):
        Image.fromarray(image).save(source / f"{index}.png", compress_level=1)
    model, truths = trained(name, source, None), images(data / "cbsd68", 3)
    return compared([model] * len(truths), spoiled(truths), truths)


def degraded(name, spec):
    model = trained(name, None, data / "clean-photos", degrade=spec)
    return [round(row["psnr"], 2) for row in evaluate_pairs(model, None, data / "cbsd68", (spec,), [model.steps]).rows]


CASES = {
    "camera": partial(real, kind="camera", target="camera/clean"),
    "microscope": partial(real, kind="microscope"),
    "fmd": frames,
    **{noise.__name__: partial(invented, noise=noise) for noise in (columns, speckle, diagonal)},
    "blur": partial(degraded, spec="blur:2"),
    "jpeg": partial(degraded, spec="jpeg:30"),
}

parser = arguments(__doc__, CASES)
parser.add_argument("--work", type=Path, required=True, help="a folder for the trained bundles")
options = parser.parse_args()
options.work.mkdir(parents=True, exist_ok=True)
data, built_in, trained = options.data, ttc_tools.load("denoise", "cpu"), partial(runs.trained, options.work)
for case in options.cases:
    print(case, CASES[case](case), flush=True)
