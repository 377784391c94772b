"""The quality of the built-in bundles, on images that they were not trained on."""

import numpy as np
import torch
from scoring import arguments, images, psnr, with_noise
from skimage.measure import block_reduce

import ttc_tools


def denoised(inputs):
    model = ttc_tools.load("denoise")
    return [model.apply(image) for image in inputs]


def cbm3d(inputs, sigma):
    import bm3d  # its licence is not the project's, so it is for benchmarks only

    return [np.rint(bm3d.bm3d_rgb(image / 255, sigma / 255) * 255).clip(0, 255).astype(np.uint8) for image in inputs]


def unclipped():
    clean = images(data / "cbsd68")
    return {sigma: psnr(denoised(with_noise(clean, sigma, saved=False)), clean) for sigma in (15, 25, 50)}


def saved():
    """The middle 192² of every fifth image: CBM3D is slow."""
    clean = [x[x.shape[0] // 2 - 96 :, x.shape[1] // 2 - 96 :][:192, :192] for x in images(data / "cbsd68", 5)]
    inputs = {sigma: with_noise(clean, sigma, saved=True) for sigma in (10, 25, 50)}
    return {s: {"ttc": psnr(denoised(x), clean), "CBM3D": psnr(cbm3d(x, s), clean)} for s, x in inputs.items()}


def real():
    scores = {}
    for kind in ("camera", "microscope"):
        noisy, clean = images(data / kind / "test-noisy"), images(data / kind / "test-clean")
        scores[kind] = [psnr(side, clean, fit=kind == "microscope") for side in (noisy, denoised(noisy))]
    return scores


def untouched():
    clean = images(data / "cbsd68")
    scores = [psnr([result], [image]) for result, image in zip(denoised(clean), clean, strict=True)]
    return {
        "mean": round(np.mean(scores), 2),
        "median": np.median(scores),
        "least": min(scores),
        "under 42": sum(s < 42 for s in scores),
    }


def intensity():
    """The worst change, in per cent, in the mean of an image's dimmest or brightest quarter of 32² blocks."""
    worst = {}
    for kind in ("camera", "microscope"):
        for exposure in (0.1, 1, 10):
            inputs = [image * np.float32(exposure / 255) for image in images(data / kind / "test-noisy")]
            changes = []
            for pair in zip(inputs, denoised(inputs), strict=True):
                before, after = (block_reduce(np.atleast_3d(x).mean(2), 32, np.mean).ravel() for x in pair)
                quarters = np.array_split(before.argsort(), 4)
                changes += [abs(after[part].mean() / before[part].mean() - 1) for part in quarters[::3]]
            worst[f"{kind} × {exposure}"] = round(100 * float(max(changes)), 2)
    return worst


def monet():
    from ttc_tools.evaluation.unpaired import evaluate_folders

    return evaluate_folders(ttc_tools.load("monet"), data / "photos/test", data / "monet", [10, 30]).rows


def mnist():
    train, test = (
        torch.from_numpy(np.load(data / "small/mnist.npz")[part]).flatten(1) / 255 for part in ("train", "test")
    )
    made = ttc_tools.load("mnist").sample(1000).clamp(0, 1).flatten(1)

    def nearest(queries, keys):
        return torch.cat([torch.cdist(part, keys).amin(1) for part in queries.split(1000)]).mean().item()

    return {
        "novelty": nearest(made, train) / nearest(test, train),
        "coverage": nearest(test, made) / nearest(test, train[:1000]),
    }


CASES = {case.__name__: case for case in (unclipped, saved, real, untouched, intensity, monet, mnist)}
options = arguments(__doc__, CASES).parse_args()
data = options.data
for name in options.cases:
    print(name, CASES[name](), flush=True)
