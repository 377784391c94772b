"""Time the napari panel beside the same work in Python. Needs no data; without a screen, run it under xvfb-run."""

import time
from functools import partial

import napari
import numpy as np
from qtpy.QtWidgets import QApplication
from timing import noisy_photo, race, show

import ttc_tools

DENOISER = ttc_tools.load("denoise", "cpu")


def wait(condition):
    while not condition():
        QApplication.processEvents()
        time.sleep(0.005)


def compare(name, image, axes):
    viewer = napari.Viewer()
    viewer.add_image(image)
    panel = viewer.window.add_plugin_dock_widget("ttc-tools")[1]
    start = time.perf_counter()
    wait(lambda: "ttc preview" in viewer.layers and not panel.is_busy)
    print(f"{name}: the first preview takes {time.perf_counter() - start:.2f} s")

    def run():
        panel.run.native.click()
        wait(lambda: "Done" in panel.status.value)

    show(name, race({"panel": run, "Python": partial(DENOISER.apply, image, axes=axes)}, 1))
    viewer.close()


compare("256²", noisy_photo(256, 256), "YXS")
compare("4 MP", noisy_photo(2048, 2048), "YXS")
scene = noisy_photo(512, 512, sigma=0)[..., 1]
compare("9 planes of 512²", np.random.default_rng(0).poisson(scene, (9, 512, 512)).astype(np.uint16), "ZYX")
