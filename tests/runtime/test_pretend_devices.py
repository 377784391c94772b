"""Every command, and Python's calls, on a pretend CUDA and a pretend MPS."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import torch._dynamo  # Imported under the pretence, it would take the stand-ins for torch's own.
from clips import clip
from PIL import Image
from pretend_device import pretending
from samples import folder, noisy, photo, pieces, psnr

import ttc_tools
from ttc_tools.ops.filters import resize

CLEAN = [photo("chelsea")[60:124, 120 + t : 200 + t] for t in range(3)]
NOISY = [noisy(frame, seed=seed) for seed, frame in enumerate(CLEAN)]
OLD_BUNDLES = sorted(Path(__file__).parents[1].glob("bundles/**/*.safetensors"))
BRIEF = "--batch-size 3 --crop-size 32 -o out.safetensors"


@pytest.fixture(params=["cuda", "mps"])
def kind(request):
    return request.param


@pytest.fixture(autouse=True)
def inputs():
    Image.fromarray(NOISY[0]).save("a.png")
    tifffile.imwrite("stack.tif", np.stack(NOISY)[..., 0] * np.uint16(200), imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite("counts.tif", np.random.default_rng(0).poisson(CLEAN[0][..., 0] / 200).astype("i4"))
    tifffile.imwrite("holes.tif", np.where(CLEAN[0][..., 0] < 60, np.nan, NOISY[0][..., 0]))
    clip("a.mkv", NOISY, "ffv1")
    folder(Path("clean"), pieces(4))
    folder(Path("many"), pieces(20))
    folder(Path("noisy"), (noisy(piece, seed=seed) for seed, piece in enumerate(pieces(4))))


@pytest.mark.parametrize(
    "command",
    [
        "denoise a.png --noise-map map.tif --residual rest.tif --sheet sheet.png --chroma 2",
        "denoise stack.tif counts.tif holes.tif a.mkv",
        "denoise a.png --sigma 20 --depth 16 --precision mixed",
        "translate a.png a.mkv --steps 2 --keep-colours",
        "generate --count 2 -o digits.png",
        "eval --bundle denoise --source noisy --target clean",
        f"train --target clean --degrade noise:any --refine-iterations 5 {BRIEF}",
        f"train --source noisy --refine-iterations 15 {BRIEF}",
        f"train --source noisy --target clean --paired --refine-iterations 5 {BRIEF}",
        f"train --target clean --degrade jpeg:20 --degrade blur:1 --refine-iterations 5 {BRIEF}",
        f"train --target clean --degrade noise:25 --plain --steps 2 --iterations 5 {BRIEF}",
        f"train --target many --task translate --steps 2 --iterations 5 --refine-iterations 5 {BRIEF}",
        f"train --target clean --task generate --steps 2 --iterations 5 {BRIEF}",
    ],
    ids=lambda command: command.removesuffix(BRIEF),
)
def test_a_command_keeps_the_devices_rules(command, kind, ttc, resnet):
    with pretending(kind) as pretence:
        run = ttc(*command.split())
    assert not pretence.faults, "\n".join(sorted(pretence.faults))
    assert run.code == 0, run.err
    assert pretence.operations > 100


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.float32])
def test_a_tensor_stays_on_its_device_and_gets_the_cpus_result(dtype, kind, denoiser):
    frames = torch.from_numpy(np.stack(NOISY)).to(dtype)
    with pretending(kind) as pretence:
        result = ttc_tools.load("denoise").apply(frames.to(kind), axes="TYXS")
        assert result.device.type == kind
        result = result.cpu()
    assert not pretence.faults, "\n".join(sorted(pretence.faults))
    assert psnr(result.double(), denoiser.apply(frames, axes="TYXS").double().numpy()) > 50


def test_a_strong_reduction_suits_cuda():
    ramp = torch.linspace(0, 1, 4000).expand(1, 1, 300, -1)
    with pretending("cuda") as pretence:
        small = resize(ramp.to("cuda"), 3, 10).cpu()
    assert not pretence.faults
    np.testing.assert_allclose(small[0, 0, 1, 2:-2], np.linspace(0.25, 0.75, 6), atol=1e-3)


def test_older_bundles_and_densities_keep_the_rules(kind):
    with pretending(kind) as pretence:
        ttc_tools.load("mnist").log_density(1, steps=1)
        for model in map(ttc_tools.load, OLD_BUNDLES):
            model.sample(1) if model.task == "generate" else model.apply(NOISY[0])
    assert len(OLD_BUNDLES) > 2
    assert not pretence.faults, "\n".join(sorted(pretence.faults))


@pytest.mark.parametrize(
    ("kind", "words", "mistake"),
    [
        ("cuda", "mixed devices", lambda x: x + torch.ones(2)),
        ("cuda", "NumPy", lambda x: x.numpy()),
        (
            "cuda",
            "reduction",
            lambda x: torch.nn.functional.interpolate(x.repeat(1, 1, 1, 50), 1, mode="bicubic", antialias=True),
        ),
        ("mps", "float64", lambda x: x.double()),
    ],
)
def test_the_pretence_notices_mistakes(kind, words, mistake):
    with pretending(kind) as pretence:
        mistake(torch.ones(2, device=kind))
    assert words in str(pretence.faults)
