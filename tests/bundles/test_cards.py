"""The commands that the built-in bundles' cards give."""

import re
from pathlib import Path

import pytest
from samples import folder, pieces

import ttc_tools
from ttc_tools.bundles.names import built_in


def commands_on_card(name):
    card = built_in()[name].with_suffix(".md").read_text(encoding="utf-8")
    return re.findall(r"^    .*\bttc(?:_tools)? (train .*)", card, re.MULTILINE)


def differences(made, shipped):
    assert (made.shapes(), made.phases, made.priming) == (shipped.shapes(), shipped.phases, shipped.priming)
    differing = {key for key, value in shipped.settings.items() if made.settings[key] != value}
    return differing - {"minibatches", "source_images", "target_images"}


@pytest.mark.parametrize("name", ["monet"])
def test_a_styles_command_makes_a_bundle_like_its_own(name, ttc, resnet):
    (command,), shipped = commands_on_card(name), ttc_tools.load(name, "cpu").manifest
    counts = {key: int(count) for key, count in re.findall(r"--([\w-]*iterations) (\d+)", command)}
    assert counts == {key: shipped.settings[key.replace("-", "_")] for key in ("iterations", "refine-iterations")}

    for side in ("photos", name):
        folder(Path(side), pieces(20))
    run = ttc(*re.sub(r"iterations \d+", "iterations 1", command).split(), "-o", "made")
    assert run.code == 0, run.err
    assert differences(ttc_tools.load("made", "cpu").manifest, shipped) <= {"iterations", "refine_iterations"}


def test_the_denoisers_commands_make_a_bundle_like_its_own(ttc, denoiser):
    commands = commands_on_card("denoise")
    assert f"--minutes {denoiser.manifest.settings['minutes']:g} " in commands[-1]

    folder(Path("photos"), pieces(10))
    denoiser.save("denoise-0.2.0.safetensors")
    for command in commands:
        run = ttc(*re.sub(r"--minutes \d+", "--refine-iterations 1", command).split())
        assert run.code == 0, run.err
    made = ttc_tools.load("denoise.safetensors", "cpu").manifest
    assert differences(made, denoiser.manifest) <= {"minutes", "refine_iterations", "ranks", "starting_bundle"}
