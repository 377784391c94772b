"""Check a GPU against the CPU, then time applying and training on it. Needs no data, and about five minutes."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import peers
import torch
from PIL import Image
from timing import noisy_photo, race, show

import ttc_tools
from ttc_tools.images.files import read_picture, write_picture
from ttc_tools.runtime.devices import pick_device
from ttc_tools.training.events import Observer

device = pick_device(sys.argv[1] if len(sys.argv) > 1 else "auto")
print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "torch", torch.__version__)

models = {name: ttc_tools.load(name, device) for name in ("denoise", "monet", "mnist")}
WAYS = {"ttc": "auto", "ttc mixed": "mixed"}


def applied(name, image, way):
    return models[name].apply(image, precision=WAYS[way])


def each_way(name, image):
    return {way: lambda way=way: applied(name, image, way) for way in WAYS}


faint = np.where(np.arange(320) < 160, 500, 60000)[:, None] + noisy_photo(256, 320)
for name, image in (
    ("denoise", noisy_photo(256, 320) / 255),
    ("denoise", faint / 255),
    ("monet", noisy_photo(256, 320) / 255),
):
    expected = ttc_tools.load(name, "cpu").apply(image, precision="full")
    for way in WAYS:
        result = applied(name, image, way)
        gap = 255 * np.sqrt(np.mean((result - expected) ** 2))
        print(f"{name}, {way}: differs from the CPU by {gap:.4f} levels (root mean square)")
        if not gap < 0.5:
            sys.exit("The GPU's result is wrong.")

large, half = noisy_photo(3000, 4000), torch.float32 if device.type == "cpu" else torch.float16
batch = np.stack(np.split(noisy_photo(256, 4096), 16, axis=1))
torch.backends.cudnn.benchmark = True  # for the peers
ffdnet = peers.runner(peers.ffdnet(), large, device, 4096, half)
show("denoise 12 MP, host to host", race(each_way("denoise", large) | {"FFDNet": ffdnet}, 9))
cyclegan = peers.runner(peers.cyclegan(), batch, device, dtype=half)
small = torch.from_numpy(batch).permute(0, 3, 1, 2)
show("translate 16 × 256², host to host", race(each_way("monet", small) | {"CycleGAN": cyclegan}, 9))
show("translate 12 MP", race(each_way("monet", large)))
show("generate 1,000", race({"ttc": lambda: models["mnist"].sample(1000)}))

with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
    os.environ["XDG_CACHE_HOME"], files = name, [Path(name, f"{index}.jpg") for index in range(200)]
    list(pool.map(lambda file: Image.fromarray(large).save(file, quality=90), files))

    def recoded(file):
        picture = read_picture(file)
        write_picture(Path(name, "coded", file.name), picture)

    contenders = {"decoding and encoding": lambda: list(pool.map(recoded, files))}
    contenders["ttc"] = lambda: ttc_tools.process(models["denoise"], files, Path(name, "out"))
    show("200 JPEGs of 12 MP", race(contenders, 1))

if device.type == "cuda":
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e8 / torch.cuda.get_device_properties(device).total_memory, device)
    cramped = models["denoise"].apply(large)
    torch.cuda.set_per_process_memory_fraction(1.0, device)
    print("12 MP in 400 MB differs by at most", np.abs(cramped - models["denoise"].apply(large).astype(int)).max())


class Pace(Observer):
    """Seconds spent on the last stage."""

    stage = None

    def progress(self, progress):
        self.now = time.monotonic()
        if progress.stage != self.stage:
            self.stage, self.began, self.rounds = progress.stage, self.now, -1
        self.rounds += 1


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for index, piece in enumerate(np.split(noisy_photo(256, 3072, sigma=0), 12, axis=1)):
        Image.fromarray(piece).save(folder / f"{index}.png")
    for task, source, settings in (("denoise", None, {"degrade": "noise:25"}), ("translate", folder, {})):
        for preset in ("default", "paper"):
            pace = Pace()
            extra = {"refine_iterations": 200} if (task, preset) == ("denoise", "default") else {}
            options = (
                {"task": task, "preset": preset, "size": "large", "steps": 2, "iterations": 200} | settings | extra
            )
            model = ttc_tools.train(source, folder, device=device, observer=pace, from_bundle="scratch", **options)
            each = (pace.now - pace.began) / (200 * pace.rounds / (pace.rounds + 1))
            used = model.manifest.settings
            print(
                f"{task}, {preset}, {pace.stage}: {1000 * each:.1f} ms for {used['batch_size']} × {used['crop_size']}²"
            )
