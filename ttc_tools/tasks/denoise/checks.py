"""Whether what was trained is worth keeping."""

from collections.abc import Callable

import torch
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.transport.filters import gaussian_blur

_MOST_CORRELATION = 0.35


def _decibels(error: Tensor) -> float:
    return -10 * (error.square().mean() / 4 + 1e-12).log10().item()


def check_denoiser(pairs: tuple[Tensor, Tensor], source: Tensor | None, denoise: Callable[[Tensor], Tensor]) -> str:
    """Raise TtcError if the stack makes images worse; otherwise say what was measured."""
    x, y = pairs
    before, after = _decibels(x - y), _decibels(denoise(x) - y)
    if not after > before:
        raise TtcError(f"the result makes held-out images worse ({before:.1f} dB to {after:.1f}); try more --minutes")
    report = f"Held-out pairs go from {before:.1f} dB to {after:.1f} dB."
    if source is None:
        return report
    kept = denoise(source)
    # Noise is unrelated to the picture under it; lost edges and texture are not.
    removed, structure = (source - kept).flatten(1), (kept - gaussian_blur(kept, 2)).flatten(1)
    correlation = torch.cosine_similarity(removed, structure).median().item()
    if correlation > _MOST_CORRELATION:
        raise TtcError(
            f"the result removes detail from the source, not just noise (correlation {correlation:.2f} with the "
            "picture); if the folders differ in style, use --task translate"
        )
    size = 127.5 * removed.square().mean().sqrt().item()
    return f"{report} It takes {size:.1f}/255 from the source, with correlation {correlation:.2f} to the picture."
