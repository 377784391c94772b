import json
import random
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from samples import photo, random_model, same_weights

import ttc_tools
from ttc_tools import TtcError

KEPT = Path(__file__).parent / "version1"


@pytest.fixture
def bundle(tmp_path):
    random_model().save(tmp_path / "b.safetensors")
    return tmp_path / "b.safetensors"


def rewrite(path, change):
    with safe_open(path, "numpy") as file:
        manifest = json.loads(file.metadata()["ttc"])
    change(manifest)
    save_file({name: array.copy() for name, array in load_file(path).items()}, path, {"ttc": json.dumps(manifest)})


def refusal(path):
    with pytest.raises(TtcError) as error:
        ttc_tools.load(path, "cpu")
    assert "\n" not in str(error.value)
    return str(error.value)


def test_saved_equals_loaded(bundle):
    model, loaded = random_model(), ttc_tools.load(bundle, "cpu")
    assert loaded.manifest == model.manifest
    assert np.array_equal(loaded.apply(photo()[:40, :40] / 255), model.apply(photo()[:40, :40] / 255))


@pytest.mark.parametrize("task", ["denoise", "translate", "generate"])
@pytest.mark.parametrize("kept", [KEPT, KEPT.with_name("version2")])
def test_each_format_version_still_gives_its_output(kept, task):
    """These files are never regenerated: they stand for the bundles that users hold."""
    model, expected = ttc_tools.load(kept / f"{task}.safetensors", "cpu"), np.load(kept / "expected.npz")
    result = model.sample(2).numpy() if task == "generate" else model.apply(expected["input"])
    np.testing.assert_allclose(result, expected[task], atol=1e-4)


def test_a_kept_denoiser_that_pools_its_patches_still_gives_its_output():
    kept = KEPT.with_name("version3")
    model, expected = ttc_tools.load(kept / "denoise.safetensors", "cpu"), np.load(kept / "expected.npz")
    assert model.manifest.architecture.learned_pooling
    np.testing.assert_allclose(model.apply(expected["input"]), expected["denoise"], atol=1e-4)


@pytest.mark.parametrize("version", ["version2", "version3"])
def test_a_kept_style_with_palettes_and_a_recommended_step_still_gives_its_output(version):
    kept = KEPT.with_name(version)
    result = ttc_tools.load(kept / "palette.safetensors", "cpu").apply(np.load(kept / "expected.npz")["input"])
    np.testing.assert_allclose(result, np.load(kept / "expected-palette.npz")["result"], atol=1e-4)


def test_each_kind_of_wrong_file_is_named(bundle, tmp_path):
    (tmp_path / "cut").write_bytes(bundle.read_bytes()[:-9])
    assert "truncated" in refusal(tmp_path / "cut")
    (tmp_path / "flipped").write_bytes(bundle.read_bytes()[:-2] + b"\1\1")
    assert "altered" in refusal(tmp_path / "flipped")
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    assert "not a ttc bundle" in refusal(tmp_path / "foreign")
    rewrite(bundle, lambda manifest: manifest["architecture"]["layers"][1].update(width=4096))
    assert "do not match its manifest" in refusal(bundle)
    rewrite(bundle, lambda manifest: manifest.update(format_version=4, novelty=True))
    assert "newer" in refusal(bundle)


def test_damaged_bytes_are_always_refused(bundle):
    chance, whole = random.Random(0), bundle.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(chance.choice([header - 8, len(whole)]))] ^= 1 << chance.randrange(8)
        bundle.write_bytes(damaged[: chance.choice([None, None, chance.randrange(len(whole))])])
        assert refusal(bundle)


def test_damaged_manifest_fields_are_always_refused(bundle):
    chance, whole = random.Random(0), bundle.read_bytes()

    def damage(node):
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and node[key] and chance.random() < 0.8:
            damage(node[key])
        else:
            values = [None, -1, 7, 10**12, 1e300, float("nan"), "x\ny", [[]], {"a": 1}]
            node[key] = chance.choice([value for value in values if value != node[key]])

    for _ in range(300):
        bundle.write_bytes(whole)
        rewrite(bundle, damage)
        assert refusal(bundle)


def test_a_failed_save_leaves_the_old_bundle(bundle, monkeypatch):
    before = bundle.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(TtcError, match="No space left"):
        random_model(steps=1).save(bundle)
    assert bundle.read_bytes() == before
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("name", ["paper-dense", "paper-convolutional"])
def test_the_papers_critics_of_version_1_still_give_their_output(name):
    model, given = ttc_tools.load(KEPT / f"{name}.safetensors", "cpu"), np.load(KEPT / "expected.npz")["input"]
    np.testing.assert_allclose(model.apply(given), np.load(KEPT / "expected-paper.npz")[name], atol=1e-5)


@pytest.mark.parametrize("name", ["denoise", "translate", "generate", "paper-dense", "paper-convolutional"])
def test_a_version_1_bundle_is_saved_whole_in_todays_format(name):
    old = ttc_tools.load(KEPT / f"{name}.safetensors", "cpu")
    old.save("new.safetensors")
    new = ttc_tools.load("new.safetensors", "cpu")
    assert same_weights(old, new)
    assert replace(new.manifest, format_version=1, sha256=old.manifest.sha256) == old.manifest
