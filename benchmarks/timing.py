"""Timing things side by side, on made-up inputs that nothing was tuned to."""

import statistics
import subprocess
import sys
import time

import numpy as np
from PIL import Image
from skimage import data

# Through a small process, since a child's peak memory starts from its parent's.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def noisy_photo(height, width, sigma=15):
    scene = np.asarray(Image.fromarray(data.rocket()).resize((width, height), Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).standard_normal(scene.shape, np.float32)
    return (scene + sigma * noise).clip(0, 255).astype(np.uint8)


def command(line):
    """Seconds from start to exit, and peak memory."""
    start = time.perf_counter()
    words = [sys.executable, "-S", "-c", _MEASURED, sys.executable, "-m", "ttc_tools", *line.split(), "--device", "cpu"]
    peak = int(subprocess.run(words, check=True, capture_output=True).stdout)
    return f"ttc {line}: {time.perf_counter() - start:.2f} s, {peak / 1e9:.2f} GB"


def race(contenders, rounds=3):
    """Median seconds by name. Turns are interleaved, so that a busy moment hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def show(title, seconds):
    """Each time, and its ratio to the first."""
    first = next(iter(seconds.values()))
    print(f"{title}: " + ", ".join(f"{name} {s:.3f} s ({s / first:.2f}×)" for name, s in seconds.items()), flush=True)
