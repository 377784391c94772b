"""Camera RAW: a simulated sensor, the sample files in three editors, and the cost of 24 MP beside a JPEG's."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scoring import images, psnr, run_cases
from timing import command

import ttc_tools

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sensors import develop, expose, to_light, to_pixels, write_dng

NOISES = {"faint": (15000, 3e-4), "moderate": (1500, 1.5e-3), "heavy": (250, 6e-3)}  # photons, and read noise
NO_LOOK = ["plugins/darkroom/workflow=none", "plugins/darkroom/chromatic-adaptation=legacy"]
# This history gives darktable's white balance the gains 1.5, 1 and 1.25.
BALANCE = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:darktable="http://darktable.sf.net/" darktable:xmp_version="5" darktable:history_end="1"
darktable:auto_presets_applied="1" darktable:iop_order_version="2"><darktable:history><rdf:Seq><rdf:li darktable:num="0"
darktable:operation="temperature" darktable:enabled="1" darktable:modversion="3" darktable:multi_priority="0"
darktable:params="0000c03f0000803f0000a03f0000803f"/></rdf:Seq></darktable:history></rdf:Description></rdf:RDF>
</x:xmpmeta>"""


def simulated(data):
    model = ttc_tools.load("denoise")
    scenes = [0.6 * ndimage.gaussian_filter(to_light(x[:320, :320]), (0.6, 0.6, 0)) for x in images(data / "cbsd68", 5)]
    for name, (photons, read_noise) in NOISES.items():
        scores = []
        for light in scenes:
            before = develop(write_dng("a.dng", expose(light, photons=photons, read_noise=read_noise))) / 255
            after = develop(ttc_tools.process(model, "a.dng", overwrite=True)[0].output) / 255
            scores.append([psnr([each], [to_pixels(light)]) for each in (before, model.apply(before), after)])
        before, first, after = np.transpose(scores)
        means = f"input {before.mean():.2f}, developed first {first.mean():.2f}, ttc {after.mean():.2f}"
        print(f"{name}: {means}; least lead {min(after - first):.2f}")


def through(*words):
    Path("out.tif").unlink(missing_ok=True)
    subprocess.run(words, check=True, capture_output=True)
    return np.array(Image.open("out.tif"))


def editors(data):
    settings = [word for each in (*NO_LOOK, "write_sidecar_files=FALSE") for word in ("--conf", each)]
    darktable = ["out.tif", "--core", "--configdir", ".", *settings]
    Path("balance.xmp").write_text(BALANCE)
    Path("auto.pp3").write_text("[White Balance]\nSetting=autold\n")
    rawtherapee = ["rawtherapee-cli", "-o", "out.tif", "-t", "-b8"]
    ways = {
        "LibRaw": develop,
        "darktable": lambda file: through("darktable-cli", file, *darktable),
        "darktable with set gains": lambda file: through("darktable-cli", file, "balance.xmp", *darktable),
        "RawTherapee": lambda file: through(*rawtherapee, "-c", file),
        "RawTherapee, balanced automatically": lambda file: through(*rawtherapee, "-p", "auto.pp3", "-c", file),
    }
    for file in sorted((data / "raw").iterdir()):
        pair = shutil.copyfile(file, file.name), ttc_tools.process(ttc_tools.load("denoise"), file.name)[0].output
        for name, way in ways.items():
            before, after = (way(each).mean((0, 1)) for each in pair)
            print(f"{file.name} in {name}: the mean colour differs by {abs(after / before - 1).max():.1%}")


def cost(data):
    scene = Image.open(min((data / "whole/clean").iterdir())).resize((6000, 4000), Image.Resampling.BICUBIC)
    light = 0.7 * to_light(np.arange(256)).astype(np.float32)[np.asarray(scene)]
    write_dng("large.dng", expose(light, photons=1500, read_noise=1.5e-3))
    Image.fromarray(develop("large.dng").round().astype(np.uint8)).save("large.jpg", quality=95)
    for name in ("large.jpg", "large.dng"):
        print(command(f"denoise {name}"), flush=True)


if __name__ == "__main__":
    run_cases(__doc__, simulated, editors, cost)
