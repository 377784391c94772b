"""What each departure from the paper gains: pairs of equally long CPU runs that differ in that one thing."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from scoring import arguments, images, psnr, with_noise
from timing import race

import ttc_tools
from ttc_tools.evaluation.unpaired import evaluate_folders
from ttc_tools.tasks.denoise.recipe import Recipe
from ttc_tools.training import presets
from ttc_tools.transport.critic import Critic

BRIEF_PLAIN = {"plain": True, "learning_rate": 6e-3}  # what suits two minutes of one core


def changed(**method):
    """Lays settings over every preset."""
    return patch.object(presets, "_ROWS", presets._ROWS | {" ": method})


@contextmanager
def without_w1_stage():
    """Refinement gets all of the time, and starts from critics as they are initialised."""
    honest = Recipe.stages

    def stages(recipe, run):
        for _ in range(run.settings.steps):
            run.stack.append(critic := type(run.critic)(run.stack.architecture), 0.05)
            critic.initialise()
            run.position.w1.append(0.0)
        return honest(recipe, run)[run.settings.steps :]

    with patch.object(Recipe, "stages", stages):
        yield


def trained(source, target, **settings):
    return ttc_tools.train(source, target, minutes=options.minutes, device="cpu", from_bundle="scratch", **settings)


def on_crops(sigma="25.5", **settings):
    model, clean = (
        trained(None, data / "bsds500/train", degrade=f"noise:{sigma}", **settings),
        images(data / "bsds500/test-crops", 2),
    )
    levels = [25.5] if sigma == "25.5" else [10, 25.5, 50]
    return [psnr([model.apply(x) for x in with_noise(clean, level, saved=True)], clean) for level in levels]


def plain(**method):
    with changed(**method):
        return on_crops(steps=10, **{name: value for name, value in BRIEF_PLAIN.items() if name not in method})


def without_w1():
    with without_w1_stage():
        return on_crops()


def without_estimator():
    with patch("ttc_tools.tasks.denoise.training.architectures._has_estimator", lambda _: False):
        return on_crops("5-55")


def camera(**settings):
    model = trained(data / "camera/noisy", data / "camera/clean", task="denoise", **settings)
    return psnr([model.apply(x) for x in images(data / "camera/test-noisy")], images(data / "camera/test-clean"))


def style(**method):
    with changed(**method):
        model = trained(data / "photos/train", data / "monet", task="translate", steps=10, refine_iterations=0)
    return evaluate_folders(model, data / "photos/test", data / "monet").rows[-1]


def closed_form():
    critic, x = ttc_tools.load("monet", "cpu").stack.critic(0), torch.randn(1, 3, 512, 512)
    with torch.no_grad():
        return race({"closed form": lambda: critic.gradient(x), "autograd": lambda: Critic.gradient(critic, x)}, 9)


CASES = {
    "plain": plain,
    "paper-critic": lambda: plain(critic="Lunz", crop_size=64, patch_size=0, batch_size=8, learning_rate=1e-3),
    "no-pool": lambda: plain(fresh_samples=True, patch_size=0),
    "adam": lambda: plain(muon=False),
    "pairs": lambda: on_crops(refine_iterations=0, steps=10),
    "refined": on_crops,
    "no-w1-stage": without_w1,
    "estimator": lambda: on_crops("5-55"),
    "no-estimator": without_estimator,
    "camera": camera,
    "camera-plain": lambda: camera(**BRIEF_PLAIN),
    "style": style,
    "no-priming": lambda: style(priming=()),
    "closed-form": closed_form,
}
parser = arguments(__doc__, CASES)
parser.add_argument("--minutes", type=float, default=2, help="for each run")
options = parser.parse_args()
data = options.data
for case in options.cases:
    print(case, CASES[case](), flush=True)
