"""Make the example photo and the pictures in docs/. Run it from the repository's root, with the path of a painting."""

import sys
import time

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data

import ttc_tools
from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.training.checkpoint import Position
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.events import Observer
from ttc_tools.training.fitting import Distributions, critic_stages
from ttc_tools.training.presets import resolve_settings
from ttc_tools.training.run import Run
from ttc_tools.transport.stack import Stack

cat = data.chelsea()
noisy = (cat + np.random.default_rng(0).normal(0, 22, cat.shape)).clip(0, 255).astype(np.uint8)
Image.fromarray(noisy).save("examples/noisy.jpg", quality=92, subsampling=0)
noisy = np.asarray(Image.open("examples/noisy.jpg"))
Image.fromarray(np.hstack([noisy, ttc_tools.load("denoise").apply(noisy)])).save("docs/denoise.jpg", quality=92)

styles = [*map(ttc_tools.load, ("monet", "vangogh", "ukiyoe")), ttc_tools.style(sys.argv[1])]
wholes = [Image.fromarray(image) for image in (data.astronaut(), cat, data.coffee(), data.rocket())]
photos = [np.asarray(ImageOps.fit(image, (320, 256), centering=(0.5, 0))) for image in wholes]
rows = [photos, *([model.apply(photo) for photo in photos] for model in styles)]
Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save("docs/styles.jpg", quality=85)
large = np.asarray(wholes[1].resize((4240, 2820), Image.Resampling.LANCZOS))
parts = [model.apply(large)[800:1300, 1250:1950] for model in styles[:2]]
Image.fromarray(np.hstack(parts)).save("docs/paint.jpg", quality=85)

torch.manual_seed(0)
angles = torch.randint(6, (20000,)) * torch.pi / 3
ring = 3 * torch.stack([angles.cos(), angles.sin()], 1) + 0.2 * torch.randn(20000, 2)
plane = Architecture(2, (Layer(64, dense=True),) * 3, gain=3, size=(1, 1))
given = {"steps": 8, "iterations": 300, "batch_size": 256, "step_fraction": 0.5, "learning_rate": 0.005}
run = Run(Stack(plane), resolve_settings("generate", given | {"penalty_weight": 100}), Position({}), {}, Observer())
sides = Distributions(lambda count, _: {"x": torch.randn(count, 2, 1, 1)}, Corpus(*[ring[..., None, None]] * 2), (1, 1))
run.complete(critic_stages(run, sides), time.monotonic(), None)
figure = Figure(figsize=(10, 2.7), layout="constrained")
with torch.no_grad():
    path = [start := torch.randn(800, 2, 1, 1), *run.stack.path(start)]
    axis = torch.linspace(-4, 4, 80)
    lattice = torch.cartesian_prod(axis, axis)[..., None, None]
    for panel, step in zip(figure.subplots(1, 4), (0, 1, 3, 8), strict=True):
        if step < len(run.stack):
            panel.contour(axis, axis, run.stack.critic(step)(lattice).view(80, 80).T, 12, colors="0.7", linewidths=0.6)
        panel.scatter(*ring[:800].T, s=2, color="tab:orange")
        panel.scatter(*path[step].flatten(1).T, s=2, color="tab:blue")
        panel.set(title=f"step {step}", xticks=[], yticks=[], xlim=(-4, 4), ylim=(-4, 4), aspect=1)
figure.savefig("docs/method.png", dpi=100)
