import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from samples import GENERATOR, PAPER, RESTORER, TRANSLATOR, noisy, photo, psnr, python, random_model

import ttc_tools
from ttc_tools import TtcError

CAT = photo("chelsea")[40:232, 100:356]


@pytest.mark.parametrize("seed", range(30))
def test_any_shape_type_and_channel_count_comes_back_alike(seed, denoiser):
    chance = np.random.default_rng(seed)
    shape = (*([1, 1] if seed < 3 else chance.integers(1, 50, 2)), *[(), (1,), (2,), (3,), (4,)][seed % 5])
    dtype = np.dtype(chance.choice(["u1", "u2", ">u2", "i2", "i4", "u4", "f2", "f4", "f8"]))
    image = (chance.random(shape) * (1 if dtype.kind == "f" else np.iinfo(dtype).max)).astype(dtype)[::-1]
    original = image.copy()
    for model in (denoiser, random_model(replace(RESTORER, channels=1)), random_model(TRANSLATOR, "translate")):
        result = model.apply(image)
        assert (result.shape, result.dtype) == (image.shape, dtype)
        assert np.isfinite(result).all()
        assert np.array_equal(model.apply(image, steps=0), image)
        if shape[2:] in ((2,), (4,)):
            assert np.array_equal(result[..., -1], image[..., -1])
    assert np.array_equal(image, original)


def test_images_arrays_and_tensors_agree_in_any_grad_mode(denoiser):
    array = noisy(CAT[:64, :64])
    expected = denoiser.apply(array)
    assert np.array_equal(denoiser.apply(Image.fromarray(array)), expected)
    assert np.array_equal(denoiser.trajectory(array)[-1], expected)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad):
        with mode():
            assert np.array_equal(ttc_tools.load("denoise", "cpu").apply(tensor).permute(1, 2, 0), expected)
            assert np.array_equal(denoiser.apply(torch.stack([tensor.flip(1), tensor]))[1].permute(1, 2, 0), expected)


@pytest.mark.parametrize(("sigma", "gain"), [(5, 3), (25, 9), (50, 12)])
def test_the_built_in_denoiser_is_blind_and_improves_with_each_step(sigma, gain, denoiser):
    given = noisy(CAT, sigma)
    scores = [psnr(image, CAT) for image in (given, *denoiser.trajectory(given))]
    assert scores == sorted(scores)
    assert scores[-1] > scores[0] + gain
    assert psnr(denoiser.apply(given, sigma=sigma), CAT) == pytest.approx(scores[-1], abs=0.3)


def test_clean_pictures_are_left_alone(denoiser):
    assert psnr(denoiser.apply(CAT), CAT) > 42
    flat = np.full((40, 40), 7, np.uint8)
    assert np.array_equal(denoiser.apply(flat), flat)


@pytest.mark.parametrize("exposure", [1e-6, 1, 3e4])
def test_intensity_is_kept_in_dim_and_bright_regions(exposure, denoiser):
    photons = np.full((128, 256), 8.0)
    photons[:, 128:] = 200
    image = (np.random.default_rng(0).poisson(photons) * exposure).astype(np.float32)
    result = denoiser.apply(image)
    for half in (np.s_[:, :128], np.s_[:, 128:]):
        assert result[half].mean() == pytest.approx(image[half].mean(), rel=0.01)
        assert result[half].std() < 0.7 * image[half].std()


def test_values_that_are_not_finite_stay_where_they_are(denoiser):
    image = noisy(CAT[:64, :64]).astype(np.float32)
    image[5, 5], image[9, 9] = np.nan, np.inf
    assert np.array_equal(np.isfinite(denoiser.apply(image)), np.isfinite(image))


def test_strength_scales_the_effect(denoiser):
    image = noisy(CAT[:64, :64]) / 255
    np.testing.assert_allclose(denoiser.apply(image, strength=0.5), (image + denoiser.apply(image)) / 2, atol=1e-6)
    roughness = [np.diff(denoiser.apply(image, strength=strength), axis=0).std() for strength in (1, 2)]
    assert roughness[1] < roughness[0]


def test_a_translation_follows_its_seed_and_stroke():
    model = random_model(TRANSLATOR, "translate")
    assert np.array_equal(model.apply(CAT, seed=1), model.apply(CAT, seed=1))
    assert not np.array_equal(model.apply(CAT, seed=1), model.apply(CAT, seed=2))
    grey = np.full((128, 128, 3), 0.5)
    fine, coarse = (np.diff(model.apply(grey, stroke=stroke), axis=0).std() for stroke in (1, 4))
    assert coarse < fine / 2


