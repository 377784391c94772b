import sys
from types import SimpleNamespace

import pytest
from samples import folder, noisy, pieces

import ttc_tools
from ttc_tools.cli import main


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
