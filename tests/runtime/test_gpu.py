"""What only a CUDA GPU can show."""

import numpy as np
import pytest
import torch
from samples import StopAt, noisy, photo, psnr, python

import ttc_tools
from ttc_tools.training import clock

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CAT = photo("chelsea")[40:232, 100:356]


@pytest.mark.parametrize("name", ["denoise", "monet"])
def test_a_model_moved_to_the_gpu_gives_the_cpus_result(name):
    model, image = ttc_tools.load(name, "cpu"), noisy(CAT) / 255
    expected = model.apply(image)
    assert model.to("auto").device.type == "cuda"
    np.testing.assert_allclose(model.apply(image, precision="full"), expected, atol=1e-3)
    assert psnr(255 * model.apply(image), 255 * expected) > 50


@pytest.mark.parametrize("precision", ["auto", "mixed"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16])
def test_a_batch_on_the_gpu_stays_there(dtype, precision, denoiser):
    model, images = ttc_tools.load("denoise", "cuda"), torch.from_numpy(noisy(CAT)).permute(2, 0, 1).to(dtype)[None]
    expected = denoiser.apply(images).double().numpy()
    result = model.apply(images.cuda(), precision=precision)
    assert (result.is_cuda, result.dtype) == (True, dtype)
    assert psnr(result.cpu().double().numpy(), expected) > 50


@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('high')",
    ],
)
def test_a_callers_precision_changes_nothing(setting, folders):
    script = f"""
import numpy, torch, ttc_tools
model, image = ttc_tools.load("denoise", "cuda"), numpy.random.default_rng(0).normal(0.5, 1e-4, (99, 99, 3))
before = model.apply(image)
{setting}
with torch.autocast("cuda"):
    print(numpy.array_equal(model.apply(image), before))
ttc_tools.train(*[{str(folders.clean)!r}] * 2, task="translate", steps=1, iterations=5)
print(torch.ones(9, 9, device="cuda").matmul(torch.ones(9, 9, device="cuda")).sum().item())
"""
    run = python("-c", script)
    assert run.stdout.split() == ["True", "729.0"], run.stderr


def test_a_run_goes_from_the_gpu_to_the_cpu_and_back(folders, monkeypatch):
    monkeypatch.setattr(clock, "CHECKPOINT_SECONDS", 0)
    settings = {"target": folders.clean, "degrade": "noise:25", "steps": 2, "iterations": 60, "refine_iterations": 200}
    settings["from_bundle"] = "scratch"
    for device, label in (("cuda", "step 2/2"), ("cpu", "refining")):
        with pytest.raises(KeyboardInterrupt):
            ttc_tools.train(output="b", resume=True, device=device, observer=StopAt(label), **settings)
    model = ttc_tools.train(output="b", resume=True, device="cuda", **settings)
    assert psnr(model.apply(noisy(CAT)), CAT) > 27
