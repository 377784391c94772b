from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from msgspec.structs import replace
from samples import PAPER, noisy, photo, random_model

import ttc_tools
from ttc_tools.bundles.file import read_bundle, write_bundle
from ttc_tools.bundles.names import built_in


def batch(*images):
    return np.stack(images).transpose(0, 3, 1, 2) / np.float32(255)


def applied(model, images, **options):
    return model.apply(torch.from_numpy(images), **options).numpy()


def test_the_denoiser_runs_at_any_size_with_its_estimator(ttc, denoiser):
    assert ttc("export", "denoise", "d.onnx").out == "d.onnx\n"
    assert b"site-packages" not in Path("d.onnx").read_bytes()
    session, cat = onnxruntime.InferenceSession("d.onnx"), photo("chelsea")
    wide = np.hstack([noisy(cat[:70], sigma) for sigma in (10, 20, 30)])
    mixed = batch(noisy(cat[:99, :131]), cat[40:139, 100:231], 0 * cat[:99, :131])
    framed = np.pad(
        noisy(cat[:200, :300] * [1, 0.1, 0] + 9, [20, 2, 0]), [(700, 0), (600, 0), (0, 0)], constant_values=9
    )
    for images in (mixed, batch(framed), batch(wide), batch(wide.swapaxes(0, 1)[:700]), batch(noisy(cat[:3, :5]))):
        np.testing.assert_allclose(session.run(None, {"image": images})[0], applied(denoiser, images), atol=0.5 / 255)


def test_a_style_takes_its_seeded_noise(ttc):
    manifest, tensors = read_bundle(built_in()["monet"])
    tensors |= {"final_palette.table": tensors["palette.table"]}
    write_bundle(Path("held"), replace(manifest, held_light=0.5, final_palette=True), tensors)
    assert ttc("export", "held", "m.onnx", "--steps", 2).code == 0
    model, session = ttc_tools.load("held", "cpu"), onnxruntime.InferenceSession("m.onnx")
    for height, width in ((64, 96), (37, 51), (2, 1)):
        images = batch(photo()[:height, :width])
        (result,) = session.run(None, {"image": images, "noise": model.seeded_noise(height, width, seed=3)})
        np.testing.assert_allclose(result, applied(model, images, steps=2, seed=3), atol=0.5 / 255)


def test_what_cannot_be_exported_is_refused(refused):
    random_model(PAPER).save("paper")
    refused("one size only", "export", "paper", "a.onnx")
    refused("cannot be exported", "export", "mnist", "a.onnx")
    refused("use .onnx", "export", "denoise", "a.png")
    assert not Path("a.onnx").exists()


@pytest.mark.parametrize(
    ("module", "extra", "name", "start"),
    [
        ("rawpy", "raw", "a.NEF", b"II*\0"),
        ("astropy.io.fits", "science", "a.fits", b"SIMPLE  ="),
        ("mrcfile", "science", "a.mrc", b"x"),
        ("av", "video", "a.mp4", b"x"),
    ],
)
def test_a_missing_extra_is_named(module, extra, name, start, refused, monkeypatch):
    import sys

    Path(name).write_bytes(start)
    for each in (module, "onnx"):
        monkeypatch.setitem(sys.modules, each, None)
    refused(f'pip install "ttc-tools[{extra}]"', "denoise", name)
    refused('pip install "ttc-tools[onnx]"', "export", "denoise", "a.onnx")
