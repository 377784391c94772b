"""Fitting a model to a source's noise: how it follows brightness, its spectrum in each patch, and its bands."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.ops.spectra import block_spectra
from ttc_tools.tasks.denoise.adaptation.banding import column_offsets, row_offsets
from ttc_tools.tasks.denoise.patches import denoise_patches_with_map
from ttc_tools.tasks.denoise.training.simulation.draws import blur, mix_channels, to_grey
from ttc_tools.transport.stack import Stack

SIDE = 32  # of a block whose spectrum is taken
_KNOTS = 12  # of the brightness curve
_REACH = 12  # pixels over which noise is taken to be correlated, at most
_MOST_COARSE = 0.62  # of an octave's power is in the one below, where noise alone shows
_MOST_UNEVEN = 1.75  # fine power in a typical place, over that in a flat one
_MOST_LEFT_IN = 0.15  # of the fine power in flat places

NoiseModel = dict[str, Tensor]


def deviation_at(model: NoiseModel, brightness: Tensor) -> Tensor:
    """Return the noise's deviation at each brightness, over its typical one."""
    knots, curve = model["knots"], model["curve"]
    above = torch.searchsorted(knots, brightness.contiguous()).clamp(1, len(knots) - 1)
    share = (brightness - knots[above - 1]) / (knots[above] - knots[above - 1] + 1e-9)
    return curve[above - 1].lerp(curve[above], share.clamp(0, 1))


def _brightness_curve(content: Tensor, sigma: Tensor) -> NoiseModel:
    """Fit log σ as a level for each patch plus one curve over brightness, since shots differ in gain."""
    light, log_sigma = (F.avg_pool2d(x.mean(1), 4).flatten(1) for x in (content, (sigma + 1e-9).log()))
    shares = torch.linspace(0, torch.pi, _KNOTS, device=light.device).cos().mul(-0.495).add(0.5)
    knots = light.flatten().quantile(shares)
    members = F.one_hot(torch.bucketize(light, (knots[1:] + knots[:-1]) / 2), _KNOTS).to(light)
    members *= (log_sigma > log_sigma.quantile(0.8, 1, keepdim=True) - 2.5)[..., None]  # not blown or masked
    counts, sums = members.sum(1), (members * log_sigma[..., None]).sum(1)
    curve = torch.zeros_like(knots)
    for _ in range(20):
        levels = (sums - counts * curve).sum(1, keepdim=True) / counts.sum(1, keepdim=True)
        curve = (sums - counts * levels).sum(0) / counts.sum(0).clamp(min=1)
    used = counts.sum(0) > 0
    used[[0, -1]] |= used.sum() < 2
    return {"knots": knots[used], "curve": curve[used].exp()}


def _radius(like: Tensor) -> Tensor:
    down, across = torch.fft.fftfreq(SIDE, 1 / SIDE), torch.fft.rfftfreq(SIDE, 1 / SIDE)
    return torch.hypot(down[:, None], across).to(like.device)


