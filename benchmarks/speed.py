"""Time every feature on the CPU, through Python and the command line, beside its peers. Needs no data."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import peers
import tifffile
import torch
from PIL import Image
from timing import command, noisy_photo, race, show
from torch.utils.flop_counter import FlopCounterMode

import ttc_tools
from ttc_tools.cli.tuning import keep_freed_memory
from ttc_tools.images.files import read_picture, write_picture
from ttc_tools.runtime.precision import has_bfloat16_units
from ttc_tools.transport.stack import Stack

DENOISER, MONET, MNIST = (ttc_tools.load(name, "cpu") for name in ("denoise", "monet", "mnist"))


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def folder_of(name, count, side, suffix):
    Path(name).mkdir(exist_ok=True)
    whole, chance = noisy_photo(1000, 1500), np.random.default_rng(0)
    for index in range(count):
        top, left = chance.integers(700, size=2)
        Image.fromarray(whole[top : top + side, left : left + side]).save(f"{name}/{index}{suffix}", quality=90)


def share_of_peak(function, seconds):
    x, kernel = (
        torch.randn(size).to(memory_format=torch.channels_last) for size in ((1, 96, 128, 128), (96, 96, 3, 3))
    )
    peak = 2 * 126**2 * kernel.numel() / race({"": lambda: torch.conv2d(x, kernel)}, 15)[""]
    with FlopCounterMode(display=False) as counter:
        function()
    print(f"  {counter.get_total_flops() / seconds / peak:.0%} of the convolution peak of {peak / 1e9:.0f} GFLOP/s")


def denoise():
    for height, width in ((256, 256), (1000, 1000), (3000, 4000)):
        image = noisy_photo(height, width)
        contenders = {"ttc": partial(DENOISER.apply, image, precision="full")}
        contenders["FFDNet"] = peers.runner(peers.ffdnet(), image)
        if has_bfloat16_units(DENOISER.device):
            contenders["ttc mixed"] = partial(DENOISER.apply, image, precision="mixed")
            contenders["FFDNet bfloat16"] = peers.runner(peers.ffdnet(), image, dtype=torch.bfloat16)
        if height <= 1000:
            contenders["DnCNN"] = peers.runner(peers.dncnn(), image, side=256)
        seconds = race(contenders, 5 if height <= 1000 else 2)
        if height == 1000 and find_spec("bm3d"):
            import bm3d

            seconds |= race({"CBM3D": lambda image=image: bm3d.bm3d_rgb(image / 255, 15 / 255)}, 1)
        show(f"denoise {width}×{height}", seconds)
        if height == 1000:
            share_of_peak(contenders["ttc"], seconds["ttc"])


def small():
    """Grey, and what batching is for."""
    image = noisy_photo(1024, 1024)
    patches = torch.from_numpy(image).unfold(0, 64, 64).unfold(1, 64, 64).flatten(0, 1)
    contenders = {"colour": lambda: DENOISER.apply(image), "grey": lambda: DENOISER.apply(image[..., 1])}
    contenders |= {"256 of 64², batched": lambda: DENOISER.apply(patches)}
    show("denoise 1 MP", race(contenders | {"one by one": lambda: [*map(DENOISER.apply, patches)]}, 1))


def extras():
    import av
    import onnxruntime
    from astropy.io import fits

    with av.open("clip.mp4", "w") as output:
        stream, scene = output.add_stream("libx264", 25, {"crf": "12"}, width=640, height=360), noisy_photo(360, 700, 0)
        for index in range(24):
            frame = (scene[:, index : index + 640] + np.random.normal(0, 12, (360, 640, 1))).clip(0, 255)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame.astype(np.uint8))))
        output.mux(stream.encode(None))
    fits.writeto("frame.fits", noisy_photo(2048, 2048)[..., 1] * np.uint16(99))
    for line in ("denoise clip.mp4", "translate clip.mp4", "denoise frame.fits"):
        print(command(line), flush=True)
    show("export", race({"denoise": lambda: DENOISER.export("denoise.onnx")}, 1))
    session, x = onnxruntime.InferenceSession("denoise.onnx"), noisy_photo(1000, 1000)
    batch = {"image": x.transpose(2, 0, 1)[None] / np.float32(255)}
    show("1 MP", race({"ttc": lambda: DENOISER.apply(x), "ONNX Runtime": lambda: session.run(None, batch)}, 2))


def streamed():
    """4.3 GB. All but ten of its planes are blank, or it would take an hour; memory does not depend on their number."""
    scene, chance = noisy_photo(2048, 2048, 0)[..., 1], np.random.default_rng(0)
    planes = (chance.poisson(scene).astype(np.uint16) * 9 if t < 10 else scene * np.uint16(0) for t in range(512))
    tifffile.imwrite("4gb.ome.tif", planes, shape=(512, 2048, 2048), dtype="u2", bigtiff=True, metadata={"axes": "TYX"})
    print(command("denoise 4gb.ome.tif"))


def translate():
    small, large = noisy_photo(256, 256), noisy_photo(3000, 4000)
    seconds = race({"ttc": lambda: MONET.apply(small), "CycleGAN": peers.runner(peers.cyclegan(), small)}, 7)
    show("translate 256²", seconds)
    share_of_peak(lambda: MONET.apply(small), seconds["ttc"])
    show("translate 12 MP", race({"ttc": lambda: MONET.apply(large)}, 1))
    Image.fromarray(large).save("large.jpg", quality=90)
    print(command("translate large.jpg"))


def files():
    Image.fromarray(noisy_photo(256, 256)).save("small.png")
    Image.fromarray(noisy_photo(3000, 4000)).save("large.jpg", quality=90)
    planes = np.moveaxis(noisy_photo(512, 4096).reshape(512, 8, 512, 3), (1, 3), (0, 1))[:, :2] * np.uint16(16)
    tifffile.imwrite("stack.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    folder_of("many", 500, 192, ".jpg")
    step, spans, cores = Stack.step, [], torch.get_num_threads()

    def timed(*arguments):
        start = time.perf_counter()
        result = step(*arguments)
        spans.append((time.perf_counter() - start) * torch.get_num_threads() / cores)
        return result

    for name in ("small.png", "large.jpg", "stack.tif", "many"):
        Stack.step = timed
        seconds = race({"": lambda name=name: ttc_tools.process(DENOISER, name, "python/")}, 1)[""]
        Stack.step = step
        print(f"process {name}: {seconds:.2f} s, {sum(spans):.2f} s of it in the critics")
        print(command(f"denoise {name} -o cli/"), flush=True)
        spans.clear()


def formats():
    Image.fromarray(noisy_photo(1000, 1000, sigma=3)).save("format.png")
    picture = read_picture(Path("format.png"))
    for path in (Path(f"format.{suffix}") for suffix in ("jpg", "png", "tif", "webp", "avif", "heic", "bmp", "gif")):
        show(
            f"1 MP {path.suffix}",
            race({"write": lambda p=path: write_picture(p, picture), "read": lambda p=path: read_picture(p)}, 1),
        )


def start_up():
    lines = {line: ["-m", "ttc_tools", *line.split()] for line in ("--help", "list", "info monet")}
    lines = {"import torch": ["-c", "import torch"]} | lines
    show("start", race({name: lambda words=words: python(*words) for name, words in lines.items()}))


def generate():
    show("generate 500", race({"ttc": lambda: MNIST.sample(500)}, 1))
    print(command("generate -n 500"))


def train():
    folder_of("few", 12, 256, ".png")
    settings = {"task": "translate", "iterations": 20, "device": "cpu"}
    show(
        "train",
        race({f"{n} critics": lambda n=n: ttc_tools.train("few", "few", steps=n, **settings) for n in (3, 30)}, 1),
    )
    print(command("eval --bundle denoise --degrade noise:25 --target few"))


def training_memory():
    for count in (1000, 10000):
        folder_of(f"f{count}", count, 128, ".jpg")
        print(command(f"train --target f{count} --degrade noise:25 --steps 1 --iterations 5 --refine-iterations 30"))


def memory():
    photo = noisy_photo(4000, 6000)
    Image.fromarray(photo).save("24mp.jpg", quality=90)
    print(command("denoise 24mp.jpg"), command("translate 24mp.jpg"), sep="\n", flush=True)
    Image.fromarray(np.tile(photo, (5, 2, 1))).save("240mp.jpg", quality=90)
    print(command("denoise 24mp.jpg --steps 2 -o two.jpg"), command("denoise 240mp.jpg --steps 2"), sep="\n")


CASES = {
    case.__name__: case
    for case in (
        denoise,
        small,
        extras,
        streamed,
        translate,
        files,
        formats,
        start_up,
        generate,
        train,
        training_memory,
        memory,
    )
}
keep_freed_memory()  # as the command does; the peers gain by it too
work = tempfile.mkdtemp()
os.chdir(work)
os.environ["XDG_CACHE_HOME"] = work
try:
    for chosen in sys.argv[1:] or CASES:
        CASES[chosen]()
finally:
    shutil.rmtree(work)
