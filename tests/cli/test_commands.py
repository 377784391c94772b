import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import folder, noisy, photo, pieces, psnr, python

CAT = photo("chelsea")[60:156, 130:258]


@pytest.fixture(autouse=True)
def cat():
    Image.fromarray(noisy(CAT)).save("[red]cat.png")


def test_training_gains_psnr_on_a_held_out_image(ttc, folders):
    run = ttc("train", "--source", folders.noisy, "--target", folders.clean, "--minutes", 0.3, "--device", "cpu")
    assert run.code == 0, run.err
    assert "Task: denoise" in run.err
    assert "0.3 minutes" in run.err
    command = shlex.split(run.out.splitlines()[-1])
    assert command == ["ttc", "denoise", "IMAGE", "--bundle", "noisy-to-clean.safetensors"]
    applied = ttc("denoise", "[red]cat.png", *command[3:])
    assert applied.out == "[red]cat_denoised.png\n"
    assert psnr(Image.open("[red]cat_denoised.png"), CAT) > psnr(noisy(CAT), CAT) + 4


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("no such folder", "--source nowhere --target good"),
        ("no images in", "--source empty --target good"),
        ("smaller than a crop", "--source small --target good"),
        ("minutes cannot be", "--source good --target good --minutes 0.1"),
        ("step fraction cannot be", "--source good --target good --step-fraction 1"),
        ("task cannot be", "--source good --target good --task paint"),
        ("cannot write", "--source good --target good -o good/0.png/b.safetensors"),
        ("already exists", "--source good --target good -o good/0.png"),
        ("not available", "--source good --target good --device cuda:99"),
        ("cannot degrade", "--target good --degrade fog:3"),
        ("give --source", "--target good --task denoise"),
        ("give --target", "--source good --task translate"),
        ("give --target", "--source good --plain"),
        ("give --target", "--source good --paired"),
        ("always starts from nothing", "--source good --target good --plain --from denoise"),
        ("made to translate", "--source good --target good --task denoise --from monet"),
        ("only for denoisers and styles", "--target good --from mnist"),
        ("no such bundle", "--source good --from nowhere"),
    ],
)
def test_bad_training_input_is_refused_in_one_line(words, arguments, refused):
    Path("empty").mkdir()
    folder(Path("small"), pieces(2, 12))
    folder(Path("good"), pieces(2))
    refused(words, "train", *arguments.split())


def test_bad_applying_input_is_refused_in_one_line(refused):
    refused("cannot read no\\x1b[2J.png", "denoise", "no\x1b[2J.png")
    refused("strength must be", "denoise", "[red]cat.png", "--strength", -1)
    refused("give --bundle", "apply", "[red]cat.png")
    refused("no such bundle", "apply", "[red]cat.png", "--bundle", "mone")
    refused("use one of", "denoise", "[red]cat.png", "-o", "cat.doc")
    refused("generates images", "apply", "[red]cat.png", "--bundle", "mnist")
    refused("use ttc translate", "denoise", "[red]cat.png", "--bundle", "monet")
    refused("stroke is only for", "apply", "[red]cat.png", "--bundle", "denoise", "--stroke", 2)
    refused("two different things", "denoise", "[red]cat.png", "--residual", "[red]cat.png", "--overwrite")
    refused("cannot generate", "generate", "--bundle", "denoise")


def test_each_command_has_its_own_options(ttc):
    denoise, translate, apply = (ttc(command, "--help").out for command in ("denoise", "translate", "apply"))
    for option in ("--sigma", "--residual"):
        assert (option in denoise, option in translate, option in apply) == (True, False, True)
    for option in ("--stroke", "--seed"):
        assert (option in denoise, option in translate, option in apply) == (False, True, True)


def test_only_what_uses_them_needs_the_optional_libraries(folders):
    script = """import sys
sys.modules.update(dict.fromkeys(["scipy", "skimage", "matplotlib"]))
from ttc_tools.cli import main
main()"""
    Image.fromarray(noisy(CAT)).convert("P").save("palette.tif")
    assert python("-c", script, "denoise", "palette.tif", "--sheet", "sheet.png").returncode == 0
    training = ("train", "--source", folders.noisy, "--target", folders.clean, "--steps", 1, "--iterations", 3)
    assert python("-c", script, *training, "--plain").returncode == 0
    assert python("-c", script, "info", "monet", "--plot", "a.png").stderr.endswith('"ttc-tools[plot]"\n')


def test_no_file_stands_in_for_the_default_bundle(ttc):
    Path("denoise").write_text("not a bundle")
    run = ttc("denoise", "[red]cat.png", "--steps", 99, "--residual", "removed.tif")
    assert run.code == 0
    assert "built-in denoise" in run.err
    assert "only 4 steps" in run.err
    assert np.array_equal(Image.open("[red]cat_denoised.png") + tifffile.imread("removed.tif"), noisy(CAT))


def test_translating_with_a_sheet_and_an_animation(ttc):
    Path("monet").mkdir()
    assert ttc("apply", "[red]cat.png", "-b", "monet", "--steps", 4, "--sheet", "s.png", "--animate", "a.gif").code == 0
    assert Image.open("a.gif").n_frames == 5
    assert np.array_equal(np.asarray(Image.open("s.png"))[:96, -128:], Image.open("[red]cat_translated.png"))


def test_training_and_using_a_generator(ttc):
    folder(Path("icons"), pieces(8, 12))
    assert ttc("train", "--target", "icons", "--task", "generate", "--steps", 2, "--iterations", 3).code == 0
    assert Path("noise-to-icons.preview.png").exists()
    run = ttc("generate", "-n", 2, "-b", "noise-to-icons.safetensors", "--log-density", "--animate", "a.webp")
    assert [line.split()[0] for line in run.out.splitlines()] == [str(Path(f"generated/0000{i}.png")) for i in (0, 1)]
    assert np.isfinite(float(run.out.split()[1]))
    assert Image.open("generated/00001.png").size == (12, 12)


def test_the_built_in_generator_draws_on_black(ttc):
    assert ttc("generate", "-n", 4, "-o", "digits", "--sheet", "s.png").code == 0
    digit = np.asarray(Image.open("digits/00000.png"))
    assert digit[:2].mean() < 5 < 200 < digit.max()


def test_ranks_share_a_batch(ttc, monkeypatch):
    folder(Path("many"), pieces(3, 16))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("WORLD_SIZE", "2")
    written = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        written.append([Path(line).stem for line in ttc("denoise", "many", "-o", "out").out.split()])
    assert written == [["0", "2"], ["1"]]


def test_info(ttc):
    assert json.loads(ttc("info", "monet", "--json", "--plot", "w1.svg").out)["steps"] == 6
    assert Path("w1.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "module"),
    [
        (["--help"], "torch"),
        (["list"], "torch"),
        (["info", "denoise"], "torch"),
        (["denoise", "[red]cat.png"], "torchvision"),
    ],
)
def test_commands_import_only_what_they_need(arguments, module):
    run = python("-X", "importtime", "-m", "ttc_tools", *arguments)
    assert run.returncode == 0
    assert module not in {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