def test_a_sample_depends_only_on_the_seed_and_its_number():
    model = random_model(GENERATOR, "generate")
    assert torch.equal(model.sample(3, seed=4), model.sample(40, seed=4)[:3])
    assert not torch.equal(model.sample(3, seed=4), model.sample(3, seed=5))


def test_running_out_of_memory_retries_with_smaller_tiles(monkeypatch):
    model = random_model()
    expected, honest = model.apply(CAT), model.stack.critic(0).gradient

    def cramped(x, *rest):
        if x.shape[2] * x.shape[3] > 170**2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return honest(x, *rest)

    monkeypatch.setattr(model.stack.critic(0), "gradient", cramped)
    assert psnr(model.apply(CAT), expected) > 70


@pytest.mark.parametrize(
    "image", [np.zeros((3, 9, 9)), np.zeros((0, 4)), np.zeros((4, 4), bool), torch.zeros(9, 9, 3), "a.png"]
)
def test_wrong_layouts_are_refused(image, denoiser):
    with pytest.raises(TtcError, match=r"must|expected"):
        denoiser.apply(image)


def test_floats_on_another_scale_are_refused_or_declared():
    model, image = random_model(TRANSLATOR, "translate"), CAT[:32, :32].astype(np.float32)
    with pytest.raises(TtcError, match="expects values from 0 to 1"):
        model.apply(image)
    np.testing.assert_allclose(model.apply(image, value_range=(0, 255)), 255 * model.apply(image / 255), atol=1e-2)


def test_the_stored_intensity_range_applies_to_deep_images():
    image = (CAT[:32, :32].astype(np.uint16)) * 16
    stored = random_model(intensity=(0, 4095 / 65535)).apply(image)
    assert np.abs(stored.astype(int) - random_model().apply(image, value_range=(0, 4095))).max() <= 1
    assert not np.array_equal(stored, random_model().apply(image))


@pytest.mark.parametrize("form", [RESTORER, TRANSLATOR, PAPER])
def test_a_network_can_be_moved_after_it_was_used(form):
    model, image = random_model(form), CAT[:32, :32] / 255
    before = model.apply(image)
    model.stack.to(torch.float64)
    assert model.stack.push(torch.zeros(1, 3, 16, 16, dtype=torch.float64)).dtype == torch.float64
    np.testing.assert_allclose(model.apply(image), before, atol=1e-4)
    assert model.stack.to("meta").push(torch.zeros(1, 3, 16, 16, dtype=torch.float64, device="meta")).is_meta
    assert model.device.type == "meta"


def test_an_image_of_the_critics_own_size_gets_the_plain_update():
    model, image = random_model(PAPER, "translate", priming=()), CAT[:16, :16] / np.float32(255)
    with torch.no_grad():
        expected = (model.stack.push(torch.from_numpy(image).permute(2, 0, 1)[None] * 2 - 1) + 1) / 2
    np.testing.assert_allclose(model.apply(image), expected[0].permute(1, 2, 0), atol=1e-5)


def test_loading_and_applying_change_nothing_for_the_process():
    script = """
import ctypes, numpy, pillow_heif, torch
ctypes.CDLL = None
def state():
    options = {name: value for name, value in vars(pillow_heif.options).items() if name.isupper()}
    return options, torch.get_rng_state().tolist(), torch.get_num_threads(), (torch.tensor(1e-30) * 1e-10).item()
before = state()
import ttc_tools
pillow_heif.from_bytes("RGB;16", (64, 64), numpy.random.bytes(64 * 64 * 6)).save("a.heic", bit_depth=12)
ttc_tools.process(ttc_tools.load("denoise", "cpu"), "a.heic")
print(state() == before)
"""
    run = python("-c", script)
    assert run.stdout == "True\n", run.stderr


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_masked_values_stay_and_influence_nothing(dtype, denoiser):
    values, mask = noisy(photo("camera")[100:196, 200:296]).astype(dtype), np.zeros((96, 96), bool)
    mask[:30, :40] = True
    first, second = (
        denoiser.apply(np.ma.masked_array(np.where(mask, fill, values), mask, fill_value=7)) for fill in (-9999, 500)
    )
    assert (first.dtype, first.fill_value, first.data[0, 0], second.data[0, 0]) == (dtype, 7, -9999, 500)
    assert np.array_equal(first.mask, mask)
    assert np.array_equal(first.compressed(), second.compressed())
    assert psnr(first.compressed(), photo("camera")[100:196, 200:296][~mask]) > 26
