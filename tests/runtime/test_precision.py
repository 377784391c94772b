"""What a GPU does, as far as the CPU can stand in for one."""

import contextvars
import time

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TRANSLATOR, folder, noisy, photo, pieces, psnr, random_model
from torch.overrides import TorchFunctionMode

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.batch import workers
from ttc_tools.batch.runner import BatchError
from ttc_tools.runtime import precision

CAT = photo("chelsea")[40:168, 100:260]


def faint():
    """Noise of a few counts, in the shadows and the lights of a 16-bit scene."""
    truth = CAT[..., 1] + np.where(np.arange(160) < 80, 500.0, 60000.0)
    return np.rint(truth + np.random.default_rng(0).normal(0, 12, truth.shape)).astype(np.uint16), truth


class Tf32(TorchFunctionMode):
    """Rounds what goes into a convolution to ten bits, whenever cuDNN would."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        convolves = function in (torch.conv2d, torch.conv_transpose2d)
        if convolves and torch.backends.cudnn.conv.fp32_precision == "tf32":
            rounded = [((x.view(torch.int32) + 4096) & -8192).view(torch.float32) for x in arguments[:2]]
            arguments = *rounded, *arguments[2:]
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("kind", ["mixed", "auto"])
@pytest.mark.parametrize(("given", "truth"), [(noisy(CAT, 3), CAT), (noisy(CAT, 25), CAT), faint()])
def test_fewer_bits_cost_next_to_nothing(given, truth, kind, denoiser, monkeypatch):
    full = denoiser.apply(given, precision="full")
    monkeypatch.setattr(precision, "has_tf32", lambda _: kind == "auto")
    with Tf32() if kind == "auto" else torch.no_grad():
        result = denoiser.apply(given, precision=kind)
    assert not np.array_equal(result, full)
    assert psnr(full, truth) > psnr(given, truth) + 1
    assert psnr(result, truth) > psnr(full, truth) - 0.02


def test_a_style_takes_mixed_precision():
    model = ttc_tools.load("monet", "cpu")
    assert 35 < psnr(model.apply(CAT[:64, :64], precision="mixed"), model.apply(CAT[:64, :64])) < 100


class Crossings(TorchFunctionMode):
    """The most values that went to the host at once."""

    most = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if getattr(function, "__name__", "") in ("cpu", "numpy", "tolist", "__array__", "__dlpack__"):
            self.most = max(self.most, arguments[0].numel())
        return function(*arguments, **(options or {}))


def tensors():
    colour = torch.from_numpy(noisy(CAT[:48, :64])).permute(2, 0, 1)
    holed = colour.float() / 255
    holed[:, 5:9] = torch.nan
    photons = torch.poisson(torch.full((3, 48, 64), 0.2)).to(torch.uint16)
    return [
        (torch.stack([colour] * 3), None),
        (holed, None),
        (torch.cat([colour, colour[:1] // 99]), None),
        (photons, "TYX"),
    ]


@pytest.mark.parametrize("name", ["denoise", "monet"])
def test_a_tensors_pixels_never_go_to_the_host(name):
    model = ttc_tools.load(name, "cpu")
    for image, axes in tensors():
        with Crossings() as crossings:
            result = model.apply(image, 2, axes=axes)
            if name == "denoise":
                model.noise_map(image, axes)
        assert (result.shape, result.dtype) == (image.shape, image.dtype)
        assert crossings.most <= 9


@pytest.mark.parametrize("name", ["denoise", "monet"])
def test_small_images_are_batched_and_come_out_as_they_do_alone(name, monkeypatch):
    model, sizes = ttc_tools.load(name, "cpu"), []
    images = [
        torch.from_numpy(noisy(piece, 8 * n) / np.float32(255)).permute(2, 0, 1)
        for n, piece in enumerate(pieces(4, 64), 1)
    ]
    images.append(torch.ones(3, 64, 64))
    alone, honest = torch.stack([model.apply(image) for image in images]), model.stack.critic(0).gradient
    monkeypatch.setattr(model.stack.critic(0), "gradient", lambda x, *rest: sizes.append(len(x)) or honest(x, *rest))
    torch.testing.assert_close(model.apply(torch.stack(images)), alone, atol=2e-4, rtol=0)
    assert sizes == [4 if name == "denoise" else 5]


def test_threads_that_feed_a_device_give_each_file_its_own_result(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "leaves_cores_free", lambda _: True)
    model, images = random_model(TRANSLATOR, "translate"), list(pieces(9, 48))
    Image.fromarray(np.full((48, 48), 900, np.float32)).save(folder(tmp_path / "in", images) / "4a.tif")
    with pytest.raises(BatchError, match=r"1 of 10 files failed.*4a\.tif"):
        ttc_tools.process(model, "in", "out")
    for index, image in enumerate(images):
        assert psnr(Image.open(f"out/{index}.png"), model.apply(image)) > 70


def test_those_who_waited_are_served_together_and_only_the_one_at_fault_fails():
    from concurrent.futures import ThreadPoolExecutor

    calls = []

    def doubled(items):
        calls.append(items)
        while len(calls) == 1 and len(items) + len(gatherer._waiting) < 4:
            time.sleep(0.001)
        if 3 in items:
            raise TtcError("three")
        return [2 * item for item in items]

    gatherer = workers.Gatherer(doubled)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(gatherer, [item]) for item in range(4)]
    assert [future.result() for future in futures[:3]] == [[0], [2], [4]]
    assert isinstance(futures[3].exception(), TtcError)
    assert max(map(len, calls)) > 1


def test_overlapping_calls_leave_the_callers_flags_as_they_were(monkeypatch):
    monkeypatch.setattr(precision, "has_tf32", lambda _: True)
    cudnn, cpu = torch.backends.cudnn, torch.device("cpu")
    before = cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark
    calls = [(contextvars.Context(), precision.precision(cpu, mode)) for mode in ("full", "tf32")]
    for thread, call in calls:
        thread.run(call.__enter__)
    assert cudnn.conv.fp32_precision == "ieee"
    for thread, call in calls:
        thread.run(call.__exit__, None, None, None)
    assert (cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark) == before
