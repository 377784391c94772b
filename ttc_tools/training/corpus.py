"""Loading a folder of any size as a bounded number of patches."""

import hashlib
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.images.colour import to_srgb
from ttc_tools.images.files import read_picture
from ttc_tools.images.folders import describe_passed_over, images_at
from ttc_tools.images.picture import Page, Picture
from ttc_tools.ops.filters import pad_reflect, resize
from ttc_tools.ops.pixels import Scale, with_channels

REFERENCE = Path(__file__).parent / "reference"  # a few varied pictures
_HELD_OUT_EVERY = 12  # one image in so many

PagePlane = tuple[Page, np.ndarray]  # an HWC plane, and the page that it is from
PlanesOf = Callable[[Path, list[Page]], list[PagePlane]]


class NoImages(TtcError):
    """Says that none of a folder's files could be used."""


@dataclass
class Corpus:
    """Holds a folder's patches as NCHW, about −1 to 1. The held-out ones come from images that are not trained on."""

    patches: Tensor
    held_out: Tensor
    intensity: tuple[float, float] = (0.0, 1.0)  # the part of the files' nominal range that became −1 to 1
    eight_bit: bool = True
    jpeg_quality: int | None = None

    def side(self, held_out: bool) -> Tensor:
        """Return the held-out patches, or else those for training."""
        return self.held_out if held_out else self.patches

    def map(self, change: Callable[[Tensor], Tensor]) -> "Corpus":
        """Return the corpus with a function applied to both sets of patches."""
        return replace(self, patches=change(self.patches), held_out=change(self.held_out))


@dataclass(frozen=True)
class PatchSampling:
    """Says how many patches are taken from a folder's images, and at what size and scale."""

    side: int
    smallest: int  # images with a shorter side are left out
    pixels: int  # in all the patches
    decoded: float  # pixels to decode, at most: large files would use up the run's time
    shrink_to: int | None = None  # larger images are first reduced to this shorter side
    zooms: tuple[float, ...] = (1.0,)  # image pixels to a patch pixel, drawn for each patch
    repeats: float = 4  # times its own area that is cut from an image, at most
    channels: int = 3


