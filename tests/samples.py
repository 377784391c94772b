"""Pictures, folders and small bundles that the tests make for themselves."""

import functools
import subprocess
import sys

import numpy as np
import torch
from PIL import Image
from skimage import data

from ttc_tools.bundles.file import seal
from ttc_tools.bundles.manifest import Architecture, Layer, Manifest
from ttc_tools.model import Model
from ttc_tools.training.events import Observer

RESTORER = Architecture(3, (Layer(8, 0, 2, True), Layer(8, 2, 2, True), Layer(8, 3)), keeps_mean=True)
MAPPER = Architecture(3, (*RESTORER.layers[:2], Layer(8, 3, residual=True)), keeps_mean=True, estimator="map")
TRANSLATOR = Architecture(3, (Layer(8, 4, 2, True), Layer(8, 4, 2, True), Layer(8, 3)), smooth_strides=True)
GENERATOR = Architecture(1, (Layer(8, 4, 2), Layer(8, dense=True)), size=(6, 10))
PAPER = Architecture(3, (Layer(4, 5), Layer(4, 5, 2), Layer(8, dense=True)), kind="paper", size=(16, 16))


@functools.cache
def photo(name="astronaut"):
    return getattr(data, name)()


def noisy(image, sigma=25, seed=0):
    return np.rint(image + np.random.default_rng(seed).normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8)


def psnr(image, truth):
    return -10 * np.log10(np.mean((np.asarray(image, float) - truth) ** 2) / 255**2 + 1e-12)


def pieces(count=10, side=128, seed=0):
    chance = np.random.default_rng(seed)
    for index in range(count):
        whole = photo(("astronaut", "coffee", "rocket")[index % 3])
        top, left = (chance.integers(length - side) for length in whole.shape[:2])
        yield whole[top : top + side, left : left + side]


def folder(path, images, suffix=".png"):
    path.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(path / f"{index}{suffix}")
    return path


def random_model(architecture=RESTORER, task="denoise", steps=3, **fields):
    priming = fields.pop("priming", (0.05, 0.02) if task == "translate" else ())
    manifest = Manifest(
        task=task, architecture=architecture, step_sizes=(0.05,) * steps, w1=(0.1,) * steps, priming=priming, **fields
    )
    chance = np.random.default_rng(0)
    tensors = {name: chance.normal(0, 0.1, shape).astype(np.float16) for name, shape in manifest.shapes().items()}
    return Model(seal(manifest, tensors), tensors, "cpu")


def same_weights(first, second):
    ours, theirs = first.stack.state_dict(), second.stack.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


class Notes(Observer, list):
    note = list.append


class StopAt(Observer):
    def __init__(self, label, after=2):
        self.label, self.left = label, after

    def progress(self, progress):
        self.left -= progress.stage == self.label
        if not self.left:
            raise KeyboardInterrupt
