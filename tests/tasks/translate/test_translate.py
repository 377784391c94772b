"""Styles from one picture, their colours and strokes, and steady animations."""

from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from samples import TRANSLATOR, photo, pieces, random_model
from scipy import ndimage

import ttc_tools
from ttc_tools.model import Model
from ttc_tools.tasks.translate.distance import best_steps
from ttc_tools.tasks.translate.enlarging import enlarge_painting
from ttc_tools.tasks.translate.options import Options
from ttc_tools.tasks.translate.painting import Painter
from ttc_tools.tasks.translate.palette import Palette
from ttc_tools.trainer import styles

CAT = photo("chelsea")[40:232, 100:356]


def blue_canvas(seed=0):
    strokes = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(160, 160, 1)), (0.7, 4, 0))
    light = np.linspace(0.25, 1.3, 160)[:, None, None] + 0.12 * strokes / strokes.std()
    return (light * [60, 110, 190]).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def monet():
    return ttc_tools.load("monet", "cpu")


@pytest.fixture(scope="module")
def blue(tmp_path_factory):
    Image.fromarray(blue_canvas()).save(path := tmp_path_factory.mktemp("style") / "blue.png")
    return ttc_tools.train(target=path, steps=2, iterations=25, batch_size=4, crop_size=32, device="cpu")


def without_final_palette(model, **changes):
    tensors = {name: tensor for name, tensor in model._tensors.items() if name != "final_palette.table"}
    return Model(replace(model.manifest, final_palette=False, **changes), tensors, "cpu")


def test_one_picture_gives_its_colours_and_the_direction_of_its_strokes(blue):
    assert 1 <= blue.manifest.recommended_steps <= 2
    for colour in (0, 128, 255, (224, 172, 140)):
        result = blue.apply(np.full((96, 96, 3), colour, np.uint8)).astype(float)
        red, green, most = result.mean((0, 1))
        assert red < green < most
    assert np.diff(result, axis=0).std() > 1.2 * np.diff(result, axis=1).std()


def test_one_picture_leaves_the_photo_some_of_its_light_and_shade(blue):
    def contrast(model):
        return model.apply(np.ones((48, 48, 3))).mean() - model.apply(np.zeros((48, 48, 3))).mean()

    held, unheld = without_final_palette(blue), without_final_palette(blue, held_light=0)
    assert contrast(held) == pytest.approx(0.65 + 0.35 * contrast(unheld), abs=0.02)
    assert contrast(blue) > contrast(unheld)


def test_one_picture_leaves_few_hues_that_it_does_not_have(blue):
    def stray(model):
        result, paint = model.apply(CAT).reshape(-1, 3).astype(float), np.array([60, 110, 190])
        return np.linalg.norm(np.cross(result, paint / np.linalg.norm(paint)), axis=1).mean()

    assert stray(blue) < 0.5 * stray(without_final_palette(blue))


@pytest.mark.parametrize("ground", [(240, 200, 120), (70, 40, 110)])
def test_ordinary_photos_come_out_as_light_and_as_vivid_as_the_whole_painting(ground):
    canvas = np.kron(np.ones((2, 2, 1)), blue_canvas()).astype(np.uint8)
    canvas[:50] = canvas[-50:] = ground  # Few crops reach these.
    Image.fromarray(canvas).save("painting.png")
    model = ttc_tools.train(target="painting.png", steps=1, iterations=2, batch_size=2, crop_size=32, device="cpu")
    results = np.stack([model.apply(piece) for piece in pieces(30)])
    assert results.mean() == pytest.approx(canvas.mean(), abs=8)
    assert results.std(3).mean() > 0.9 * canvas.std(2).mean()


def test_a_style_that_is_turned_down_is_saved_whole_and_the_starting_one_is_kept_whole(blue, monkeypatch):
    monkeypatch.setattr("ttc_tools.tasks.translate.recipe.Recipe._improves", lambda *_: False)
    Image.fromarray(blue_canvas()[..., ::-1]).save("orange.png")
    blue.save("blue")
    brief = {"iterations": 2, "batch_size": 2, "crop_size": 32, "device": "cpu"}
    kept = ttc_tools.train(target="orange.png", from_bundle="blue", output="new", **brief)
    assert np.array_equal(kept.apply(CAT), blue.apply(CAT))
    (rejected,) = Path().glob("new.rejected-*")
    assert ttc_tools.load(rejected, "cpu").manifest.palettes == ["palette", "final_palette"]


def test_a_painting_of_one_tone_does_not_hide_the_subject():
    palette, greys = Palette(), torch.linspace(-1, 1, 256).expand(1, 3, 4, 256)
    palette.fit_final(greys, torch.full_like(greys, 0.8))
    assert palette(greys).mean() > 0.5
    assert palette(greys).std() > 0.25 * greys.std()


@pytest.mark.parametrize("change", [{"resume": True, "steps": 2}, {"from_bundle": "first", "overwrite": True}])
def test_training_goes_on_from_a_style_with_a_final_palette(change):
    Image.fromarray(blue_canvas()).save("blue.png")
    brief = {"target": "blue.png", "steps": 1, "iterations": 2, "batch_size": 2, "crop_size": 32, "device": "cpu"}
    ttc_tools.train(output="first", **brief)
    ttc_tools.train(output="first", **brief | change)
    assert ttc_tools.load("first", "cpu").manifest.palettes == ["palette", "final_palette"]


def test_the_photos_colours_can_be_kept(blue):
    def broad(image):
        return ndimage.gaussian_filter(image.astype(float), (8, 8, 0))

    kept = blue.apply(CAT, keep_colours=True)
    assert np.abs(broad(kept) - broad(CAT)).mean() < 3 < 20 < np.abs(broad(blue.apply(CAT)) - broad(CAT)).mean()
    assert np.abs(kept - CAT.astype(float)).mean() > 2