def _noise_floor(power: Tensor, activity: Tensor) -> tuple[Tensor, Tensor]:
    """Return a lower bound on the spectrum of blocks with no picture in them, and the rows of the flattest blocks.

    The picture's power grows from the flattest blocks to busier ones, and the noise's does not.
    """
    order = activity.argsort()
    flat, busier = order[: max(len(order) // 6, 1)], order[len(order) // 4 : len(order) // 2 + 1]
    # Medians, so that a few edges do not count. That of a power of noise is ln 2 of its mean.
    least, more = (power[rows].median(0)[0] / math.log(2) for rows in (flat, busier))
    return (least * (2 - len(flat) ** -0.5) - more.maximum(least)).clamp(min=0), flat


def _correlations(power: Tensor) -> Tensor:
    """Return the autocovariance that goes with a power spectrum, with lag 0 in the middle."""
    # A block says little of its lowest frequencies. Noise goes on there as it does just above.
    radius = _radius(power)
    ring = power[..., (radius > 1.9) & (radius < 3.1)].mean(-1)
    power = torch.where(radius < 1.9, ring[..., None, None], power)
    lags = torch.fft.fftshift(torch.fft.irfft2(power, (SIDE, SIDE)), (-2, -1))
    distance = torch.arange(SIDE, device=power.device) - SIDE / 2
    fade = (2 - 2 * torch.hypot(distance[:, None], distance) / _REACH).clamp(0, 1)
    return lags * fade


def _band_power(x: Tensor, finest: float, coarsest: float) -> Tensor:
    return blur((blur(x, finest) - blur(x, coarsest)).square().mean(1, keepdim=True), 8).clamp(min=1e-20)


def _where_least(shares: Tensor, rank: float = 0.5) -> float:
    """Return a low quantile of `shares` within a patch, for the patch that has this `rank` by that measure."""
    return shares[..., ::8, ::8].flatten(1).quantile(0.2, dim=1).quantile(rank).item()


def _is_even(power: Tensor, source: Tensor) -> bool:
    """Return whether the fine detail's power is even across a patch, once brightness is allowed for."""
    ground = blur(source, 4)
    evened = power / deviation_at(_brightness_curve(ground, power.sqrt()), to_grey(ground)).square()
    low, high = evened[..., ::8, ::8].flatten(1).quantile(power.new_tensor([0.1, 0.6]), dim=1)
    return (high / low).median().item() < _MOST_UNEVEN


@torch.no_grad()
def fit_noise_model(source: Tensor, stack: Stack) -> NoiseModel:
    """Return what `add_fitted_noise` needs to make more noise like that in the `source` patches.

    `stack` is a trained denoiser. The entry "content" holds the patches without their noise. Raises TtcError if they
    show none.
    """
    columns, rows = column_offsets(source), row_offsets(source)
    source = source - columns - rows
    content, sigma = denoise_patches_with_map(stack, source)
    model = {"columns": columns, "rows": rows, "content": content}
    # Texture has as much power in each octave as in the next finer one. Noise has far less.
    plain = _where_least(_band_power(source, 2, 4) / _band_power(source, 1, 2)) < _MOST_COARSE
    fine = _band_power(source, 0, 1.5)
    left_in = _where_least(_band_power(content, 0, 1.5) / fine, 0.75)
    if unknown := plain and left_in > _MOST_LEFT_IN and _is_even(fine, source):
        # The stack takes this noise for picture. A blur will do for a start, though not as a clean picture.
        content, sigma, model["content"] = blur(source, 3), fine.sqrt(), content[:0]
    model |= _brightness_curve(content, sigma)

    shade = deviation_at(model, blur(content, 2))
    residual = (source - content) / shade
    samples = residual[..., ::4, ::4].transpose(0, 1).flatten(1)
    colours = torch.linalg.eigh((samples @ samples.T).cpu())[1].T.flip(0).to(source)
    removed, whole = (
        block_spectra(mix_channels(colours, x), SIDE) for x in (residual, (source - blur(content, 10)) / shade)
    )
    # The residual alone lacks the noise that was left in, most of all at low frequencies. Its product with the noisy
    # picture does not: for the best denoiser, E[(y − x̂) y] = E[n y] = σ².
    seen, power = (removed * whole.conj()).real, whole.abs().square()
    level = removed.abs().square().mean((2, 3, 4))
    live = level > 0.1 * level.quantile(0.75, 1, keepdim=True) + 1e-12
    typical = torch.where(live, level, torch.nan).nanquantile(0.25 if unknown else 0.5, 1).nan_to_num(0)
    if live.sum() < 4 or typical.max() < 1e-9:
        raise TtcError("the source images show no noise to learn from")
    activity = (whole - removed).abs().square().mean((2, 3, 4)) / (typical[:, None] + 1e-20)
    activity = torch.where(live, activity, torch.inf)
    flatter = (live & (activity <= activity.median(1, keepdim=True)[0]))[..., None, None, None]
    spectra = (seen * flatter).sum(1) / flatter.sum(1).clamp(min=1)
    unit = typical[:, None, None, None]
    if plain:
        floor, flat = _noise_floor((power / unit[:, None])[live], activity[live])
        passed_over = (floor - (seen / unit[:, None])[live][flat].mean(0)).clamp(min=0)
        spectra = unit * floor if unknown else spectra + unit * passed_over
    noisy = typical > 1e-3 * typical.quantile(0.75)
    return model | {"colours": colours, "correlations": _correlations(spectra[noisy])}
