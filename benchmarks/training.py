"""Train with default settings on the CPU, as a user would, and score the result on test images."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import runs
from PIL import Image
from scoring import arguments, images, psnr, with_noise
from skimage.color import rgb2lab
from skimage.metrics import structural_similarity

import ttc_tools
from ttc_tools.evaluation.paired import evaluate_pairs
from ttc_tools.evaluation.unpaired import evaluate_folders


def by_step(model, inputs, truths, fit=False):
    steps = zip(*(model.trajectory(image) for image in inputs), strict=True)
    return {"input": psnr(inputs, truths, fit), "by step": [psnr(step, truths, fit) for step in steps]}


def on_test_crops(model, saved):
    clean = images(data / "bsds500/test-crops")
    return by_step(model, with_noise(clean, 25.5, saved), clean)


def plain(name):
    noisy = options.work / "noisy"
    noisy.mkdir(exist_ok=True)
    for index, image in enumerate(with_noise(images(data / "bsds500/train"), 25.5, saved=True, seed=1)):
        Image.fromarray(image).save(noisy / f"{index}.png", compress_level=1)
    model = trained(name, noisy, data / "bsds500/train", plain=True)
    return {"8-bit": on_test_crops(model, True), "unclipped": on_test_crops(model, False)}


def baseline(name):
    scores = {}
    for sigma in (0.1, 0.15, 0.2):
        spec = f"noise:{255 * sigma:g}"
        model = trained(f"{name}-{sigma}", None, data / "bsds500/train", degrade=spec, plain=True, steps=10, minutes=1)
        report = evaluate_pairs(model, None, data / "bsds500/test-crops", (spec,), [10], baseline=True)
        scores[sigma] = np.round([row["psnr"] for row in (*report.rows, report.baseline)], 2).tolist()
    return {"input, TTC, adversarial regularisation": scores}


def vangogh(name):
    model = trained(name, data / "photos/train", data / "vangogh")
    return evaluate_folders(model, data / "photos/test", data / "vangogh").rows


PAINTINGS = ("vangogh/00430", "vangogh/00161", "monet/049e293b93", "monet/b5c2fe7c4c", "ukiyoe/03_kanagawa")


def tones(pictures):
    """The mean lightness and chroma, in CIELAB."""
    light, *colour = np.concatenate([rgb2lab(each).reshape(-1, 3) for each in pictures]).T
    return round(light.mean()), round(np.hypot(*colour).mean())


def painting(name, style):
    """Through the command, with an empty cache: its seconds, grey SSIM at a quarter of the size, and tones."""
    os.environ["XDG_CACHE_HOME"], photos = str(options.work / name), images(data / "photos/test", 3)
    Image.fromarray(photos[0]).save(photo := options.work / "photo.png")
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "ttc_tools", "translate", photo, "--style", style, "--overwrite"], check=True)
    seconds, results = time.monotonic() - start, [*map(ttc_tools.style(style).apply, photos)]

    def reduced(image):
        return np.asarray(Image.fromarray(image).convert("L").reduce(4))

    scores = [structural_similarity(reduced(x), reduced(y)) for x, y in zip(photos, results, strict=True)]
    both = {"painting": tones([Image.open(style)]), "results": tones(results)}
    return {"seconds": round(seconds), "SSIM": np.mean(scores), "worst": min(scores), **both}


CASES = {
    "painting": lambda name: {each: painting(name, data / f"{each}.jpg") for each in PAINTINGS},
    "plain": plain,
    "baseline": baseline,
    "vangogh": vangogh,
}

parser = arguments(__doc__, CASES)
parser.add_argument("--work", type=Path, required=True, help="a folder for the trained bundles")
options = parser.parse_args()
data = options.data
options.work.mkdir(parents=True, exist_ok=True)
trained = partial(runs.trained, options.work)
for case in options.cases:
    print(case, CASES[case](case), flush=True)
