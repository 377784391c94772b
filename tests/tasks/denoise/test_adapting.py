"""Training on a user's own images: from a bundle, with no target, from pairs, and keeping the better."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from samples import RESTORER, Notes, StopAt, folder, noisy, photo, pieces, psnr, random_model, same_weights
from scipy import ndimage

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.ops.filters import gaussian_blur
from ttc_tools.tasks.denoise.adaptation.banding import column_offsets
from ttc_tools.tasks.denoise.adaptation.noise_fit import fit_noise_model
from ttc_tools.tasks.denoise.adaptation.noise_synthesis import add_fitted_noise
from ttc_tools.tasks.denoise.adaptation.real_pairs import align_views
from ttc_tools.tasks.denoise.adaptation.sure import errors_on_source
from ttc_tools.tasks.denoise.training import checks, review
from ttc_tools.tasks.denoise.training.pairs import Pairs
from ttc_tools.training import clock
from ttc_tools.training.corpus import Corpus

CAT = photo("chelsea")[40:232, 100:356]
BRIEF = {"device": "cpu", "iterations": 1, "refine_iterations": 4, "batch_size": 2, "crop_size": 32}
LONGER = BRIEF | {"refine_iterations": 40, "learning_rate": 2e-3}


def patches(images):
    return torch.from_numpy(np.stack(list(images))).movedim(-1, 1) / 127.5 - 1


def streaked(image, seed=0):
    """Noise that the built-in bundle has never met."""
    white = np.random.default_rng(seed).normal(0, 7, image.shape)
    return (image + sum(np.roll(white, (step, step), (0, 1)) for step in range(5))).clip(0, 255).astype(np.uint8)


def correlation(x, down, across):
    return ((x * x.roll((down, across), (2, 3))).mean() / x.square().mean()).item()


def made_like(source, denoiser, level):
    flat = torch.full((96, source.shape[1], 96, 96), level)
    return (
        add_fitted_noise(flat, fit_noise_model(source, denoiser.stack), Corpus(source, source, eight_bit=False))[0]
        - flat
    )


@pytest.fixture
def scenes():
    torch.manual_seed(0)
    return gaussian_blur(patches(pieces(12, 192)), 4)[:, :1]


def test_learned_noise_has_the_sources_correlation_size_and_dependence_on_brightness(scenes, denoiser):
    grain = gaussian_blur(torch.randn_like(scenes), 0.8)
    source = scenes + grain / grain.std() * 0.05 * (scenes + 1.2).sqrt()
    dim, bright = (made_like(source, denoiser, level) for level in (-0.7, 0.4))
    assert bright.std() / dim.std() == pytest.approx((1.6 / 0.5) ** 0.5, rel=0.2)
    assert bright.std() == pytest.approx(0.05 * 1.6**0.5, rel=0.15)
    assert correlation(bright, 0, 1) == pytest.approx(correlation(grain, 0, 1), abs=0.06)


def test_learned_noise_keeps_its_direction(denoiser):
    torch.manual_seed(0)
    made = made_like(patches(streaked(piece, n) for n, piece in enumerate(pieces(9, 192))), denoiser, 0.0)
    assert correlation(made, 1, 1) > 0.6 > 0.2 > abs(correlation(made, 1, -1))


def test_texture_is_not_learned_as_noise(denoiser):
    torch.manual_seed(0)
    source = patches(noisy(photo("gravel")[at : at + 192, at : at + 192, None], 4) for at in (0, 100, 200, 300))
    assert made_like(source, denoiser, 0.0).std() * 127.5 == pytest.approx(4, rel=0.3)


def test_bands_are_found_and_skewed_noise_is_not_taken_for_them(scenes):
    bands = 0.05 * torch.randn(len(scenes), 1, 1, 192)
    found = column_offsets(scenes + bands + 0.05 * torch.randn_like(scenes))
    assert (found - bands).std() < 0.4 * bands.std()
    assert not column_offsets(scenes + 0.1 * torch.empty_like(scenes).exponential_()).any()


def test_the_source_alone_ranks_denoisers_as_the_truth_does(denoiser):
    torch.manual_seed(0)
    source, timid, harsh = (
        patches(noisy(piece, 15) for piece in pieces(6, 128)),
        *(ttc_tools.load("denoise", "cpu") for _ in "ab"),
    )
    del timid.stack.step_sizes[1:]
    harsh.stack.estimator.detail_output.bias.add_(1)
    best, *others = errors_on_source([denoiser.stack, timid.stack, harsh.stack, None], source)
    assert min(others) > 1.2 * best


def test_noisy_images_alone_teach_a_new_noise(denoiser, ttc):
    folder(Path("shots"), (streaked(piece, n) for n, piece in enumerate(pieces(6, 200))))
    options = [word for name, value in LONGER.items() for word in (f"--{name.replace('_', '-')}", value)]
    run = ttc("train", "--source", "shots", *options)
    assert run.out == "ttc denoise IMAGE --bundle shots-denoiser.safetensors\n", run.err
    assert "dB with the starting bundle" in run.err
    assert Image.open("shots-denoiser.preview.png").height == 3 * 194
    model, given = ttc_tools.load("shots-denoiser.safetensors", "cpu"), streaked(CAT, 9)
    assert psnr(model.apply(given), CAT) > psnr(denoiser.apply(given), CAT) + 0.5
    assert model.manifest.settings["starting_bundle"] == denoiser.manifest.sha256[:16]


@pytest.mark.parametrize(
    ("blend_gain", "full_gain", "share"), [(0.2, 0.2, 0), (1, 1.2, 0.4), (1, 2, 1)], ids=["doubtful", "fair", "large"]
)
def test_an_estimated_gain_must_be_clear_to_be_trusted(blend_gain, full_gain, share, denoiser, monkeypatch):
    def weights(stack):
        return torch.cat([each.flatten() for each in stack.state_dict().values()])

    def errors(stacks, source):
        trained.append(weights(stacks[2]))
        return [10 ** (-gain / 10) for gain in (-9, 0, full_gain, blend_gain)]

    trained, start = [], weights(denoiser.stack)
    monkeypatch.setattr(review, "errors_on_source", errors)
    model = ttc_tools.train(folder(Path("shots"), map(noisy, pieces(3, 200))), **BRIEF, learning_rate=0.01)
    assert (weights(model.stack) - start).norm() / (trained[0] - start).norm() == pytest.approx(share, abs=0.05)


def test_one_deep_file_is_enough_and_a_stopped_run_ends_alike(monkeypatch):
    monkeypatch.setattr(clock, "CHECKPOINT_SECONDS", 0)
    tifffile.imwrite("one.tif", np.random.default_rng(0).poisson(photo()[:200, :200, 1] * 4.0 + 9).astype(np.uint16))
    settings = BRIEF | {"refine_iterations": 12}
    for label in ("refining", "refining with the noise learned again"):
        with pytest.raises(KeyboardInterrupt):
            ttc_tools.train("one.tif", output="b", resume=True, observer=StopAt(label), **settings)
    with pytest.raises(TtcError, match="starting bundle has changed"):
        ttc_tools.train("one.tif", output="b", resume=True, from_bundle="scratch", **settings)
    resumed = ttc_tools.train("one.tif", output="b", resume=True, **settings)
    assert resumed.manifest == ttc_tools.train("one.tif", **settings).manifest


def test_pairs_may_differ_in_gain_offset_depth_and_place(denoiser):
    Path("long").mkdir()
    folder(Path("short"), (streaked(piece, n) for n, piece in enumerate(pieces(5, 160))))
    for index, piece in enumerate(pieces(5, 160)):
        tifffile.imwrite(f"long/{index}.tif", np.roll(piece, 1, 1) * np.uint16(9) + 700, photometric="rgb")
    notes, given = Notes(), streaked(CAT, 9)
    model = ttc_tools.train("short", "long", paired=True, observer=notes, **LONGER)
    assert any(note.startswith("Held-out pairs") for note in notes)
    assert psnr(model.apply(given), CAT) > psnr(denoiser.apply(given), CAT) + 0.5


@pytest.mark.parametrize(
    ("words", "others"),
    [
        ("do not show the same scene", lambda: (noisy(np.full((128, 128, 3), 99), seed=n) for n in range(3))),
        ("differ in size", lambda: pieces(3, 100)),
        ("no image of the same name", lambda: pieces(2)),
        ("the same images", lambda: pieces(3)),
    ],
)
def test_folders_that_are_not_pairs_are_refused(words, others):
    with pytest.raises(TtcError, match=words):
        ttc_tools.train(folder(Path("a"), pieces(3)), folder(Path("b"), others()), paired=True, **BRIEF)


def test_a_time_series_gives_pairs_where_it_is_still(denoiser):
    scene = ndimage.gaussian_filter(photo()[100:292, 100:292, 1], 1)
    frames = np.stack([noisy(scene, seed=n) for n in range(6)])
    tifffile.imwrite("series.tif", frames, imagej=True, metadata={"axes": "TYX"})
    notes = Notes()
    ttc_tools.train("series.tif", observer=notes, **BRIEF)
    assert any(note.startswith("Held-out pairs") for note in notes)
    own, still, changed = patches(noisy(each, seed=n)[..., None] for n, each in enumerate((scene, scene, scene.T)))
    views = torch.stack([torch.cat([own, other]).repeat_interleave(3, 0) for other in (still, changed)])
    kept = align_views(views, denoiser.stack, trusted=False)
    assert len(kept) == 1
    assert (kept[0, 3] - still).std() < 0.03


def test_a_target_that_teaches_nothing_is_caught(denoiser):
    flat, notes = folder(Path("flat"), (np.full((128, 128, 3), 40 * n + 30, np.uint8) for n in range(5))), Notes()
    settings = LONGER | {"learning_rate": 1.2e-2, "output": "b.safetensors"}
    model = ttc_tools.train(target=flat, degrade="noise:25", observer=notes, **settings)
    assert any("starting bundle is kept" in note for note in notes), notes
    assert same_weights(model, denoiser)
    (rejected,) = Path().glob("b.rejected-*.safetensors")
    assert any(rejected.name in note for note in notes)
    assert not same_weights(ttc_tools.load(rejected, "cpu"), denoiser)


def test_one_ruined_patch_does_not_outweigh_a_gain_on_forty():
    clean = torch.zeros(41, 3, 8, 8)
    before, after = clean + 0.02, clean + 0.015
    after[0] = 0.5
    assert checks.typical_error(None, Pairs(after, clean)) < checks.typical_error(None, Pairs(before, clean))


@pytest.mark.parametrize("steps", [2, 5])
def test_a_bundle_is_adapted_to_any_number_of_steps(steps, folders, denoiser):
    model = ttc_tools.train(target=folders.clean, degrade="noise:25", steps=steps, **BRIEF | {"learning_rate": 1e-9})
    assert model.steps == steps
    assert psnr(model.apply(noisy(CAT)), denoiser.apply(noisy(CAT), steps)) > 55


def test_any_bundle_can_be_started_from(folders):
    random_model(RESTORER).save("blur.safetensors")
    model = ttc_tools.train(target=folders.clean, degrade="blur:1", from_bundle="blur.safetensors", **BRIEF)
    assert (model.manifest.architecture, model.steps) == (RESTORER, 3)
    assert "blur.safetensors" not in repr(model.manifest)
    notes = Notes()
    style = ttc_tools.train(
        folders.clean, folders.noisy, from_bundle="monet", steps=2, iterations=2, device="cpu", observer=notes
    )
    assert style.manifest.architecture == ttc_tools.load("monet", "cpu").manifest.architecture
    assert any("with the starting bundle" in note for note in notes)


def test_a_run_from_scratch_says_that_the_built_in_bundle_is_better(folders):
    notes = Notes()
    ttc_tools.train(
        target=folders.clean,
        degrade="noise:25",
        from_bundle="scratch",
        steps=2,
        observer=notes,
        **BRIEF | {"iterations": 10},
    )
    assert any("built-in bundle is better" in note for note in notes)


def test_a_source_that_is_all_texture_keeps_the_starting_bundle(denoiser):
    Image.fromarray(noisy(photo("grass"), 6)).save("grass.png")
    assert same_weights(ttc_tools.train("grass.png", **BRIEF | {"refine_iterations": 12}), denoiser)
