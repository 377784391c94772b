"""Estimating the noise of planes of any size, in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from operator import itemgetter
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map

from ttc_tools.images.picture import SensorNoise
from ttc_tools.ops.filters import pad_reflect
from ttc_tools.ops.pixels import Scale, concatenate, min_max, to_float
from ttc_tools.runtime.devices import return_freed_memory
from ttc_tools.runtime.progress import report_progress
from ttc_tools.tasks.denoise.estimator import MULTIPLE, REACH, WORKING_NOISE
from ttc_tools.tasks.denoise.levels import Levels
from ttc_tools.tasks.denoise.profile import FAINTEST, Profile, map_noise, profile_noise, sample_patches
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import round_up, split_tiles

_USUAL = 2.5  # A log σ further than this from the picture's level belongs to a blank part or a wild value.
_LARGE = 2**22  # Estimating a plane of more pixels leaves hundreds of megabytes behind.


def _half_size(span: slice) -> slice:
    return slice(span.start // 2, round_up(span.stop, MULTIPLE) // 2)


@dataclass(frozen=True)
class Noise:
    """Describes the noise of one plane, as the critics need to be told it."""

    scale: Scale  # under which its typical deviation is the working one
    conditions: Tensor  # (1, count)
    log_sigma: Tensor | None = None  # under that scale; at half size, of the plane padded to a MULTIPLE
    gains: Tensor | None = None  # (1, C, 1, 1): each channel's noise over the map's, or 0 if it is constant
    found: bool = True  # If it is too faint to be worth removing, the rest describe white noise that just would be.
    softness: float = 0  # It rises to 1 if the plane's signal is far below this noise.

    @property
    def typical(self) -> float:
        """This is the noise's typical deviation, in the plane's own units."""
        return self.scale.radius * WORKING_NOISE

    def part(self, rows: slice, columns: slice) -> Tensor | None:
        """Return `log_sigma` for a section that starts on a MULTIPLE, and that `pad_to_multiple` pads."""
        if self.log_sigma is None:
            return None
        return self.log_sigma[..., _half_size(rows), _half_size(columns)]

    def deviations(self, like: Tensor) -> Tensor:
        """Return the deviation at each sample of an HWC plane, in its own units."""
        if self.log_sigma is None or self.gains is None or not self.found:
            return torch.full((), self.typical * self.found, device=like.device).expand(like.shape)
        whole = F.interpolate(self.log_sigma, scale_factor=2, mode="bilinear")
        gains = self.gains.flatten().to(whole) * self.scale.radius
        return whole[0, 0, : like.shape[0], : like.shape[1], None].exp_() * gains


def pad_to_multiple(x: Tensor) -> Tensor:
    """Pad NCHW images by reflection, below and to the right, until their sides suit the estimator."""
    height, width = x.shape[2:]
    return pad_reflect(x, 0, round_up(height, MULTIPLE) - height, 0, round_up(width, MULTIPLE) - width)


def _rough_scale(pixels: Tensor) -> tuple[Scale, list[bool]] | None:
    """Return a scale that brings an HWC plane within reach of float32, and whether each of its channels varies.

    The result is None if none does.
    """
    sample = to_float(pixels[:: len(pixels) // 64 + 1, :: pixels.shape[1] // 64 + 1]).flatten(0, 1)
    varies = [
        differs or len(set(min_max(pixels[..., channel]))) > 1
        for channel, differs in enumerate((sample != sample[0]).any(0).tolist())
    ]
    if not any(varies):
        return None
    centre = sample.median().item()
    distances = (sample - centre).abs()
    # The median of those that differ at all, since most of a plane may be blank and a few values wild.
    radius = distances[distances > 0].median().item() if distances.any() else 0
    return Scale(centre, radius or max(abs(end - centre) for end in min_max(pixels))), varies


def _white_noise(stack: Stack, pixels: Tensor, scale: Scale, gains: Tensor, found: bool) -> Noise:
    size = [round_up(side, MULTIPLE) // 2 for side in pixels.shape[:2]]
    log_sigma = torch.full((), math.log(WORKING_NOISE), device=pixels.device).expand(1, 1, *size)
    return Noise(scale, stack.place(torch.zeros(1, stack.architecture.conditions)), log_sigma, gains, found)


def known_noise(stack: Stack, pixels: Tensor, sigma: float) -> Noise | None:
    """Describe white noise of deviation `sigma` in an HWC plane. The result is None if there is nothing to remove."""
    if not sigma or not (rough := _rough_scale(pixels)):
        return None
    gains = stack.place(torch.tensor(rough[1]))[None, :, None, None]
    return _white_noise(stack, pixels, Scale(rough[0].centre, sigma / WORKING_NOISE), gains, found=True)


def sensor_noise(stack: Stack, pixels: Tensor, measured: SensorNoise) -> Noise:
    """Describe the noise in an HWC plane of a RAW file's linear light, from what was `measured` in its mosaic.

    The estimator is asked only what kind of noise that is. Left to itself, it takes faint noise in such light for none.
    """
    estimator, size = stack.helper("estimator"), [round_up(side, MULTIPLE) // 2 for side in pixels.shape[:2]]
    sample, slopes, gains = (torch.tensor(each).float() for each in (measured.sample, measured.slopes, measured.gains))
    summary = profile_noise(estimator, stack.place(sample).permute(2, 0, 1)[None, None]).summary
    light = F.avg_pool2d((pixels @ slopes.to(pixels))[None, None], 4, ceil_mode=True)
    gains = F.interpolate(gains.to(light)[None, None], light.shape[2:], mode="bilinear")
    variance = gains * light.clamp(min=0) + gains.square() * measured.floor
    typical = variance.mean().sqrt().item()
    log_sigma = F.interpolate((variance.sqrt() * (WORKING_NOISE / typical)).log(), scale_factor=2, mode="bilinear")
    log_sigma = F.pad(log_sigma, [0, size[1] - log_sigma.shape[3], 0, size[0] - log_sigma.shape[2]], mode="replicate")
    channels = stack.place(torch.ones(1, pixels.shape[2], 1, 1))
    return Noise(Scale(0, typical / WORKING_NOISE), estimator.conditions(summary), log_sigma, channels)


def typical_deviation(log_sigma: Tensor, level: Tensor) -> Tensor:
    """Return the root mean square of each (N, 1, H, W) map, as (N, 1). `level` is its profile's log σ."""
    excess = log_sigma[..., ::4, ::4].flatten(1) - level
    usual = excess.abs() < _USUAL
    power = ((2 * excess).exp() * usual).sum(1, keepdim=True)
    return ((power + 1e-3) / (usual.sum(1, keepdim=True) + 1e-3)).sqrt() * level.exp()