def test_a_palette_between_like_pictures_changes_little_and_stays_smooth():
    photos, palette = torch.from_numpy(np.stack(list(pieces(30)))).movedim(-1, 1) / 127.5 - 1, Palette()
    palette.fit(photos, photos)
    assert (palette(photos) - photos).abs().mean() < 0.06
    greys = palette(torch.linspace(-1, 1, 256).expand(1, 3, 1, 256)).mean(1).diff()
    assert 0 <= greys.min() <= greys.max() < 4 * 2 / 255


def test_the_recommended_steps_are_the_default_and_the_rest_can_be_reached():
    whole = random_model(TRANSLATOR, "translate")
    model = Model(replace(whole.manifest, recommended_steps=2), whole._tensors, "cpu")
    assert np.array_equal(model.apply(CAT), whole.apply(CAT, 2))
    assert np.array_equal(model.apply(CAT, 30), whole.apply(CAT))


def test_steps_are_not_recommended_if_they_gain_nothing_or_dissolve_the_subject():
    photos = torch.from_numpy(np.stack(list(pieces(3)))).movedim(-1, 1) / 127.5 - 1
    assert best_steps(photos, [photos] * 5, [0.2, 0.1, 0.05, -0.01, 0.002]) == 3
    assert best_steps(photos, [photos, photos, photos.flip(2), photos], [0.1] * 4) == 2


def test_large_strokes_are_not_blurred(monet):
    def finest(image):
        grey = image.mean(2)
        return ndimage.laplace(grey).std() / (grey - ndimage.gaussian_filter(grey, 6)).std()

    sky = Image.new("RGB", (256, 256), (120, 160, 210))
    stretched = monet.apply(sky.resize((64, 64)), 6).resize(sky.size, Image.Resampling.BICUBIC)
    assert finest(np.asarray(monet.apply(sky, 6, stroke=4))) > 2 * finest(np.asarray(stretched))


def test_tiles_leave_no_seam_in_enlarged_paint(monet):
    whole, tiled = (monet.apply(CAT / 255, 2, stroke=3, tile=tile) for tile in (640, 96))
    np.testing.assert_allclose(tiled, whole, atol=1e-3)


@pytest.mark.parametrize("pace", [3, 13])
def test_the_paint_follows_a_pan(pace, monet):
    frames = np.stack([photo("rocket")[100:260, left : left + 200] for left in range(150, 150 + 4 * pace, pace)])
    painted = monet.apply(frames, 10, axes="TYXS").astype(float)
    assert np.abs(painted[1:, :, :-pace] - painted[:-1, :, pace:]).mean() < 2
    assert np.diff(painted[-1], axis=1).std() > 0.8 * np.diff(monet.apply(frames[-1], 10).astype(float), axis=1).std()


def test_nothing_is_carried_across_a_cut(monet):
    dark, light = CAT // 4, photo("rocket")[:192, :256] // 4 + 190
    after, after_another = (monet.apply(np.stack([x, light]), 6, axes="TYXS")[1] for x in (dark, dark[::-1] // 2))
    assert np.array_equal(after, after_another)
    assert np.abs((after.astype(float) - monet.apply(light, 6)).mean((0, 1))).max() < 0.5


def test_a_style_is_learned_once_for_the_same_picture_under_any_name(ttc, refused, monkeypatch):
    runs = []

    def brief(target, minutes, steps, **options):
        runs.append(target)
        return ttc_tools.train(target=target, steps=1, iterations=2, crop_size=32, **options)

    monkeypatch.setattr(styles, "train", brief)
    Image.fromarray(CAT).save("cat.png")
    Image.fromarray(blue_canvas()).save("blue.png")
    refused("cannot read", "translate", "dog.png", "--style", "blue.png")
    refused("stroke must be", "translate", "cat.png", "--style", "blue.png", "--stroke", 99)
    refused("no such picture", "translate", "cat.png", "--style", "red.png")
    refused("not both", "translate", "cat.png", "--style", "blue.png", "--bundle", "monet")
    with pytest.raises(ttc_tools.TtcError, match="too busy or too slow"):
        ttc_tools.style("blue.png", "cpu")
    assert not styles.cached_path(Path("blue.png")).exists()
    runs.clear()
    monkeypatch.setattr(styles, "_LEAST_MINIBATCHES", 2)
    assert ttc("translate", "cat.png", "--style", "blue.png", "--keep-colours").out == "cat_translated.png\n"
    Path("blue.png").rename("moved.png")
    assert ttc("translate", "cat.png", "--style", "moved.png", "-o", "again.png").code == 0
    assert len(runs) == 1
    Image.fromarray(blue_canvas(1)).save("moved.png")
    assert ttc_tools.style("moved.png", "cpu").manifest.palette
    assert len(runs) == 2
    styles.cached_path(Path("moved.png")).write_bytes(b"damaged")
    assert ttc_tools.style("moved.png", "cpu").manifest.palette
    assert len(runs) == 3
    assert ttc_tools.load(styles.cached_path(Path("moved.png"))).task == "translate"


def test_an_enlarged_stroke_has_a_crisp_edge_and_no_halo(monet):
    stroke, photo_behind = (torch.arange(32) > 15).float().expand(1, 3, 32, 32) - 0.5, torch.zeros(1, 3, 128, 128)
    painter = Painter(monet.stack, monet.manifest.priming, 0, Options())
    across = enlarge_painting(painter, stroke, photo_behind, 640).mean((0, 1, 2))
    assert across.diff().max() > 0.3
    assert across.abs().max() < 0.6
