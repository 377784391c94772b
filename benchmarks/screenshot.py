"""Make docs/napari.jpg. Run it from the repository's root; without a screen, under xvfb-run."""

import time

import napari
import numpy as np
from PIL import Image
from qtpy.QtWidgets import QApplication
from skimage import color, data

stain = color.rgb2hed(data.immunohistochemistry())[..., 2]
scene = np.tile(np.hstack([stain, stain[:, ::-1]]), (1, 2))[:, :1500] / stain.max()
frames = np.random.default_rng(0).poisson(40 * scene + 1, (5, *scene.shape)).astype(np.uint16) * 100

viewer = napari.Viewer()
viewer.window.resize(1400, 640)
viewer.add_image(frames, name="tissue", axis_labels=tuple("tyx"), contrast_limits=(0, 1300))
panel = viewer.window.add_plugin_dock_widget("ttc-tools")[1]
end = time.monotonic() + 10
while time.monotonic() < end or panel.is_busy:
    QApplication.processEvents()
    time.sleep(0.01)
Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB").save("docs/napari.jpg", quality=88)
viewer.close()