def fingerprint(location: Path) -> str:
    """Return a hash that changes when images are added, removed, renamed or edited, but not when they all move."""
    digest = hashlib.sha256()
    for file in images_at(location) if location.exists() else []:
        digest.update(bytes(file.relative_to(location)))
        if file.is_file():
            size = file.stat().st_size
            with file.open("rb") as stream:
                stream.seek(size // 2)
                digest.update(b"%d" % size + stream.read(4096))
    return digest.hexdigest()


def _sample_patches(
    plane: np.ndarray, scale: Scale, cutting: PatchSampling, count: int, chance: random.Random
) -> Iterator[Tensor]:
    """Yield `count` random CHW patches of an HWC plane, from top to bottom."""
    whole = None
    if cutting.shrink_to and (factor := cutting.shrink_to / min(plane.shape[:2])) < 1:
        whole = resize(scale.tensor(plane), *(round(side * factor) for side in plane.shape[:2]))
    size = plane.shape[:2] if whole is None else whole.shape[2:]
    for down in sorted(chance.random() for _ in range(count)):  # of a lone image, the bottom is then held out
        zoom = min(chance.choice(cutting.zooms), max(min(size) / cutting.side, 1))
        spans = [min(round(cutting.side * zoom), side) for side in size]
        top, left = int(down * (size[0] - spans[0] + 1)), chance.randint(0, size[1] - spans[1])
        rows, columns = slice(top, top + spans[0]), slice(left, left + spans[1])
        patch = scale.tensor(plane[rows, columns]) if whole is None else whole[..., rows, columns]
        patch = resize(patch, *(min(round(span / zoom), cutting.side) for span in spans))
        if patch.shape[2:] != (cutting.side, cutting.side):
            patch = pad_reflect(patch, 0, cutting.side - patch.shape[2], 0, cutting.side - patch.shape[3])
        yield patch[0]


def _jpeg_quality(tables: dict[int, list[int]]) -> int:
    """Return the JPEG quality whose luma steps have the mean size of these tables'. The standard table's is 57.6."""
    percent = 100 * float(np.mean(tables[0])) / 57.6
    return round(min(max(100 - percent / 2 if percent < 100 else 5000 / percent, 5), 100))


def standard_pages(picture: Picture, srgb: bool = False) -> list[Page]:
    """Return a picture's main pages as grey, RGB or channels. With `srgb`, any colour profile is applied too."""
    return [to_srgb(page) if srgb or page.colour in ("cmyk", "lab") else page for page in picture.main_pages]


def _every_plane(file: Path, pages: list[Page]) -> list[PagePlane]:
    return list(Picture(pages).planes())


def load_corpus(
    folder: Path, cutting: PatchSampling, seed: int, warn: Callable[[str], None], planes_of: PlanesOf = _every_plane
) -> Corpus:
    """Return patches from the images in a folder, or from one file. Unusable files are named through `warn`.

    One image is decoded at a time, and a folder with more images than there are patches is sampled. `planes_of` picks
    the planes to use from a file's pages. Raises NoImages if there are none.
    """
    passed_over: list[Path] = []
    files, chance = images_at(folder, passed_over), random.Random(seed)
    chance.shuffle(files)
    capacity, budget = cutting.pixels // cutting.side**2, cutting.decoded
    patches = torch.empty(capacity, cutting.side, cutting.side, cutting.channels).permute(0, 3, 1, 2)
    owners: list[int] = []  # the image that each patch is from
    deep: list[bool] = []
    skipped: list[str] = []
    qualities: Counter[int | None] = Counter()
    for index, file in enumerate(files):
        if len(owners) == capacity or (budget <= 0 and qualities.total() >= _HELD_OUT_EVERY):
            break
        try:
            pages = standard_pages(read_picture(file), srgb=bool(cutting.shrink_to))
            planes = planes_of(file, pages)
        except TtcError as error:
            skipped.append(str(error))
            continue
        if not planes:
            skipped.append(f"{file} has nothing to learn from")
            continue
        if not (planes := [(page, plane) for page, plane in planes if min(plane.shape[:2]) >= cutting.smallest]):
            skipped.append(f"{file} is smaller than a crop ({cutting.smallest}×{cutting.smallest})")
            continue
        size = sum(page.pixels[..., 0].size for page in pages)
        to_come = min(len(files) - index, max(budget / size, _HELD_OUT_EVERY - qualities.total(), 1))
        share, budget = math.ceil((capacity - len(owners)) / to_come), budget - size
        planes = chance.sample(planes, min(len(planes), share))
        for page, plane in planes:
            count = min(
                share // len(planes), math.ceil(cutting.repeats * plane.shape[0] * plane.shape[1] / cutting.side**2)
            )
            for patch in _sample_patches(plane, Scale.between(*page.value_range), cutting, count, chance):
                patches[len(owners)] = patch
                owners.append(qualities.total())
                deep.append(page.pixels.dtype != np.uint8)
        tables = pages[0].details.get("qtables")
        qualities[_jpeg_quality(tables) if tables else None] += 1
    if not owners:
        raise NoImages(f"no usable images in {folder}: {skipped[0]}")
    for problem in [*skipped, *([describe_passed_over(passed_over)] if passed_over else [])]:
        warn(f"Skipped: {problem}")

    patches, intensity = patches[: len(owners)], (0.0, 1.0)
    if cutting.channels == 3 and all(torch.equal(part[:, 1:], part[:, :2]) for part in patches.split(64)):
        patches = with_channels(patches, 1)
    if any(deep):  # deep files seldom fill their range: 12 bits in 16, or floats in photons
        rows = [row for row, is_deep in enumerate(deep) if is_deep]
        low, high = np.quantile(patches[:, :, ::5, ::5][rows].double().numpy(), [0.0005, 0.9995])
        if high > low:
            intensity = (float(low + 1) / 2, float(high + 1) / 2)
            for row in rows:
                patches[row].sub_((low + high) / 2).mul_(2 / (high - low))
    # The images are in random order, so the last ones are a fair sample.
    images = qualities.total()
    kept = owners.index(images - math.ceil(images / _HELD_OUT_EVERY)) or math.ceil(len(patches) * 0.9)
    held_out = patches[kept:] if kept < len(patches) else patches
    return Corpus(patches[:kept], held_out, intensity, not any(deep), qualities.most_common(1)[0][0])
