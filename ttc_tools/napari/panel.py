"""The panel's widgets, and what each one starts."""

import html
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from magicgui import widgets
from napari import Viewer
from napari.layers import Image
from qtpy.QtCore import QTimer

from ttc_tools.bundles.file import read_bundle
from ttc_tools.bundles.names import built_in
from ttc_tools.errors import TtcError, describe_error
from ttc_tools.model import Model, load
from ttc_tools.napari import jobs, layers
from ttc_tools.tasks import image_tasks, task_named

PREVIEW = "ttc preview"
_MADE = "made by ttc"  # This key is in the metadata of the layers that a run adds.
_TICK = 100  # ms between looks at the background work
_loaded = lru_cache(4)(load)


def _built_in() -> list[tuple[str, Path]]:
    """Return the names and paths of the built-in bundles that take images, the default first."""
    found = [(name, path) for name, path in built_in().items() if task_named(read_bundle(path)[0].task).suffix]
    return sorted(found, key=lambda each: each[0] != image_tasks()[0].default_bundle)


class Panel(widgets.Container):
    """This is the dock widget.

    One thread does all the work, a job at a time, and a timer brings its results to the viewer.
    """

    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self._bundles, self._worker = viewer, _built_in(), ThreadPoolExecutor(1)
        self._running: tuple[jobs.Job, Future[Any], Callable[[Any], None], bool] | None = None
        self._previewed: object = None
        self.adapting: dict[str, Any] = {}  # settings for `train`
        self.layer = widgets.ComboBox(label="Layer", choices=self._images)
        self.axes = widgets.LineEdit(label="Axes", tooltip="T and Z are neighbours, C is channels, and S is colour")
        self.bundle = widgets.ComboBox(label="Bundle", choices=lambda _: self._bundles)
        self.file = widgets.FileEdit(label="Add a bundle", filter="*.safetensors")
        self.strength = widgets.FloatSlider(label="Strength", value=1, min=0, max=2, step=0.05)
        self.steps = widgets.Slider(label="Steps", value=1, min=1, max=1)
        self.live = widgets.CheckBox(text="Preview what is visible", value=True)
        self.together = widgets.CheckBox(text="Run on all of its image's channels", value=True)
        self.residual = widgets.CheckBox(text="Add the residual")
        self.noise = widgets.CheckBox(text="Add the noise map")
        self.run = widgets.PushButton(text="Run on the whole layer")
        self.adapt = widgets.PushButton(text="Adapt the denoiser to this layer")
        self.cancel = widgets.PushButton(text="Cancel", enabled=False)
        self.progress, self.status = widgets.ProgressBar(value=0, max=100), widgets.Label()
        choices = self.layer, self.axes, self.bundle, self.file, self.strength, self.steps, self.live, self.together
        actions = self.run, self.adapt, self.progress, self.cancel, self.status
        super().__init__(widgets=[*choices, self.residual, self.noise, *actions])
        self.status.native.setWordWrap(True)
        self.layer.changed.connect(self._take_layer)
        self.bundle.changed.connect(self._take_bundle)
        self.file.changed.connect(self._add_file)
        self.run.clicked.connect(self._run)
        self.adapt.clicked.connect(self._adapt)
        self.cancel.clicked.connect(self._cancel)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self.reset_choices)
        self._timer = QTimer(self.native, interval=_TICK)
        self._timer.timeout.connect(self._tick)
        self.native.destroyed.connect(self._cancel)
        self._take_layer()
        self._take_bundle()
        self._timer.start()

    @property
    def is_busy(self) -> bool:
        """This is true while a job is running."""
        return self._running is not None

    @property
    def _model(self) -> Model:
        return _loaded(self.bundle.value)

    def _images(self, _: object = None) -> list[tuple[str, Image]]:
        return [(each.name, each) for each in self._viewer.layers if isinstance(each, Image) and each.name != PREVIEW]

    def _channels(self) -> list[Image]:
        """Return the chosen layer and the other channels of its image. What the panel has made stands alone."""
        layer = self.layer.value
        others = [each for _, each in self._images() if _MADE not in each.metadata]
        return [layer] if _MADE in layer.metadata else layers.channels_with(layer, others)

    def _say(self, text: str) -> None:
        self.status.value = f"<p>{html.escape(text)}</p>"

    def _take_layer(self) -> None:
        if self.layer.value is not None:
            self.axes.value = layers.guess_axes(self._viewer, self.layer.value)

    def _take_bundle(self) -> None:
        model = self._model
        self.steps.max = model.steps
        self.steps.value = model.count_steps(None)
        self.residual.enabled = self.noise.enabled = model.kind.restores

    def _add_bundle(self, path: Path) -> None:
        """Add a bundle file to the list and choose it, or say why it cannot be used."""
        try:
            _loaded(path).kind.check_takes_images()
        except TtcError as error:
            self._say(f"Error: {error}")
            return
        self._bundles = list(dict.fromkeys([*self._bundles, (path.name, path)]))
        self.bundle.reset_choices()
        self.bundle.value = path

    def _add_file(self) -> None:
        if self.file.value.is_file():
            self._add_bundle(self.file.value)

    def _start(
        self, work: Callable[[jobs.Job], Any], then: Callable[[Any], None], preview: bool = False, layers: int = 1
    ) -> None:
        self._cancel()  # a preview that is under way
        job = jobs.Job(layers=layers)
        self._running = job, self._worker.submit(work, job), then, preview
        self._enable(idle=preview)

    def _enable(self, idle: bool) -> None:
        self.run.enabled, self.adapt.enabled, self.cancel.enabled = idle, idle, not idle

    def _cancel(self) -> None:
        if self._running:
            self._running[0].cancelled.set()

    def _tick(self) -> None:
        """Show the running job's progress or its result, and keep the preview up to date."""
        if self._running:
            job, future, then, preview = self._running
            if not preview:
                self.progress.value = round(100 * job.done)
            if not future.done():
                return
            self._running = None
            self._enable(idle=True)
            if isinstance(error := future.exception(), jobs.Cancelled):
                self.progress.value = 0
                self._say("Cancelled.")
            elif error:
                self._say(f"Error: {describe_error(error)}")
            else:
                then(future.result())
        try:
            self._preview()
        except TtcError as error:
            self._say(f"Error: {error}")

    def _options(self) -> dict[str, Any]:
        return {"strength": self.strength.value, "steps": self.steps.value}

    def _drop_preview(self) -> None:
        self._previewed = None
        if PREVIEW in self._viewer.layers:
            self._viewer.layers.remove(PREVIEW)

    def _preview(self) -> None:
        """Start a job for the part that is on screen, if that or the settings have changed."""
        layer, axes, model, options = self.layer.value, self.axes.value.upper(), self._model, self._options()
        if layer is None or not self.live.value or self._viewer.dims.ndisplay != 2:
            self._drop_preview()
            return
        view = layers.visible_part(self._viewer, layer, axes)
        if (state := (id(layer), id(layer.data), axes, model, options, view)) == self._previewed:
            return
        self._previewed, data, own = state, layers.full_data(layer), "".join(axis for axis in axes if axis in "YXS")

        def show(made: dict[str, np.ndarray]) -> None:
            result = np.expand_dims(made["result"], [at for at, axis in enumerate(axes) if axis not in "YXS"])
            shown, place = (
                next((each for each in self._viewer.layers if each.name == PREVIEW), None),
                layers.overlay_options(layer, view),
            )
            if shown and shown.metadata.get("of") == id(layer):
                shown.data, shown.translate, shown.contrast_limits = result, place["translate"], layer.contrast_limits
            elif layer in self._viewer.layers:
                self._drop_preview()
                self._previewed, selected = state, set(self._viewer.layers.selection)
                self._viewer.add_image(result, name=PREVIEW, metadata={"of": id(layer)}, **place)
                self._viewer.layers.selection = selected

        self._start(lambda job: jobs.process_layer(job, model, data[view], own, options), show, preview=True)

    def _run(self) -> None:
        """Start a job for the whole layer, whose results become new layers."""
        layer, axes, model, options = self.layer.value, self.axes.value.upper(), self._model, self._options()
        if layer is None:
            self._say("Open an image first.")
            return
        extras = tuple(
            name for name, box in (("residual", self.residual), ("noise", self.noise)) if box.enabled and box.value
        )

        chosen = self._channels() if self.together.value else [layer]

        def work(job: jobs.Job) -> list[dict[str, np.ndarray]]:
            return [jobs.process_layer(job, model, layers.full_data(each), axes, options, extras) for each in chosen]

        def show(results: list[dict[str, np.ndarray]]) -> None:
            self.live.value, self.progress.value = False, 100
            self._drop_preview()
            for source, made in zip(chosen, results, strict=True):
                self._add_layers(source, made, model.kind.suffix)
                source.visible &= len(chosen) == 1  # Channels are added together, and would show twice as bright.
            self._say("Done.")

        self._say(f"Running on {model.device}: {', '.join(each.name for each in chosen)}.")
        self._start(work, show, layers=len(chosen))

    def _add_layers(self, source: Image, made: dict[str, np.ndarray], suffix: str) -> None:
        """Add a layer's result with its looks, and any residual and noise map as hidden layers."""
        result, mark = made.pop("result"), {"metadata": {_MADE: True}}
        for name, values in made.items():
            grey = values[..., :3].mean(-1) if values.ndim > source.ndim else values
            options = layers.layer_options(source, looks=False) | mark
            self._viewer.add_image(grey, name=f"{source.name} {name}", visible=False, **options)
        self._viewer.add_image(result, name=source.name + suffix, **layers.layer_options(source) | mark)

    def _adapt(self) -> None:
        """Start a job that trains a denoiser on the layer, which is then chosen."""
        layer, axes, device = self.layer.value, self.axes.value.upper(), str(self._model.device)
        if layer is None:
            self._say("Open an image first.")
            return

        def work(job: jobs.Job) -> tuple[Path, list[str]]:
            return jobs.adapt_to_layer(job, layers.full_data(layer), axes, device, **self.adapting), job.said

        def show(done: tuple[Path, list[str]]) -> None:
            self._add_bundle(done[0])
            self._say(" ".join([*done[1][1:], f"It is saved as {done[0]}"]))

        self._say("Adapting. This takes about 3 minutes.")
        self._start(work, show)
