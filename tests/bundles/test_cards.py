"""The commands that the built-in bundles' cards give."""

import re
from pathlib import Path

import pytest
from samples import folder, pieces

import ttc_tools
from ttc_tools.bundles.names import built_in


@pytest.mark.parametrize("name", ["monet"])
def test_a_cards_command_makes_a_bundle_like_its_own(name, ttc, resnet):
    card = built_in()[name].with_suffix(".md").read_text(encoding="utf-8")
    (command,) = re.findall(r"^    ttc (train .*)", card, re.MULTILINE)
    shipped = ttc_tools.load(name, "cpu").manifest
    counts = {key: int(count) for key, count in re.findall(r"--([\w-]*iterations) (\d+)", command)}
    assert counts == {key: shipped.settings[key.replace("-", "_")] for key in ("iterations", "refine-iterations")}

    for side in ("photos", name):
        folder(Path(side), pieces(20))
    run = ttc(*re.sub(r"iterations \d+", "iterations 1", command).split(), "-o", "made")
    assert run.code == 0, run.err
    made = ttc_tools.load("made", "cpu").manifest
    assert (made.shapes(), made.phases, made.priming) == (shipped.shapes(), shipped.phases, shipped.priming)
    differing = {key for key, value in shipped.settings.items() if made.settings[key] != value}
    assert differing <= {"iterations", "refine_iterations", "minibatches", "source_images", "target_images"}
