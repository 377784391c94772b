"""Refine a style's first critics together, as the built-in styles were. It needs timm, and fetches a ResNet-18.

The stack is trained as a generator, against small discriminators on that network's frozen features of the paintings.
Penalties on the change, and most on a broad change of hue, hold the photo. A stopped run goes on from its last minute.
"""

import argparse
import copy
import time
from pathlib import Path

import msgspec
import timm
import torch
import torch.nn.functional as F
from torch import nn

from ttc_tools.bundles.file import read_bundle, write_bundle
from ttc_tools.bundles.steps import with_steps
from ttc_tools.cli.tuning import keep_freed_memory
from ttc_tools.ops.filters import priming_noise, resize, wide_blur
from ttc_tools.runtime.precision import has_bfloat16_units
from ttc_tools.tasks.translate.applying import Applier
from ttc_tools.tasks.translate.palette import Palette
from ttc_tools.tasks.translate.widening import augment_colours
from ttc_tools.training.corpus import PatchSampling, load_corpus
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import random_crops, random_flip, random_patches

BATCH, CROP, RATE = 4, 96, 3e-3
WIDENED = 0.2  # of the photos

parser = argparse.ArgumentParser(description=__doc__)
for name in ("bundle", "photos", "paintings", "output"):
    parser.add_argument(name, type=Path)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--iterations", type=int, default=1500)
parser.add_argument("--hold", type=float, default=4, help="the weight of the penalty on the change")
parser.add_argument("--hold-colour", type=float, default=20, help="and on the change of colour, at any scale")
parser.add_argument("--hold-tint", type=float, default=0, help="and on that between green and magenta")
options = parser.parse_args()
keep_freed_memory()
torch.manual_seed(0)

photos, paintings = (
    load_corpus(folder, PatchSampling(128, 128, 2**26, 1e9, 256), 0, print).patches
    for folder in (options.photos, options.paintings)
)
manifest, tensors = with_steps(*read_bundle(options.bundle), options.steps)
stack = Applier.from_bundle(manifest, tensors).stack
stack.add_module("palette", Palette())
stack.palette.fit(
    torch.cat([random_patches(photos, 400), augment_colours(random_patches(photos, 100))]), paintings, gentle=True
)
average = copy.deepcopy(stack).requires_grad_(False)
stack.critics.requires_grad_()

backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3))
backbone.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def some(patches, count=BATCH):
    return random_flip(random_crops({"x": patches}, count, (CROP, CROP))["x"])


def seen(x, side=CROP):
    x = resize(x, side, side) * 2.2  # to the deviation that it was trained on
    with torch.autocast("cpu", enabled=has_bfloat16_units(x.device)):
        return [each.float() for each in backbone(x)]


spreads = [(f.mean((0, 2, 3), True), f.std((0, 2, 3), keepdim=True) + 0.1 * f.std()) for f in seen(some(paintings, 64))]


def features(x, side):
    return [(each - mean) / spread for each, (mean, spread) in zip(seen(x, side), spreads, strict=True)]


def discriminator(width):
    middle = nn.Conv2d(64, 64, 3, 2 if width < 256 else 1, 1)
    return nn.Sequential(nn.Conv2d(width, 64, 1), nn.LeakyReLU(0.2), middle, nn.LeakyReLU(0.2), nn.Conv2d(64, 1, 1))


heads = nn.ModuleList(discriminator(width) for width in (64, 128, 256))
theirs, ours = torch.optim.Adam(heads.parameters(), 1e-3, (0.0, 0.99)), Optimiser(stack.critics, (0.5, 0.99))
parts, checkpoint, first = (stack, average, heads, theirs), options.output.with_suffix(".checkpoint"), 0
if checkpoint.exists():
    first, states = torch.load(checkpoint)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    torch.manual_seed(first)

saved = time.monotonic()
for iteration in range(first, options.iterations):
    x = some(photos)
    x = stack.palette(augment_colours(x).where(torch.rand(BATCH, 1, 1, 1) < WIDENED, x))
    y = stack.push(x + priming_noise(x, manifest.priming))
    side = int(torch.randint(CROP - 4, CROP + 16, ()))  # at one scale, it would learn the network's grid
    made, real = features(y, side), features(some(paintings), side)
    theirs.zero_grad()
    for head, a, b in zip(heads, made, real, strict=True):
        (F.relu(1 + head(a.detach())).mean() + F.relu(1 - head(b)).mean()).backward()
    theirs.step()
    change, broad = y - x, wide_blur(y - x, 8)
    held = options.hold * change.square().mean() + 10 * broad.square().mean() + 60 * broad.var(1).mean()
    # Stripes of colour, and patterns on the critics' grid, fool the discriminators and no eye.
    on_grid = F.pixel_unshuffle(change - broad, 8).mean((0, 2, 3))
    held = held + options.hold_colour * change.var(1).mean() + 300 * on_grid.square().mean()
    held = held + options.hold_tint * (change[:, 1] - change[:, ::2].mean(1)).square().mean()
    ours.rate.fill_(RATE * min(1, iteration / 30, 2 * (1 - iteration / options.iterations)))
    ours.step(held + sum(F.softplus(-head(a)).mean() for head, a in zip(heads, made, strict=True)))
    for kept, now in zip(average.critics.parameters(), stack.critics.parameters(), strict=True):
        kept.lerp_(now.detach(), max(0.02, 1 / (iteration + 1)))
    if time.monotonic() > saved + 60 or iteration + 1 == options.iterations:
        torch.save((iteration + 1, [part.state_dict() for part in parts]), checkpoint)
        refined = msgspec.structs.replace(
            manifest, palette=True, recommended_steps=None, phases=("transport", "refine")
        )
        write_bundle(
            options.output, refined, {name: each.half().numpy() for name, each in average.state_dict().items()}
        )
        saved = time.monotonic()
        print(f"{iteration + 1} of {options.iterations}", flush=True)
checkpoint.unlink()
