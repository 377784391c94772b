"""`noise:any`: every kind of picture and fault that the built-in denoiser learns, and the share of each."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ttc_tools.tasks.denoise.training.simulation import instruments, noises, patterns, scenes
from ttc_tools.tasks.denoise.training.simulation.camera import camera, linear_camera
from ttc_tools.tasks.denoise.training.simulation.draws import on_some
from ttc_tools.tasks.denoise.training.simulation.editing import edit
from ttc_tools.tasks.denoise.training.simulation.files import Pair

Simulation = Callable[[Tensor], Pair]


def _on_photos(simulate: Simulation, photos: Tensor) -> Pair:
    """Replace a few of the photos by textures and text first, so that these outlast the fault too."""
    photos = on_some(0.1, patterns.add_texture, on_some(0.06, scenes.recede, photos))
    photos = on_some(0.1, scenes.colour_cast, on_some(0.015, patterns.flat_art, photos))
    return simulate(scenes.pages(on_some(0.015, patterns.lattices, photos), 0.012))


def _on_lattices(photos: Tensor) -> Pair:
    kinds = ((noises.white, 0.5), (camera, 0.15), (noises.grain, 0.1), (noises.clean, 0.25))
    return _mix(kinds, on_some(0.4, lambda x: x.mean(1, keepdim=True), patterns.lattices(photos)))


KINDS: dict[str, tuple[Simulation, float]] = {
    "white noise": (partial(_on_photos, noises.white), 0.24),
    "cameras": (partial(_on_photos, camera), 0.065),
    "cameras with noise reduction": (partial(_on_photos, partial(camera, reduces_noise=True)), 0.11),
    "cameras in linear light": (partial(_on_photos, linear_camera), 0.02),
    "grain": (partial(_on_photos, noises.grain), 0.08),
    "photons": (partial(_on_photos, noises.photons), 0.175),
    "sparse counts": (noises.sparse_counts, 0.04),
    "dyes": (noises.dyes, 0.025),
    "streaks": (instruments.streaks, 0.025),
    "stripes": (instruments.stripes, 0.025),
    "low doses": (instruments.faint_specimens, 0.07),
    "tomography": (instruments.tomography, 0.025),
    "speckle": (instruments.speckle, 0.025),
    "JPEG": (noises.heavy_jpeg, 0.015),
    "artwork in JPEG": (noises.artwork_jpeg, 0.015),
    "lattices": (_on_lattices, 0.02),
    "clean pictures": (noises.clean, 0.15),
}


def _mix(kinds: tuple[tuple[Simulation, float], ...], photos: Tensor) -> Pair:
    """Give each photo one of the simulations, drawn by their shares."""
    chosen = torch.multinomial(torch.tensor([share for _, share in kinds]), len(photos), replacement=True)
    noisy, clean = torch.empty_like(photos), torch.empty_like(photos)
    for number, (simulate, _) in enumerate(kinds):
        if len(rows := (chosen == number).nonzero()[:, 0].to(photos.device)):
            noisy[rows], clean[rows] = (side.expand(-1, 3, -1, -1) for side in simulate(photos[rows]))
    return noisy, clean


def simulate_any(photos: Tensor, kind: str | None = None) -> Pair:
    """Return RGB pairs made from the photos, each of a random kind or else all of one of `KINDS`."""
    return edit(_mix((KINDS[kind],) if kind else tuple(KINDS.values()), photos))


NOISES: dict[str, Simulation] = {
    "any": simulate_any,
    "camera": partial(_mix, (KINDS["cameras"], KINDS["cameras with noise reduction"])),
    "grain": noises.grain,
    "photons": partial(_mix, (KINDS["photons"], KINDS["dyes"])),
}
