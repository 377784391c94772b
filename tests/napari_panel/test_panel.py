"""The panel in a real viewer. Without a screen, run these under xvfb-run."""

import os
import sys
import time

import numpy as np
import pytest
from samples import photo, psnr

pytestmark = pytest.mark.skipif(sys.platform == "linux" and not os.environ.get("DISPLAY"), reason="needs a display")
GREY = photo("camera")[60:188, 180:340].astype(np.float32)
STACK = GREY + np.random.default_rng(0).normal(0, 20, (3, *GREY.shape)).astype(np.float32)


@pytest.fixture
def viewer():
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def panel(viewer):
    viewer.add_image(STACK, name="<b>cells</b>", scale=(2, 0.5, 0.5), translate=(0, 10, 20), axis_labels=tuple("tyx"))
    return viewer.window.add_plugin_dock_widget("ttc-tools")[1]


def wait(condition):
    from qtpy.QtWidgets import QApplication

    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        QApplication.processEvents()
        time.sleep(0.01)


def test_the_preview_follows_the_sliders_and_the_view(viewer, panel, denoiser):
    def shows(expected):
        preview = next((layer.data[0] for layer in viewer.layers if layer.name == "ttc preview"), np.zeros(0))
        return preview.shape == expected.shape and np.allclose(preview, expected, atol=0.01)

    viewer.camera.zoom /= 4
    viewer.dims.set_current_step(0, 2)
    panel.strength.value, panel.steps.value = 0.5, 2
    expected = denoiser.apply(STACK[2], 2, strength=0.5)
    wait(lambda: shows(expected))
    viewer.camera.zoom *= 16
    wait(lambda: viewer.layers["ttc preview"].data.shape[2] < 100)
    preview = viewer.layers["ttc preview"]
    frame, top, left = np.rint(viewer.layers[0].world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    assert (frame, top > 0, left > 0) == (2, True, True)
    assert psnr(preview.data[0], STACK[2, top:, left:][: preview.data.shape[1], : preview.data.shape[2]]) > 25


def test_a_run_adds_layers_in_the_same_place(viewer, panel, denoiser):
    panel.residual.value = panel.noise.value = True
    panel.run.native.click()
    wait(lambda: "Done" in panel.status.value)
    source, residual, noise, result = viewer.layers
    np.testing.assert_allclose(result.data, denoiser.apply(STACK, axes="TYX"), atol=1e-3)
    np.testing.assert_allclose(residual.data, STACK - result.data, atol=1e-3)
    assert np.median(noise.data) == pytest.approx(20, rel=0.1)
    for layer in (residual, noise, result):
        np.testing.assert_allclose(layer.extent.world, source.extent.world)
        assert layer.axis_labels == source.axis_labels


def test_one_run_takes_all_the_channels_of_an_image_and_keeps_their_looks(viewer, panel, denoiser):
    both, looks = np.stack([STACK[0], 9 * STACK[1]]), {"colormap": ["green", "magenta"], "gamma": [1, 0.7]}
    viewer.add_image(STACK[2], name="other")
    channels = viewer.add_image(both, channel_axis=0, name=["a", "b"], contrast_limits=[(0, 99), (5, 900)], **looks)
    panel.live.value, panel.layer.value = False, channels[1]
    panel.run.native.click()
    wait(lambda: "Done" in panel.status.value)
    assert [layer.name for layer in viewer.layers[4:]] == ["a_denoised", "b_denoised"]
    np.testing.assert_allclose([layer.data for layer in viewer.layers[4:]], denoiser.apply(both, axes="CYX"), atol=0.02)
    for source, result in zip(channels, viewer.layers[4:], strict=True):
        for name in ("colormap", "contrast_limits", "gamma", "blending"):
            assert getattr(result, name) == getattr(source, name)
        assert (source.visible, result.visible) == (False, True)


def test_a_run_can_be_cancelled_and_a_fault_is_said(viewer, panel):
    panel.live.value = False
    panel.run.native.click()
    panel.cancel.native.click()
    wait(lambda: "Cancelled" in panel.status.value)
    panel.axes.value = "<YX"
    panel.run.native.click()
    wait(lambda: "Error: axes must" in panel.status.value)
    assert (len(viewer.layers), "&lt;YX" in panel.status.value) == (1, True)


def test_adapting_gives_a_bundle_that_is_kept_and_chosen(panel):
    panel.live.value, panel.adapting = False, {"iterations": 2, "refine_iterations": 4}
    panel.adapt.native.click()
    wait(lambda: not panel.is_busy)
    assert "saved as" in panel.status.value
    assert panel.bundle.value.parent.name == "adapted"
    assert panel.bundle.value.is_file()
