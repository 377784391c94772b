"""The quality of the built-in bundles, on images that they were not trained on. Each score is a mean and the worst."""

import numpy as np
import torch
from scipy import ndimage
from scoring import arguments, images, psnr, with_noise
from skimage.measure import block_reduce

import ttc_tools


def denoised(inputs):
    """Arrays go through what a file does, but for coding."""
    return [denoiser.apply(image) for image in inputs]


def scores(results, truths, fit=False):
    each = [psnr([result], [truth], fit) for result, truth in zip(results, truths, strict=True)]
    return {"mean": psnr(results, truths, fit), "worst": min(each)}


def cbm3d(inputs, sigma):
    import bm3d  # its licence is not the project's, so it is for benchmarks only

    return [np.rint(bm3d.bm3d_rgb(image / 255, sigma / 255) * 255).clip(0, 255).astype(np.uint8) for image in inputs]


def unclipped():
    clean = images(data / "cbsd68")
    return {sigma: scores(denoised(with_noise(clean, sigma, saved=False)), clean) for sigma in (15, 25, 50)}


def middles():
    return [x[x.shape[0] // 2 - 96 :, x.shape[1] // 2 - 96 :][:192, :192] for x in images(data / "cbsd68", 5)]


def saved():
    """The middle 192² of every fifth image: CBM3D is slow."""
    clean = middles()
    inputs = {sigma: with_noise(clean, sigma, saved=True) for sigma in (10, 25, 50)}
    return {s: {"ttc": scores(denoised(x), clean), "CBM3D": scores(cbm3d(x, s), clean)} for s, x in inputs.items()}


def real():
    found = {}
    for kind, part in (("camera", "test-"), ("microscope", "test-"), ("fmd", "")):
        noisy, clean, fit = (
            images(data / kind / f"{part}noisy"),
            images(data / kind / f"{part}clean"),
            kind == "microscope",
        )
        results = denoised(noisy)
        gains = [
            psnr([a], [truth], fit) - psnr([b], [truth], fit) for a, b, truth in zip(results, noisy, clean, strict=True)
        ]
        found[kind] = {
            "input": psnr(noisy, clean, fit),
            **scores(results, clean, fit),
            "least gain": round(min(gains), 2),
        }
    return found


def untouched():
    clean = images(data / "cbsd68")
    each = [psnr([result], [image]) for result, image in zip(denoised(clean), clean, strict=True)]
    return {"the worst": sorted(each)[:4], "untouched": sum(score == 60 for score in each)}


def stacks(folder="fmd/clean", speeds=(0, 0.5, 2, 10, "cut"), blur=0):
    """Nine frames of real micrographs, moved by a smooth flow, with photon noise. Gains over the planes alone."""
    chance, found = np.random.default_rng(0), {}
    scenes = [image.astype(float) for image in images(data / folder, 2)]
    scenes = [ndimage.gaussian_filter(np.atleast_3d(scene).mean(2), blur) for scene in scenes]
    for speed in speeds:
        gains = []
        for scene in scenes:
            flow = ndimage.gaussian_filter(chance.standard_normal((2, 192, 192)), (0, 40, 40))
            flow *= (0 if speed == "cut" else speed) / np.sqrt(np.square(flow).sum(0).mean())
            places = [np.mgrid[:192, :192] + 160 + flow * (t - 4) + 120 * (speed == "cut" and t > 4) for t in range(9)]
            truth = np.stack([ndimage.map_coordinates(scene, at, mode="reflect") for at in places]).clip(0)
            photon = 400 / truth.mean()  # for an input of 22 dB
            given = (chance.poisson(truth / photon) * photon).astype(np.float32)
            together, alone = (denoiser.apply(given, axes="TYX", neighbours=count) for count in (None, 0))
            gains += [
                *(10 * np.log10(np.square(alone - truth).mean((1, 2)) / np.square(together - truth).mean((1, 2))))
            ]
        found[speed] = {"mean": round(float(np.mean(gains)), 2), "worst": round(float(min(gains)), 2)}
    return found


def still():
    """A mean of many frames has noise of its own, which counts as picture. A slight blur takes that away."""
    return {blur: stacks("microscope/test-clean", (0, 0.5), blur) for blur in (0, 1)}


def cheaper():
    """What 16 bits cost, and a step less, on the middle 192² of every fifth image at σ = 25."""
    clean = middles()
    ways = {"default": {"precision": "full"}, "16 bits": {"precision": "mixed"}, "three steps": {"steps": 3}}
    inputs = with_noise(clean, 25, saved=True)
    return {name: psnr([denoiser.apply(x, **way) for x in inputs], clean) for name, way in ways.items()}


def large():
    """24 MP of test images side by side, σ = 25, against every fifth of the same images alone."""
    photos = [x if x.shape[0] < x.shape[1] else np.rot90(x) for x in images(data / "cbsd68")]
    clean = [photos[index % len(photos)] for index in range(156)]
    noisy = with_noise(clean, 25, saved=True)
    whole = denoiser.apply(np.vstack([np.hstack(noisy[row : row + 12]) for row in range(0, 156, 12)]))
    parts = [part for row in np.split(whole, 13) for part in np.split(row, 12, axis=1)]
    return {"in the whole": psnr(parts[::5], clean[::5]), "alone": psnr(denoised(noisy[::5]), clean[::5])}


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

    return evaluate_folders(ttc_tools.load("monet"), data / "photos/test", data / "monet").rows


def flat():
    """What flat grounds become, and how much aligned frames of a pan differ, in levels."""
    grounds, found = {"white": 255, "grey": 128, "black": 0, "skin": (224, 172, 140)}, {}
    scene = images(data / "photos/test", 150)[0]
    pan = np.stack([scene[:, 3 * t : 3 * t + 208] for t in range(8)])
    for name in ("monet", "vangogh", "ukiyoe"):
        model = ttc_tools.load(name)
        painted = model.apply(pan, axes="TYXS").astype(float)
        found[name] = {
            ground: model.apply(np.full((128, 128, 3), colour, np.uint8)).mean((0, 1)).round().tolist()
            for ground, colour in grounds.items()
        } | {"pan": round(np.abs(painted[1:, :, :-3] - painted[:-1, :, 3:]).mean(), 2)}
    return found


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


CASES = {
    case.__name__: case
    for case in (unclipped, saved, real, untouched, stacks, still, cheaper, large, intensity, monet, flat, mnist)
}
parser = arguments(__doc__, CASES)
parser.add_argument("--denoiser", default="denoise", help="another bundle to score in its place")
options = parser.parse_args()
data, denoiser = options.data, ttc_tools.load(options.denoiser)
for name in options.cases:
    print(name, CASES[name](), flush=True)
