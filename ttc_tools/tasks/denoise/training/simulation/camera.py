"""Photon and read noise on a Bayer sensor, and then a camera's processing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.spectra import colour_basis
from ttc_tools.tasks.denoise.training.simulation.draws import (
    add_margin,
    blur,
    either,
    fourier_filter,
    gaussian_response,
    log_uniform,
    mix_channels,
    on_some,
    remove_margin,
    smooth_field,
    sometimes,
    to_grey,
    uniform,
    zoom_in,
)
from ttc_tools.tasks.denoise.training.simulation.files import Pair, compress_and_enlarge, round_to_8_bits
from ttc_tools.tasks.denoise.training.simulation.patterns import add_sand
from ttc_tools.tasks.denoise.training.simulation.scenes import add_walls, defocus, overexpose

_TOE = 0.002  # keeps the tone curve's slope finite at black
_CROSSTALK = ((0, 0.8, 0.2), (0.3, 0, 0.6), (0.1, 0.8, 0))


def banding(like: Tensor, share: float) -> Tensor:
    """Draw an offset for each row or each column in that `share` of the images, to go with noise of unit deviation."""
    rows, columns = (torch.randn_like(line).expand_as(like[:, :1]) for line in (like[:, :1, :, :1], like[:, :1, :1]))
    return either(0.5, rows, columns) * either(share, uniform(like, 0.05, 0.5), 0)


class _Camera:
    """Holds a random camera for each image: its colour matrix, white balance, tone curve and sharpening."""

    def __init__(self, like: Tensor) -> None:
        taken = (
            -torch.rand(len(like), 3, 3, device=like.device) * like.new_tensor(_CROSSTALK) * uniform(like, 0.2, 1)[:, 0]
        )
        self.matrix = taken + torch.diag_embed(1 - taken.sum(2))
        self.balance = torch.cat(
            [uniform(like, 1.2, 2.4), torch.ones_like(like[:, :1, :1, :1]), uniform(like, 1.3, 2.8)], 1
        )
        self.gamma, self.contrast = uniform(like, 1.8, 2.4), either(0.7, uniform(like, -0.1, 0.8), 0)
        self.shoulder = either(0.7, uniform(like, 1.2, 2.6), 1)  # It squeezes the highlights, and their noise.
        self.sites = torch.zeros_like(like[0])
        row, column = torch.randint(2, (2,)).tolist()
        self.sites[0, row::2, column::2] = self.sites[2, 1 - row :: 2, 1 - column :: 2] = 1
        self.sites[1] = 1 - self.sites.sum(0)
        self.follows_green, self.monochrome = sometimes(like, 0.7), sometimes(like, 0.06)
        self.softening, self.sharpening = either(0.3, uniform(like, 0.4, 0.9), 0), either(0.5, uniform(like, 0, 1), 0)
        self.colour_blur, self.zoom = either(0.5, uniform(like, 0.7, 3), 0), either(0.2, uniform(like, 1.1, 2.5), 1)

    def mosaic(self, photos: Tensor) -> Tensor:
        """Return the light of RGB photos as a Bayer sensor records it, in one channel."""
        exposure = either(0.55, log_uniform(photos, 0.1, 1), 1)
        light = mix_channels(torch.linalg.inv_ex(self.matrix)[0], photos**self.gamma) * exposure
        return ((light / self.balance).clamp(min=0) * self.sites).sum(1, keepdim=True)

    def _interpolate(self, values: Tensor) -> Tensor:
        square, cross = ((1, 2, 1), (2, 4, 2), (1, 2, 1)), ((0, 1, 0), (1, 4, 1), (0, 1, 0))
        kernels = values.new_tensor([square, cross, square])[:, None] / 4
        return F.conv2d(F.pad(values * self.sites, [1] * 4, mode="reflect"), kernels, groups=3)

    def _demosaic(self, raw: Tensor) -> Tensor:
        raw = (raw * (self.balance * self.sites).sum(1, keepdim=True)).clamp(max=1)
        plain, around = self._interpolate(raw), sum(raw.roll(step, axis) for step in (-2, 2) for axis in (2, 3)) / 4
        green = plain[:, 1:2] + (1 - self.sites[1]) * (raw - around) / 2
        return torch.where(self.follows_green, green + self._interpolate(raw - green), plain)

    def linear(self, raw: Tensor) -> Tensor:
        """Return the colours in linear light, with nothing clipped at black."""
        return mix_channels(self.matrix, self._demosaic(raw))

    def develop(self, raw: Tensor) -> Tensor:
        """Return the RGB picture, from 0 to 1, that the camera makes of a mosaic."""
        black, white = (level ** (1 / self.gamma) for level in (_TOE, 1 + _TOE))
        x = ((self.linear(raw).clamp(0, 1) + _TOE) ** (1 / self.gamma) - black) / (white - black)
        x = 1 - (1 - x).clamp(min=0) ** self.shoulder
        x = add_margin(mix_channels(colour_basis(3), x + self.contrast * (x * x * (3 - 2 * x) - x)))
        luma = gaussian_response(x, self.softening) * (1 + self.sharpening * (1 - gaussian_response(x, 1)))
        chroma = gaussian_response(x, self.colour_blur) * ~self.monochrome
        x = remove_margin(fourier_filter(x, torch.cat([luma, chroma, chroma], 1)))
        return zoom_in(mix_channels(colour_basis(3).T, x), self.zoom).clamp(0, 1)


def _reduce_noise(noisy: Tensor, clean: Tensor) -> Tensor:
    """Do what cameras and phones do before they save a photo, and return the noisy side.

    Fine noise is smoothed where the picture looks flat, and in colour far more than in brightness. That leaves soft
    grain, specks that were taken for detail, ragged edges and wide blotches of colour.
    """
    noise = mix_channels(colour_basis(3), noisy - clean)
    kept = uniform(noise, 0.1, 0.9), log_uniform(noise, 0.01, 0.25)
    widths = log_uniform(noise, 0.6, 2.5), log_uniform(noise, 1.2, 8)
    luma, chroma = (
        share + (1 - share) * gaussian_response(noise, width) for share, width in zip(kept, widths, strict=True)
    )
    smooth = fourier_filter(noise, torch.cat([luma, chroma, chroma], 1))
    both, width = add_margin(torch.cat([to_grey(noisy), to_grey(noisy - clean)], 1)), uniform(noise, 0.6, 1.3)
    detail, grain = (
        remove_margin(fourier_filter(both, gaussian_response(both, width) - gaussian_response(both, 2 * width)))
        .square()
        .chunk(2, 1)
    )
    detail, grain = blur(detail, uniform(noise, 0.7, 2)).clamp(min=0), blur(grain, 10).clamp(min=1e-9)
    spared = (detail / (detail + log_uniform(noise, 3, 20) * grain)) ** 1.5
    spared = spared * torch.cat([uniform(noise, 0.2, 1), *[uniform(noise, 0, 0.6) ** 2] * 2], 1)
    # Many cameras leave hardly any colour in the noise, at any scale.
    left = torch.cat([torch.ones_like(kept[0]), *[either(0.7, log_uniform(noise, 0.12, 1), 1)] * 2], 1)
    return (clean + mix_channels(colour_basis(3).T, smooth.lerp(noise, spared) * left)).clamp(0, 1)


def _add_stone(photos: Tensor) -> Tensor:
    """Cover part of each photo with a soft granite. A camera's noise must be taken off such texture too."""
    stone = blur(add_sand(photos), uniform(photos, 0.4, 1))
    stone = stone.lerp(blur(stone, 5), uniform(photos, 0, 0.75))
    return photos.lerp(stone, ((smooth_field(photos, 3) + uniform(photos, -0.3, 0.6)) * 100).sigmoid()).clamp(0, 1)


