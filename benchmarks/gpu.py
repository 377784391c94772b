"""Check a GPU against the CPU, then time applying and training on it. Needs no data, and about two minutes."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import torch
from PIL import Image
from timing import noisy_photo, race, show

import ttc_tools
from ttc_tools.training.events import Observer
from ttc_tools.transport.devices import pick_device

device = pick_device(sys.argv[1] if len(sys.argv) > 1 else "auto")
print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "torch", torch.__version__)

models = {}
image = noisy_photo(256, 320) / 255
for name in ("denoise", "monet", "mnist"):
    models[name] = ttc_tools.load(name, device)
    both = (models[name], ttc_tools.load(name, "cpu"))
    ours, theirs = (model.sample(32).numpy() if name == "mnist" else model.apply(image) for model in both)
    gap = 255 * np.sqrt(np.mean((ours - theirs) ** 2))
    print(f"{name}: differs from the CPU by {gap:.5f}/255 (root mean square)")
    if not gap < 0.5:
        sys.exit("The GPU's result is wrong.")

large, small = noisy_photo(3000, 4000), noisy_photo(256, 256)
ffdnet, cyclegan = peers.runner(peers.ffdnet(), large, device, 2048), peers.runner(peers.cyclegan(), small, device)
show("denoise 12 MP", race({"ttc": lambda: models["denoise"].apply(large), "FFDNet": ffdnet}, 5))
show("translate 256²", race({"ttc": lambda: models["monet"].apply(small), "CycleGAN": cyclegan}, 5))
show("translate 12 MP", race({"ttc": lambda: models["monet"].apply(large)}))
show("generate 1,000", race({"ttc": lambda: models["mnist"].sample(1000)}))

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
