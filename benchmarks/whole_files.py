"""The denoiser on whole, real files, blind and through the command."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from scoring import arguments, psnr

import ttc_tools
from ttc_tools.images.files import read_picture
from ttc_tools.planes.planes import Planes
from ttc_tools.planes.raster import Raster
from ttc_tools.tasks.denoise.inference.softening import measure_softness


def read(file):
    return tifffile.imread(file) if file.suffix == ".tif" else np.array(Image.open(file))


def denoised(*files):
    """Yield each file's pixels before and after."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "ttc_tools",
            "denoise",
            *files,
            "-o",
            f"{folder}/",
            "--bundle",
            options.denoiser,
        ]
        written = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        for file, result in zip(files, written, strict=True):
            yield read(file), read(Path(result))


def leads(name, rival):
    """Return the lead in dB over the best of what `rival` makes of each noisy file."""
    files, found = sorted((options.data / name / "noisy").iterdir()), {}
    for file, (given, result) in zip(files, denoised(*files), strict=True):
        truth = read(options.data / name / "clean" / file.name)
        found[file.stem] = round(psnr([result], [truth]) - max(psnr([x], [truth]) for x in rival(given)), 2)
    return {"least": min(found.values()), "mean": round(float(np.mean([*found.values()])), 2)} | found


def fine_detail(image):
    grey = np.atleast_3d(image).mean(2, dtype=np.float32)
    return grey - ndimage.gaussian_filter(grey, 1.5)


def block_deviations(x):
    return x[: len(x) // 64 * 64, : x.shape[1] // 64 * 64].reshape(len(x) // 64, 64, -1, 64).std((1, 3))


def whole():
    return leads("whole", lambda given: [given])


def phone():
    return leads("phone", lambda given: [given])


def oct_scans():
    widths = 0.5, 0.7, 1, 1.5, 2, 3, 4
    return leads("oct", lambda given: [ndimage.gaussian_filter(given / 255, width) for width in widths])


def evenness():
    """Of the flatter 40% of a photo's 64² blocks, the share that keeps over 80% of its grain; and the whole change."""
    files, found = sorted((options.data / "whole/alone").iterdir()), {}
    for file, (given, result) in zip(files, denoised(*files), strict=True):
        coarse = given[::4, ::4].repeat(4, 0).repeat(4, 1)
        detail, before, after = (block_deviations(fine_detail(x)) for x in (coarse, given, result))
        flat = (detail < np.quantile(detail, 0.4)) & (before > 0.5)
        kept = (after[flat] > 0.8 * before[flat]).mean()
        found[file.stem] = {"kept": round(float(kept), 2), "dB from the input": psnr([result], [given])}
    return found


def instruments():
    """The share of the grain that is left in a frame that was turned, and in the brain of a CT slice."""
    parts, found = {"registered": np.s_[:], "ct": np.s_[200:330, 200:330]}, {}
    files = [options.data / "instruments" / f"{name}.tif" for name in parts]
    for (name, part), pair in zip(parts.items(), denoised(*files), strict=True):
        before, after = (np.median(np.abs(fine_detail(x)[part])) for x in pair)
        found[name] = round(float(after / before), 2)
    return found


def cropping():
    """How far the result for a corner, 60% of each side, is from the whole photo's, as a share of its change."""
    model, found = ttc_tools.load(options.denoiser), {}
    for file in sorted([*options.data.glob("whole/noisy/*"), *options.data.glob("whole/alone/*")]):
        given = read(file).astype(np.float32)
        part = np.s_[len(given) // 40 * 16 :, given.shape[1] // 40 * 16 :]
        whole, alone = model.apply(given)[part], model.apply(given[part])
        found[file.stem] = round(float((whole - alone)[64:, 64:].std() / ((whole - given[part]).std() + 1e-9)), 2)
    return found


def guesses():
    """How many files in each folder are taken for a mask, a mosaic or a faint signal. Only `formats` has such files."""
    counts = Counter()
    for file in sorted(options.data.rglob("*")):
        if file.suffix in (".jpg", ".png", ".tif", ".fits") and "formats" not in file.parts:
            for page in read_picture(file).pages:
                planes = Planes(Raster.from_page(page), 1, measured=True, guesses=True)
                counts["files"] += 1
                for plane in (plane for group in planes.groups for plane in group):
                    plane.softness = measure_softness(plane.pixels)
                counts.update(f"{file.parent.name}: {note[:30]}" for note in set(planes.rasters()[0].page.notes))
    return dict(counts)


CASES = {case.__name__: case for case in (whole, phone, oct_scans, evenness, instruments, cropping, guesses)}
parser = arguments(__doc__, CASES)
parser.add_argument("--denoiser", default="denoise", help="another bundle to score in its place")
options = parser.parse_args()
for name in options.cases:
    print(name, CASES[name](), flush=True)
