"""TTC against WGAN-GP with the same critic and batch, at equal minibatches and at equal time."""

import time

import numpy as np
import timm
import torch
import torch.nn.functional as F
from scoring import arguments

import ttc_tools
from ttc_tools.bundles.manifest import LATENTS
from ttc_tools.evaluation.unpaired import fid
from ttc_tools.runtime.devices import pick_device
from ttc_tools.runtime.precision import precision
from ttc_tools.tasks.generate.datasets import load_examples
from ttc_tools.tasks.generate.generator import Generator
from ttc_tools.training.learner import Learner
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import random_crops
from ttc_tools.training.ttc import objective
from ttc_tools.transport.stack import new_critic

CRITIC_TURNS = 5  # for each of the generator's


def feature_network(weights, device):
    overlay = {"file": weights} if weights else None
    network = (
        timm.create_model("resnet18.a1_in1k", True, num_classes=0, pretrained_cfg_overlay=overlay).eval().to(device)
    )

    @torch.no_grad()
    def features(images):
        """Of NCHW images from −1 to 1, enlarged to 112²."""
        parts = images.to(device).clamp(-1, 1).split(500)
        return torch.cat([network(F.interpolate(x, 112, mode="bilinear").expand(-1, 3, -1, -1)) for x in parts])

    return features


@torch.no_grad()
def samples_of(model, count):
    form = model.manifest.architecture
    return torch.cat(
        [model.stack.push(x) for x in torch.randn(count, form.channels, *form.size, device=model.device).split(2000)]
    )


def wgan(model, target, rate, share_done, count=1):
    """Trains until `share_done(minibatches, seconds)` is 1. Returns those two, samples, and the misalignment cosine."""
    form, settings, device = model.manifest.architecture, model.manifest.settings, model.device
    critic, generator = new_critic(form), Generator(form)
    critic.initialise()
    generator.initialise()
    for norm in generator.norms:  # batch norm does the scaling here
        norm.scale.data.fill_(1)
        norm.shift.data.zero_()
    critic.to(device)
    generator.to(device)
    latents = torch.zeros(settings["batch_size"], LATENTS, device=device)

    def critic_loss():
        with torch.no_grad():
            made = generator(torch.randn_like(latents), batch_norm=True)
        real = random_crops({"x": target}, len(made), form.size)["x"]
        return -objective(critic, made, real, settings["penalty_weight"])

    fitting = Learner(critic_loss, Optimiser(critic, (0.5, 0.99)))
    drawing = Learner(
        lambda: critic(generator(latents, True)).mean() / target[0].numel(),
        Optimiser(generator, (0.5, 0.99), muon=False),
    )
    began, minibatches = time.monotonic(), 0
    while (done := share_done(minibatches, time.monotonic() - began)) < 1:
        factor = min(1, 1.5 * (1 - done))
        for _ in range(4):
            fitting.run(CRITIC_TURNS, settings["learning_rate"] * factor)
            latents.normal_()
            drawing.run(1, rate * factor)
        drawing.recent(1).item()
        minibatches += 4 * CRITIC_TURNS
    seconds = time.monotonic() - began
    with torch.no_grad():
        samples = torch.cat(
            [generator(z, True) for z in torch.randn(max(count, 2), LATENTS, device=device).split(1000)]
        )
        before = generator(latents.normal_(), True)
        wanted = -critic.gradient(before)
    drawing.run(1, rate * 0.1)
    with torch.no_grad():
        cosine = F.cosine_similarity((generator(latents, True) - before).flatten(1), wanted.flatten(1)).mean()
    return minibatches, seconds, samples, cosine.item()


def compare(path, options, features, device):
    target = load_examples(path, print).patches.to(device)
    test = torch.from_numpy(np.load(path)["test"][: options.samples]) / 127.5 - 1
    real = features(test[:, None] if test.ndim == 3 else test.movedim(-1, 1))
    floor = fid(real, features(target[: options.samples]))
    print(f"{path.stem}: {len(real)} test images; training images score {floor:.2f}")
    settings = {"target": path, "task": "generate", "size": options.size, "device": device}
    # A first, tiny run of each, so that no timed one pays for loading kernels.
    wgan(ttc_tools.train(steps=1, iterations=40, **settings), target, 1e-3, lambda count, _: count / 40)
    began = time.monotonic()
    model = ttc_tools.train(steps=options.steps, iterations=options.minibatches // options.steps, **settings)
    seconds = time.monotonic() - began
    ours = fid(real, features(samples_of(model, options.samples)))
    print(f"  TTC: {options.minibatches} minibatches, {seconds:.0f} s, FID {ours:.2f}", flush=True)

    def scored(rate, share_done):
        count, spent, samples, cosine = wgan(model, target, rate, share_done, options.samples)
        score = fid(real, features(samples))
        print(
            f"  WGAN-GP, rate {rate}: {count} minibatches, {spent:.0f} s, FID {score:.2f}, cosine {cosine:.2f}",
            flush=True,
        )
        return score

    best = min(options.rates, key=lambda rate: scored(rate, lambda count, _: count / options.minibatches))
    scored(best, lambda _, spent: spent / seconds)


if __name__ == "__main__":
    parser = arguments(__doc__, ["mnist", "fashion-mnist", "cifar10"])
    parser.add_argument("--minibatches", type=int, default=4800, help="of the critics, in each run")
    parser.add_argument("--rates", type=float, nargs="*", default=[1e-3, 3e-3], help="the generator's")
    parser.add_argument("--samples", type=int, default=10000, help="and at most as many test images")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--size", default="large")
    parser.add_argument("--weights", help="a local copy of timm/resnet18.a1_in1k")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    chosen = pick_device(given.device)
    with precision(chosen, "tf32", repeatable=False):
        for case in given.cases:
            compare(given.data / "small" / f"{case}.npz", given, feature_network(given.weights, chosen), chosen)
