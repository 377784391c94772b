"""Train with default settings on the CPU, as a user would, and score the result on test images."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scoring import arguments, images, psnr, with_noise

import ttc_tools
from ttc_tools.evaluation.paired import evaluate_pairs
from ttc_tools.evaluation.unpaired import evaluate_folders
from ttc_tools.training.events import Observer


class Notes(Observer):
    def note(self, message):
        print(f"  {message}", flush=True)


def trained(name, source, target, **settings):
    """Bundles are kept in the work folder, so that they can be scored again."""
    output = options.work / f"{name}.safetensors"
    if not output.exists():
        start = time.monotonic()
        ttc_tools.train(source, target, output=output, device="cpu", observer=Notes(), overwrite=True, **settings)
        print(f"  trained in {time.monotonic() - start:.0f} s")
    return ttc_tools.load(output, "cpu")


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


def quick(name):
    return on_test_crops(trained(name, None, data / "bsds500/train", degrade="noise:25.5", minutes=1.45), False)


def unpaired(name, kind, target):
    model = trained(name, data / kind / "noisy", data / target)
    return by_step(model, images(data / kind / "test-noisy"), images(data / kind / "test-clean"), kind == "microscope")


def degraded(name, spec):
    report = evaluate_pairs(trained(name, None, data / "clean-photos", degrade=spec), None, data / "cbsd68", (spec,))
    return np.round([row["psnr"] for row in report.rows], 2).tolist()


def baseline(name):
    scores = {}
    for sigma in (0.1, 0.15, 0.2):
        spec = f"noise:{255 * sigma:g}"
        model = trained(
            f"{name}-{sigma}",
            None,
            data / "bsds500/train",
            degrade=spec,
            plain=True,
            steps=10,
            minutes=1,
            batch_size=24,
        )
        report = evaluate_pairs(model, None, data / "bsds500/test-crops", (spec,), [10], baseline=True)
        scores[sigma] = np.round([row["psnr"] for row in (*report.rows, report.baseline)], 2).tolist()
    return {"input, TTC, adversarial regularisation": scores}


def monet(name):
    model = trained(name, data / "photos/train", data / "monet")
    return evaluate_folders(model, data / "photos/test", data / "monet", [30]).rows


CASES = {
    "plain": plain,
    "quick": quick,
    "camera": partial(unpaired, kind="camera", target="camera/clean"),
    "camera-photos": partial(unpaired, kind="camera", target="clean-photos"),
    "microscope": partial(unpaired, kind="microscope", target="microscope/clean"),
    "blur": partial(degraded, spec="blur:2"),
    "jpeg": partial(degraded, spec="jpeg:30"),
    "baseline": baseline,
    "monet": monet,
}

parser = arguments(__doc__, CASES)
parser.add_argument("--work", type=Path, required=True, help="a folder for the trained bundles")
options = parser.parse_args()
data = options.data
options.work.mkdir(parents=True, exist_ok=True)
for case in options.cases:
    print(case, CASES[case](case), flush=True)
