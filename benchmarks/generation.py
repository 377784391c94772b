"""TTC against WGAN-GP with the same critic, batch and time; and the misalignment of WGAN-GP's updates."""

import time

import numpy as np
import timm
import torch
import torch.nn.functional as F
from scoring import arguments

import ttc_tools
from ttc_tools.bundles.manifest import LATENTS
from ttc_tools.evaluation.unpaired import fid
from ttc_tools.training.datasets import load_examples
from ttc_tools.training.events import Observer
from ttc_tools.training.learner import Learner
from ttc_tools.training.objectives import w1_objective
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import crops
from ttc_tools.transport.critic import Critic
from ttc_tools.transport.devices import pick_device
from ttc_tools.transport.generator import Generator

SAMPLES = 10000
CRITIC_TURNS = 5  # for each of the generator's

parser = arguments(__doc__, ["mnist", "fashion-mnist"])
parser.add_argument("--minutes", type=float, default=20, help="for each run")
parser.add_argument("--rates", type=float, nargs="*", default=[3e-4, 1e-3, 3e-3], help="the generator's")
parser.add_argument("--steps", type=int, nargs="+", default=[40, 120], help="lengths of stack to try")
parser.add_argument("--weights", help="a local copy of timm/resnet18.a1_in1k")
parser.add_argument("--device", default="auto")
options = parser.parse_args()
device = pick_device(options.device)
overlay = {"file": options.weights} if options.weights else None
network = timm.create_model("resnet18.a1_in1k", True, num_classes=0, pretrained_cfg_overlay=overlay).eval().to(device)


@torch.no_grad()
def features(images):
    """Of N1HW images from −1 to 1, enlarged to 112²."""
    parts = images.to(device).clamp(-1, 1).split(500)
    return torch.cat([network(F.interpolate(x, 112, mode="bilinear").expand(-1, 3, -1, -1)) for x in parts])


class Spent(Observer):
    """Minibatches and seconds by the end of each step."""

    def __init__(self):
        self.start, self.rounds, self.by_step = time.monotonic(), 0, {}

    def progress(self, progress):
        self.rounds += 1
        self.by_step[progress.stage] = (
            self.rounds * (20 if device.type == "cuda" else 1),
            time.monotonic() - self.start,
        )


def report(name, minibatches, seconds, samples, extra=""):
    print(
        f"{name}: {minibatches} minibatches, {seconds:.0f} s, FID {fid(real, features(samples)):.2f} {extra}",
        flush=True,
    )


@torch.no_grad()
def run_ttc(model, spent):
    x = torch.randn(SAMPLES, 1, 28, 28, device=device)
    for step, (samples, cost) in enumerate(zip(model.stack.path(x), spent.by_step.values(), strict=True), 1):
        if step % (model.steps // 4) == 0:
            report(f"TTC, step {step}/{model.steps}", *cost, samples)


def run_wgan(model, rate):
    form, settings = model.manifest.architecture, model.manifest.settings
    critic, generator = Critic(form), Generator(form)
    critic.initialise()
    generator.initialise()
    for index in range(3):  # batch norm does the scaling here
        generator[f"scale{index}"].data.fill_(1)
        generator[f"shift{index}"].data.zero_()
    critic.to(device)
    generator.to(device)
    latents = torch.zeros(settings["batch_size"], LATENTS, device=device)

    def critic_loss():
        with torch.no_grad():
            made = generator(torch.randn_like(latents), batch_norm=True)
        return -w1_objective(critic, made, crops({"x": target}, len(made), form.size)["x"], settings["penalty_weight"])

    judging = Learner(critic_loss, Optimiser(critic, (0.5, 0.99)))
    drawing = Learner(
        lambda: critic(generator(latents, True)).mean() / 784, Optimiser(generator, (0.5, 0.99), muon=False)
    )
    seconds, turns = 0.0, 0
    for share in (0.1, 0.5, 1):
        while (done := seconds / (60 * options.minutes)) < share:
            began, factor = time.monotonic(), min(1, 1.5 * (1 - done))
            for _ in range(4):
                judging.run(CRITIC_TURNS, settings["learning_rate"] * factor)
                latents.normal_()
                drawing.run(1, rate * factor)
            drawing.recent(1).item()
            seconds, turns = seconds + time.monotonic() - began, turns + 4
        with torch.no_grad():
            samples = torch.cat([generator(z, True) for z in torch.randn(SAMPLES, LATENTS, device=device).split(1000)])
            before = generator(latents.normal_(), True)
            wanted = -critic.gradient(before)
        drawing.run(1, rate * max(factor, 0.1))
        with torch.no_grad():
            cosine = F.cosine_similarity((generator(latents, True) - before).flatten(1), wanted.flatten(1)).mean()
        report(f"WGAN-GP, rate {rate}", turns * CRITIC_TURNS, seconds, samples, f"misalignment cosine {cosine:.2f}")


for case in options.cases:
    path = options.data / "small" / f"{case}.npz"
    target = load_examples(path, print).patches.to(device)
    real = features(torch.from_numpy(np.load(path)["test"])[:, None] / 127.5 - 1)
    print(f"{case}: {len(real)} test images; training images score {fid(real, features(target[:SAMPLES])):.2f}")
    # A first, tiny run, so that no timed one pays for loading kernels.
    ttc_tools.train(target=path, task="generate", steps=1, iterations=40, device=device)
    for steps in options.steps:
        spent = Spent()
        stack = ttc_tools.train(
            target=path, task="generate", minutes=options.minutes, steps=steps, device=device, observer=spent
        )
        run_ttc(stack, spent)
    for generator_rate in options.rates:
        run_wgan(stack, generator_rate)
