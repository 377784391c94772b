"""Telling a noisy/clean job from a change of style by looking at the two folders."""

from dataclasses import dataclass

from torch import Tensor

from ttc_tools.ops.filters import measure_sharpness
from ttc_tools.ops.spectra import Spectrum, split_blocks


@dataclass(frozen=True)
class _Statistics:
    floor: float  # fine-scale deviation in the flattest parts, out of 255
    whiteness: float  # how much of what is in those parts is fine, against coarse
    evenness: float  # 1 if that floor is the same all over an image
    sharpness: float
    contrast: float
    darkest: float


def _measure(patches: Tensor) -> _Statistics:
    """Return the statistics of NCHW patches that tell noise, blur and haze from a change of style."""
    x = patches[:: max(len(patches) // 400, 1)].cpu().mean(1, keepdim=True) * 127.5
    energy = Spectrum(1)(split_blocks(x))[:, :, 0]
    fine, coarse = energy[..., 3:5].mean(2).sqrt(), energy[..., 1:3].mean(2).sqrt()
    flattest = (fine + coarse).argsort(1)[:, : fine.shape[1] // 4]
    floor, under = (values.gather(1, flattest).mean(1) for values in (fine, coarse))
    return _Statistics(
        floor.quantile(0.3).item(),
        ((floor + 0.02) / (under + 0.2)).median().item(),
        ((floor + 0.02) / (fine.quantile(0.6, dim=1) + 0.1)).median().item(),
        measure_sharpness(x),
        x.std((1, 2, 3)).mean().item(),
        x.flatten(1)[:, ::7].quantile(0.01, dim=1).median().item() + 127.5,
    )


def compare_folders(source_patches: Tensor, target_patches: Tensor) -> tuple[str, str]:
    """Return the name of the task that fits two folders' NCHW patches, and a sentence on what was seen."""
    source, target = _measure(source_patches), _measure(target_patches)
    floors = f"flat areas vary by {source.floor:.1f}/255 in the source and {target.floor:.1f}/255 in the target"
    # Paint and foliage are rough too, but their roughness is coarse and comes and goes across a picture.
    if source.floor > 1.3 * target.floor and (source.evenness > 0.65 or source.whiteness > 0.5):
        return "denoise", f"The source looks noisy: {floors}."
    neither = "That is neither noise nor a style"
    # Beside a canvas that is busy all over, any photograph looks soft.
    busy = target.floor > 4 or target.evenness > 0.65
    if source.sharpness < min(0.55 * target.sharpness, 0.4) and not busy:
        return "translate", f"The source looks blurred beside the target. {neither}: --degrade blur:2 may serve better."
    if source.contrast < 0.7 * target.contrast and source.darkest > target.darkest + 30:
        return (
            "translate",
            f"The source looks hazy beside the target. {neither}, so texture will change as well as contrast.",
        )
    return "translate", f"The folders differ, if at all, in something other than noise: {floors}."
