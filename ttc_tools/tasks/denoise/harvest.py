"""Learning a folder's noise from its flat parts, to lay it on other images.

Critics learn every difference between two folders, sharpness and contrast too. These pairs differ only by noise.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.tasks.denoise.degradations import as_saved, enlarged, jpeg_pair
from ttc_tools.tasks.denoise.simulation.draws import filtered, log_uniform, mixed, pick, uniform
from ttc_tools.tasks.denoise.simulation.files import mean_when_clipped
from ttc_tools.tasks.denoise.simulation.noises import spared_by_camera
from ttc_tools.training.corpus import Corpus
from ttc_tools.transport.filters import gaussian_blur, sharpness
from ttc_tools.transport.spectra import blocks, colour_basis

HARVEST_PATCHES = 192  # of the source are looked at
_SIDE = 32  # of a block whose spectrum is taken
_KNOTS = 17  # of the brightness curve, from −1 to 1


def _along(curve: Tensor, brightness: Tensor) -> Tensor:
    at = ((brightness + 1) / 2 * (_KNOTS - 1)).clamp(0, _KNOTS - 1.001)
    return torch.lerp(curve[at.long()], curve[at.long() + 1], at.frac())


def _brightness_curve(level: Tensor, brightness: Tensor, flatness: Tensor) -> Tensor:
    """The noise's deviation at each knot, from the flatter half of the blocks that are about that bright."""
    order, curve = brightness.argsort(), []
    groups = [group[flatness[group] >= flatness[group].median()] for group in order.chunk(24)]
    centres, levels = (
        torch.stack([values[group].median() for group in groups]) for values in (brightness, level.log())
    )
    for knot in torch.linspace(-1, 1, _KNOTS).tolist():
        curve.append(((centres - knot).square() / -0.02).softmax(0) @ levels)
    return torch.stack(curve).exp()


def harvest_noise(source: Tensor, content: Tensor | None = None) -> dict[str, Tensor]:
    """Spectra of the noise in flat blocks, and its curve against brightness.

    `content` is a guess at the source without its noise. A blur will do at first; a trained stack tells flat blocks
    from faint texture better, and leaves a residual that shows the noise in busy parts too.
    """
    content = gaussian_blur(source, 1.5) if content is None else content
    smooth = gaussian_blur(content, 5)
    residual = blocks(source - content, _SIDE).flatten(2)
    level = (residual.abs().mean(2) * 1.25).flatten()
    activity = blocks(content - smooth, _SIDE).mean(2).std((2, 3)).flatten()
    brightness = blocks(content, _SIDE).mean((2, 3, 4)).flatten()
    live = (level > 0.02 * level.mean()).nonzero()[:, 0]  # not burnt out or masked
    if len(live) < 8 or level.mean() < 1e-5:
        raise TtcError("the source images show no noise to learn from")
    level, brightness, flatness = level[live], brightness[live], (level / (activity + 1e-6))[live]
    curve = _brightness_curve(level, brightness, flatness)

    # Fine texture passes for flat, but it stands out from the curve.
    score = flatness / (level / _along(curve, brightness)).clamp(min=1)
    chosen = score.topk(min(max(len(live) // 5, 8), 1024)).indices
    noise = blocks(source - smooth, _SIDE).flatten(0, 1)[live[chosen]]
    noise = (noise - noise.mean((2, 3), keepdim=True)) / _along(curve, brightness[chosen])[:, None, None, None]
    taper = torch.hann_window(_SIDE + 2, periodic=False, device=source.device)[1:-1].sqrt()
    window = torch.outer(taper, taper)
    opponent = torch.einsum("oc,nchw->nohw", colour_basis(source.shape[1]).to(source.device), noise)
    power = torch.fft.fft2(opponent * window).abs().square() / window.square().sum()
    # Neighbours in the corpus are from one image: their mean is a steady spectrum that is still one camera's.
    groups = power[chosen.argsort()].split(8)
    spectra = torch.stack([group.mean(0) for group in groups])
    # Taking the content away took the lowest frequencies with it. Noise goes on there as it does just above.
    frequency = torch.fft.fftfreq(_SIDE, 1 / _SIDE, device=source.device)
    radius = torch.hypot(frequency[:, None], frequency)
    ring = spectra[..., (radius > 1.9) & (radius < 3.1)].mean(2)
    return {"spectra": torch.where(radius < 1.9, ring[..., None, None], spectra), "curve": curve}


def matching_zoom(source: Tensor, target: Tensor) -> Tensor:
    """The enlargement that makes the target as soft as the source. Sharper ones teach a stack to keep noise."""
    wanted, sample = sharpness(source), target[:: max(len(target) // 24, 1)]
    gaps = {zoom: abs(sharpness(enlarged(sample, zoom)) - wanted) for zoom in (1.0, 1.4, 2.0, 2.8)}
    return torch.tensor(min(gaps, key=lambda zoom: gaps[zoom]))


@dataclass
class HarvestedNoise:
    """Fresh noise with a harvested spectrum and brightness curve, saved as the source's files were."""

    harvest: dict[str, Tensor]
    source: Corpus

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        clean = enlarged(clean, self.harvest["zoom"].item() ** pick(0.5, 1.3))
        spectra, size = self.harvest["spectra"], clean.shape[2]
        power = spectra[torch.randint(len(spectra), (len(clean),), device=clean.device)]
        power = F.interpolate(
            F.pad(power, [0, 1, 0, 1], mode="circular"), size + 1, mode="bilinear", align_corners=True
        )
        response = power[..., :size, : size // 2 + 1].sqrt()
        # Other shots have more or less colour noise than these, and more or less noise in all.
        response[:, 1:] *= log_uniform(clean, 0.8, 1.6)
        noise = mixed(colour_basis(clean.shape[1]).T, filtered(torch.randn_like(clean), response))
        curve = self.harvest["curve"]
        typical = curve.log().mean().exp()
        deviation = typical * (_along(curve, clean) / typical) ** uniform(clean, 0.7, 1.3)
        deviation = deviation * log_uniform(clean, 0.6, 2.2)
        if self.source.jpeg_quality:
            noisy = clean + noise * deviation * (1 + uniform(clean, 0, 2) * spared_by_camera((clean + 1) / 2))
            return jpeg_pair(noisy, clean, min(round(self.source.jpeg_quality + pick(-3, 12)), 100))
        if self.source.eight_bit:
            sigma = deviation * noise.std((2, 3), keepdim=True)
            return as_saved(clean + noise * deviation), 2 * mean_when_clipped((clean + 1) / 2, sigma / 2) - 1
        return clean + noise * deviation, clean
