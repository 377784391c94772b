"""Smoothing the estimate of a video's noise from frame to frame, so that nothing flickers."""

from dataclasses import replace

from ttc_tools.planes.planes import Plane
from ttc_tools.tasks.denoise.inference.noise import Noise

_NEW = 0.2  # the weight of a frame's own estimate
_CUT = 2.0  # noise that changes by this factor is another shot's


def _moving_average(before: Noise, now: Noise) -> Noise:
    """Return a frame's estimate blended with the one before, or alone if the shot seems to have changed."""
    ratio = now.typical / before.typical
    if not 1 / _CUT < ratio < _CUT or before.log_sigma is None or now.log_sigma is None:
        return now
    scale = replace(now.scale, radius=before.scale.radius * ratio**_NEW)
    conditions, log_sigma = before.conditions.lerp(now.conditions, _NEW), before.log_sigma.lerp(now.log_sigma, _NEW)
    return Noise(scale, conditions, log_sigma, now.gains, before.found or now.found)


def smooth_over_time(plane: Plane, noise: Noise | None) -> Noise | None:
    """Return a video frame's estimate, averaged with those before it. Any other plane's is returned as it is.

    The frames must be given in order. One that comes again, to help others, gets what it got before.
    """
    window = plane.raster.page.window
    if not (noise and window and window.is_video):
        return noise
    known: dict[int, Noise] = window.memory.setdefault(("noise", plane.index[3].start), {})
    times = plane.raster.page.axes["T"]
    if (time := times[plane.index[0]]) not in known:
        known[time] = _moving_average(known[max(known)], noise) if known else noise
    for past in [each for each in known if each < times[0]]:
        del known[past]
    return known[time]