def _expose(photos: Tensor, most_shot_noise: float) -> tuple[_Camera, Tensor, Tensor]:
    """Return random cameras, the light of the photos on their sensors, and the noise that they add to it."""
    # At full size a camera's picture is softer than a photograph made ready to be shown.
    photos = blur(zoom_in(photos, either(0.7, uniform(photos, 1, 2.2), 1)), uniform(photos, 0.2, 0.7)).clamp(0, 1)
    photos = on_some(0.12, _add_stone, on_some(0.3, defocus, photos))
    photos = overexpose(on_some(0.25, add_walls, photos), 0.1)
    device = _Camera(photos)
    raw, shot = device.mosaic(photos), log_uniform(photos, 1e-4, most_shot_noise)
    read = (2.18 * shot.log() + uniform(photos, 0, 2.7)).exp()
    noise = (shot * raw + read).sqrt() * torch.randn_like(raw) + banding(raw, 0.15) * read.sqrt() / 2
    return device, raw, noise * either(0.3, (0.25 * smooth_field(raw, 3)).exp(), 1)


def linear_camera(photos: Tensor) -> Pair:
    """Take the photos again with a noisy sensor, and leave them in linear light, as astronomers and RAW editors do."""
    device, raw, noise = _expose(photos, 2.5e-2)
    noisy, clean = device.linear(raw + noise), device.linear(raw)
    return noisy, clean + blur((noisy + device.linear(raw - noise)) / 2 - clean, 3)


def camera(photos: Tensor, reduces_noise: bool = False) -> Pair:
    """Take the photos again with a noisy sensor. A camera that `reduces_noise` mostly saves a JPEG."""
    device, raw, noise = _expose(photos, 1.2e-2 if reduces_noise else 2.5e-2)
    noisy, clean = device.develop(raw + noise), device.develop(raw)
    # A stack keeps local means, so the target takes on the bias that clipping and tone curves give to noise.
    clean = clean + blur((noisy + device.develop(raw - noise)) / 2 - clean, 3)
    if reduces_noise:
        noisy = _reduce_noise(noisy, clean)
    jpeg, qualities = (0.85, (80, 99)) if reduces_noise else (0.45, (70, 98))
    return compress_and_enlarge(
        (round_to_8_bits(noisy), clean), jpeg, qualities, (device.zoom == 1) & sometimes(raw, 0.08)
    )