def _map_by_tiles(
    stack: Stack, planes: list[tuple[Tensor, Scale]], levels: Levels, summary: Tensor, tile: int
) -> Tensor:
    """Return the half-size maps of log σ for planes of one shape, given their pictures' levels and summaries."""
    height, width = planes[0][0].shape[:2]
    size = [round_up(side, MULTIPLE) // 2 for side in (height, width)]
    maps = torch.empty(len(planes), 1, *size, device=planes[0][0].device)
    for read, keep, write in split_tiles(height, width, max(tile, 4 * REACH), REACH, MULTIPLE):
        report_progress()
        x = pad_to_multiple(stack.place(concatenate([scale.tensor(pixels[read]) for pixels, scale in planes])))
        log_sigma = map_noise(stack.helper("estimator"), x, levels, summary)
        maps[..., _half_size(write[0]), _half_size(write[1])] = log_sigma[..., _half_size(keep[0]), _half_size(keep[1])]
    return maps


class PlaneProfile(NamedTuple):
    """Holds what is known of one plane's noise as a whole. It serves for other frames of the same scene too."""

    rough: Scale  # The profile is of the plane under this scale.
    varies: Tensor  # (1, C, 1, 1): 0 for a constant channel, and else 1.
    profile: Profile

    @property
    def deviation(self) -> float:
        """This is that of the noise in the plane's noisier parts, in its own units."""
        return self.rough.radius * self.profile.levels.unit.item() * self.profile.log_sigma.exp().item()


def _in_batches[Item, Result](
    work: Callable[[list[Tensor], list[Item]], Iterable[Result]],
    planes: Sequence[Tensor],
    items: Sequence[Item | None],
    tile: int,
) -> list[Result | None]:
    """Return the result of `work` for each plane that has an item, and None for the others. Small ones go together."""
    live, results = [at for at, item in enumerate(items) if item], dict[int, Result]()
    for some in batched(live, max(tile**2 // planes[0][..., 0].numel(), 1)):
        results |= zip(some, work([planes[at] for at in some], [cast(Item, items[at]) for at in some]), strict=True)
    return [results.get(at) for at in range(len(planes))]


def profile_planes(stack: Stack, planes: Sequence[Tensor], tile: int) -> list[PlaneProfile | None]:
    """Return the profile of each of some HWC planes of one shape, or None for one that is constant."""

    def profile_batch(some: list[Tensor], roughs: list[tuple[Scale, list[bool]]]) -> Iterator[PlaneProfile]:
        estimator = stack.helper("estimator")
        cut = sample_patches(estimator, concatenate([pixels[None] for pixels in some]))
        columns = concatenate([scale.tensor(own.flatten(0, 1)) for own, (scale, _) in zip(cut, roughs, strict=True)])
        profile = profile_noise(estimator, stack.place(columns).unflatten(2, cut.shape[1:3]).transpose(1, 2))
        for at, (scale, varies) in enumerate(roughs):
            own = tree_map(itemgetter(slice(at, at + 1)), profile)
            yield PlaneProfile(scale, stack.place(torch.tensor(varies))[None, :, None, None], own)

    return _in_batches(profile_batch, planes, [_rough_scale(plane) for plane in planes], tile)


def _map_batch(
    stack: Stack, tile: int, however_faint: bool, planes: list[Tensor], profiles: list[PlaneProfile]
) -> Iterator[Noise]:
    """Yield the noise of each of a few planes. Only noisy ones are mapped."""
    found = [however_faint or bool(each.profile.is_noisy) for each in profiles]
    maps: Iterator[tuple[Tensor, Tensor, float]] = iter(())
    if rows := [at for at, is_found in enumerate(found) if is_found]:
        noisy = tree_map(lambda *parts: torch.cat(parts), *(profiles[at].profile for at in rows))
        scaled = [(planes[at], profiles[at].rough) for at in rows]
        log_sigma = _map_by_tiles(stack, scaled, noisy.levels, noisy.summary, tile)
        typical = typical_deviation(log_sigma, noisy.log_sigma.to(log_sigma))
        log_sigma.sub_((typical / WORKING_NOISE).log()[..., None, None])
        conditions = stack.helper("estimator").conditions(noisy.summary)
        maps = zip(conditions.split(1), log_sigma.split(1), typical.flatten().tolist(), strict=True)
    for pixels, (rough, varies, profile), is_found in zip(planes, profiles, found, strict=True):
        own_conditions, own_map, size = next(maps) if is_found else (None, None, FAINTEST)
        scale = Scale(rough.centre, rough.radius * profile.levels.unit.item() * size / WORKING_NOISE)
        gains = profile.levels.gains * varies
        if own_conditions is None:
            yield _white_noise(stack, pixels, scale, gains, found=False)
        else:
            yield Noise(scale, own_conditions, own_map, gains)


def map_planes(
    stack: Stack, planes: Sequence[Tensor], profiles: Sequence[PlaneProfile | None], tile: int, however_faint: bool
) -> list[Noise | None]:
    """Return the noise of HWC planes of one shape, given a profile for each. With `however_faint`, none is clean."""
    noises = _in_batches(partial(_map_batch, stack, tile, however_faint), planes, profiles, tile)
    if planes[0][..., 0].numel() > _LARGE:
        return_freed_memory()
    return noises


def estimate_noise(
    stack: Stack, planes: Sequence[Tensor], tile: int, however_faint: bool = False
) -> list[Noise | None]:
    """Estimate the noise of HWC planes of one shape, each from itself alone. A constant plane gives None.

    `tile` bounds the memory and does not change the result. With `however_faint`, no plane is taken for clean.
    """
    return map_planes(stack, planes, profile_planes(stack, planes, tile), tile, however_faint)
