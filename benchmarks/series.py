"""Series and video: how much of a faint spot survives, and the cost and the gain of neighbours beside the peers."""

import subprocess
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from scoring import images, run_cases
from timing import command, race, show

import ttc_tools

DENOISER, DOCS = ttc_tools.load("denoise", "cpu"), Path(__file__).resolve().parents[1] / "docs"
FFMPEG_FILTERS = {"hqdn3d": ("6:8:9", "10:14:15", "16:20:24"), "nlmeans": ("s=4", "s=6", "s=9")}


def spots(data):
    """Gaussian spots are added to the middle one of nine frames of a micrograph. SNR is their peak over the noise."""
    scene = ndimage.gaussian_filter(images(data / "microscope/test-clean")[0][128:320, 128:320].astype(float), 1)
    frames = (scene / 2 + np.random.default_rng(0).normal(0, 10, (9, *scene.shape))).astype(np.float32)
    ways = {"alone": lambda x: DENOISER.apply(x[4])[None], "in a series": lambda x: DENOISER.apply(x, axes="TYX")}
    without, ratios = {name: way(frames) for name, way in ways.items()}, (0.5, 1, 2, 3, 5, 10)
    distance = np.hypot(*(np.indices(scene.shape) % 32 - 16))
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for colour, width in enumerate((1, 2, 4)):
        spot, near = np.exp(-(distance**2) / (2 * width**2)), distance <= 2.5 * width
        for name, way in ways.items():
            kept = []
            for ratio in ratios:
                lit = frames.copy()
                lit[4] += 10 * ratio * spot
                added = (way(lit) - without[name]) / (10 * ratio)
                own, others = added[len(added) // 2], np.delete(added, len(added) // 2, 0)[:, distance == 0].mean(1)
                kept.append((own[distance == 0].mean(), own[near].sum() / spot[near].sum(), others.max(initial=0)))
            print(f"σ = {width}, {name}: height, total, in other frames:", *np.round(kept, 2).T.tolist(), flush=True)
            for panel, shares in zip(panels, np.transpose(kept), strict=False):
                style = "--" if name == "alone" else "-"
                panel.plot(ratios, 100 * shares, f"C{colour}o{style}", markersize=3, label=f"σ = {width} px, {name}")
    for panel, title in zip(panels, ("Height", "Total within 2.5 σ"), strict=True):
        panel.set(title=title, xscale="log", xlabel="The spot's peak over the noise's deviation", ylim=(0, 110))
        panel.set_xticks(ratios, map(str, ratios), minor=False)
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("What survives, %")
    panels[1].legend(fontsize=8)
    figure.savefig(DOCS / "spots.png", dpi=110)


def small_planes(data):
    scene = images(data / "microscope/test-clean")[1].astype(float)
    planes = np.stack([ndimage.shift(scene[200:340, 200:264], (-0.3 * time, 0))[:64] for time in range(200)])
    planes = (planes + np.random.default_rng(0).normal(0, 15, planes.shape)).astype(np.float32)
    ways = {"alone": 0, "with neighbours": None}
    times = race({name: lambda n=n: DENOISER.apply(planes, axes="TYX", neighbours=n) for name, n in ways.items()})
    show("200 planes of 64²", times)


def ffmpeg(line, given=None):
    return subprocess.run(f"ffmpeg -v error -y {line}".split(), input=given, capture_output=True, check=True).stdout


def timed(function, *words):
    began = time.perf_counter()
    function(*words)
    return time.perf_counter() - began


def pan(photo, count, width, height):
    """Return frames that cross a photo at a number of pixels a frame that is not whole."""
    corners = [(20 + 2.6 * time, 20 + 0.7 * time) for time in range(count)]
    boxes = [(left, top, left + 1.1 * width, top + 1.1 * height) for left, top in corners]
    return np.stack([photo.resize((width, height), Image.Resampling.LANCZOS, box) for box in boxes])


def noisy_clip(data):
    """The clips are lossless, so that no codec's loss is counted. Each peer has the best of three settings."""
    truth = pan(Image.open(data / "whole/clean/toy.jpg").reduce(3), 24, 640, 360)
    noisy = (truth + np.random.default_rng(0).normal(0, 15, truth.shape)).round().clip(0, 255).astype(np.uint8)
    ffmpeg("-f rawvideo -pix_fmt rgb24 -s 640x360 -i - -c:v ffv1 -pix_fmt yuv444p a.mkv", noisy.tobytes())
    Path("stills").mkdir()
    ffmpeg("-i a.mkv stills/%02d.bmp")

    def score(source):
        result = np.frombuffer(ffmpeg(f"-i {source} -f rawvideo -pix_fmt rgb24 -"), np.uint8).reshape(truth.shape)
        return 10 * np.log10(255**2 / np.square(result - truth.astype(np.float32)).mean())

    print(f"input {score('a.mkv'):.2f} dB")
    for line, result in (("stills -o out", "out/%02d.bmp"), ("a.mkv -o b.mkv", "b.mkv")):
        print(f"{command(f'denoise {line}')}, {score(result):.2f} dB", flush=True)
    for name, settings in FFMPEG_FILTERS.items():
        runs = [(timed(ffmpeg, f"-i a.mkv -vf {name}={each} -c:v ffv1 c.mkv"), score("c.mkv")) for each in settings]
        print(f"{name}, the best of three: {{:.1f}} s, {{:.2f}} dB".format(*max(runs, key=lambda run: run[1])))


def clean_clip(data):
    frames = pan(Image.open(data / "whole/clean/toy.jpg").resize((1900, 1260)), 150, 1280, 720)
    coding = "-c:v libx264 -crf 16 -preset fast -pix_fmt yuv420p"
    ffmpeg(f"-f rawvideo -pix_fmt rgb24 -s 1280x720 -i - {coding} d.mp4", frames.tobytes())
    times = {"transcode": timed(ffmpeg, f"-i d.mp4 {coding} e.mp4"), "ttc": timed(command, "denoise d.mp4")}
    show("150 clean frames of 720p", times)


if __name__ == "__main__":
    run_cases(__doc__, spots, small_planes, noisy_clip, clean_clip)
