import json
from pathlib import Path

import pytest
import torch
from samples import TRANSLATOR, folder, noisy, pieces, psnr, random_model

import ttc_tools
from ttc_tools.evaluation import unpaired
from ttc_tools.evaluation.paired import evaluate_pairs


def test_pairs_are_matched_by_name_and_scored_by_step(ttc, refused):
    clean = list(pieces(2, 64))
    folder(Path("clean"), clean, ".tif")
    folder(Path("noisy"), map(noisy, clean))
    arguments = ("eval", "-b", "denoise", "--source", "noisy", "--target", "clean")
    rows = json.loads(ttc(*arguments, "--json", "--plot", "plot.png").out)["rows"]
    assert [row["step"] for row in rows] == [0, 1, 2, 3, 4]
    assert rows[0]["psnr"] == pytest.approx(sum(psnr(noisy(image), image) for image in clean) / 2, abs=1e-3)
    assert rows[-1]["ssim"] > rows[0]["ssim"] + 0.2
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "PSNR" in ttc("eval", "-b", "denoise", "--degrade", "noise:25", "--target", "clean").out
    refused("--plain", *arguments, "--baseline")
    Path("clean/1.tif").unlink()
    refused("has no image of the same name", *arguments)


def test_the_baseline_denoises_with_the_first_critic(folders):
    model = ttc_tools.train(
        folders.noisy, folders.clean, plain=True, steps=1, iterations=120, crop_size=32, device="cpu"
    )
    report = evaluate_pairs(model, None, folder(Path("clean"), pieces(2, 48, seed=5)), ("noise:25",), baseline=True)
    assert report.baseline["psnr"] > report.rows[0]["psnr"] + 2


def test_fid_of_a_shift_is_its_square():
    features = torch.randn(200, 6)
    assert unpaired.fid(features, features + 0.5) == pytest.approx(6 * 0.25, abs=1e-4)


def test_unpaired_folders_are_scored_at_the_chosen_steps(folders, monkeypatch):
    colours = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    monkeypatch.setattr(unpaired, "_feature_network", lambda: colours)
    first, last = unpaired.evaluate_folders(
        random_model(TRANSLATOR, "translate"), folders.clean, folders.clean, [2]
    ).rows
    assert (first["step"], first["ssim_to_input"], last["step"]) == (0, 1, 2)
    assert first["fid"] == pytest.approx(0, abs=1e-6)
    assert last["ssim_to_input"] < 1
    assert unpaired.evaluate_folders(ttc_tools.load("mnist", "cpu"), None, folders.clean, [1]).images == 10
