"""Targets for generation: whole small images from a folder, an .npz file or a torchvision data set."""

import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path

from ttc_tools.errors import TtcError, describe_error
from ttc_tools.images.files import read_picture
from ttc_tools.images.folders import find_images
from ttc_tools.images.memory import page_of
from ttc_tools.ops.pixels import Scale, with_channels
from ttc_tools.training.corpus import Corpus

_NAMED = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_MOST_VALUES = 2**28
_LARGEST_SIDE = 256


def _from_torchvision(name: str) -> np.ndarray:
    """Return the training images of a named data set, downloading it into the user's cache if need be."""
    import torchvision

    try:
        return np.asarray(
            getattr(torchvision.datasets, _NAMED[name])(user_cache_path("ttc") / "data", download=True).data
        )
    except (RuntimeError, OSError) as error:
        raise TtcError(f"cannot download {name}: {describe_error(error)}") from error


def _from_npz(path: Path) -> np.ndarray:
    """Return the only array in an .npz file, or the one for training."""
    try:
        with np.load(path) as file:
            names = [name for name in ("train", "x_train", "images") if name in file] or list(file)
            if len(names) == 1 or "train" in names:
                return file[names[0]]
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise TtcError(f"cannot read {path}: {describe_error(error)}") from error
    raise TtcError(f"{path} must hold one array, or one called train; it has: {', '.join(names)}")


def _from_folder(folder: Path, warn: Callable[[str], None]) -> np.ndarray:
    """Return a folder's images as NHWC from 0 to 1. They must be of one size."""
    files, images, values = find_images(folder), [], 0
    for file in random.Random(0).sample(files, len(files)):
        try:
            page, plane = next(read_picture(file).planes())
            if max(plane.shape[:2]) > _LARGEST_SIDE:
                raise TtcError(f"{file} is larger than {_LARGEST_SIDE}×{_LARGEST_SIDE}, the most that ttc generates")
        except TtcError as error:
            warn(f"Skipped: {error}")
            continue
        images.append((Scale.between(*page.value_range).tensor(plane) + 1) / 2)
        if (values := values + 3 * images[-1][0, 0].numel()) > _MOST_VALUES:
            break
    if not images:
        raise TtcError(f"no usable images in {folder}")
    sizes = Counter(f"{image.shape[3]}×{image.shape[2]}" for image in images)
    if len(sizes) > 1:
        raise TtcError(f"generation needs images of one size, and {folder} has {' and '.join(list(sizes)[:2])}")
    channels = max(image.shape[1] for image in images)
    return torch.cat([with_channels(image, channels) for image in images]).movedim(1, -1).numpy()


def load_examples(target: Path, warn: Callable[[str], None]) -> Corpus:
    """Return the images in a folder, an .npz file or a data set of torchvision's, with a few held out.

    What is on disk comes before a data set of the same name. Raises TtcError unless they are small and of one size.
    """
    if target.is_file():
        images = _from_npz(target)
    elif str(target) in _NAMED and not target.exists():
        images = _from_torchvision(str(target))
    else:
        images = _from_folder(target, warn)
    images = images[..., None] if images.ndim == 3 else images
    sides = images.shape[1:3]
    if (
        images.ndim != 4
        or len(images) < 2
        or images.shape[3] not in (1, 3)
        or not 4 <= min(sides) <= max(sides) <= _LARGEST_SIDE
    ):
        raise TtcError(
            f"{target} must hold two or more NHW or NHWC images, 4 to {_LARGEST_SIDE} a side, not {images.shape}"
        )
    images = images[: _MOST_VALUES // images[0].size]
    low, high = page_of(images[0]).value_range
    if images.dtype.kind == "f" and not (images.min() >= -0.5 and images.max() <= 1.5):
        raise TtcError(
            f"floats must run from 0 to 1, and those in {target} run from {images.min():g} to {images.max():g}"
        )
    x = (
        Scale.between(low, high)
        .tensor(images.reshape(-1, *images.shape[2:]))[0]
        .unflatten(1, (len(images), -1))
        .transpose(0, 1)
    )
    held = min(max(len(x) // 30, 1), 1000)
    return Corpus(x[:-held], x[-held:])
