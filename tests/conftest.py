import os
import sys
import tempfile
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from samples import folder, noisy, pieces

import ttc_tools
from ttc_tools.cli import main

# No test, and no process that one starts, may depend on the Hub or on what has been fetched from it.
_HUB_CACHE = tempfile.TemporaryDirectory()
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": _HUB_CACHE.name}


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for kind in ("DATA", "CONFIG"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp("own")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def denoiser():
    return ttc_tools.load("denoise", "cpu")


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    return SimpleNamespace(
        clean=folder(root / "clean", pieces()),
        noisy=folder(root / "noisy", (noisy(piece, seed=i) for i, piece in enumerate(pieces(seed=1)))),
    )


@pytest.fixture(scope="session")
def _random_resnet(tmp_path_factory):
    from torchvision.models import resnet18

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        save_file(resnet18().state_dict(), path := tmp_path_factory.mktemp("resnet") / "model.safetensors")
    return path


@pytest.fixture
def resnet(_random_resnet, monkeypatch):
    """Styles are refined, with random weights standing in for the cached ResNet-18."""
    monkeypatch.setattr("ttc_tools.bundles.hub.find_cached", {"timm/resnet18.a1_in1k": _random_resnet}.get)


@pytest.fixture
def ttc(monkeypatch, capsys):
    """Runs the command in this process, which saves importing torch each time."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ttc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def refused(ttc):
    def check(words, *arguments):
        run = ttc(*arguments)
        assert run.code == 1
        assert len(run.err.splitlines()) == 1, run.err
        assert words in run.err

    return check
