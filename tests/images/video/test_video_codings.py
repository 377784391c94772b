"""For any codec, pixel format, size and container, a clip comes out as the one that went in, with new pixels."""

import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import UNEVEN, clip, frames_of, pixels_of
from samples import noisy, photo, psnr

import ttc_tools

# Each codec has pixel formats, containers, and options if they make it lossless.
LOSSY = [
    ("libx264", "yuv420p yuvj420p yuv422p10le yuv444p", "mp4 m4v mov mkv avi mts m2ts ts", {}),
    ("libx265", "yuv420p yuv420p10le yuv444p12le gbrp gray", "mp4 mov mkv ts", {}),
    ("libvpx-vp9", "yuv420p yuva420p yuv440p gbrp", "webm mkv", {}),
    ("libvpx", "yuv420p", "webm", {}),
    ("libsvtav1", "yuv420p10le", "mp4 webm", {}),
    ("prores_ks", "yuv422p10le yuv444p10le yuva444p10le", "mov mkv", {}),
    ("mjpeg", "yuvj420p yuvj422p", "avi mov", {}),
    ("mpeg4", "yuv420p", "avi mp4", {}),
    ("mpeg2video", "yuv422p", "ts mov", {}),
]
LOSSLESS = [
    (
        "ffv1",
        "yuv420p yuv411p yuv410p yuva420p yuva444p16le yuv422p12le gbrp14le bgra gray gray16le ya8",
        "mkv avi",
        {},
    ),
    ("png", "rgb24 rgba rgb48be rgba64be gray16be ya16be", "mov mp4", {}),
    ("qtrle", "argb rgb24", "mov", {}),
    ("rawvideo", "bgr24 gray uyvy422 yuyv422 nv12", "avi", {}),
    ("rawvideo", "rgb24 uyvy422", "mov", {}),
    ("huffyuv", "yuv422p", "avi", {}),
    ("utvideo", "gbrap", "avi", {}),
    ("v210", "yuv422p10le", "mov", {}),
    ("tiff", "rgb48le", "mov", {}),
    ("libx264", "yuv420p yuv444p10le", "mp4 mkv", {"qp": "0"}),
    ("libx264rgb", "rgb24", "mkv", {"qp": "0"}),
    ("libx265", "yuv420p", "mp4 mkv", {"x265-params": "log-level=none:lossless=1"}),
    ("libvpx-vp9", "yuv420p", "webm", {"lossless": "1"}),
]
CASES = [
    pytest.param(codec, layout, containers.split(), options, table is LOSSLESS, id=f"{codec}-{layout}-{row}")
    for table in (LOSSY, LOSSLESS)
    for row, (codec, layouts, containers, options) in enumerate(table)
    for layout in layouts.split()
]
_EVEN_ONLY = ("libx264", "libx265", "libsvtav1", "mpeg2video", "huffyuv", "v210", "rawvideo")


def drawn_clip(codec, layout, containers, options, seed=0):
    """Return the names of a noisy clip and of its clean twin, of a size, container and timing that the seed draws."""
    chance = np.random.default_rng([zlib.crc32(f"{codec}{layout}".encode()), seed])
    height, width = 2 * chance.integers(33, 42, 2) + chance.choice([0, 1, 1], 2) * (codec not in _EVEN_ONLY)
    suffix = chance.choice(containers)
    rate = chance.choice([24, 25, Fraction(30000, 1001)])
    times = UNEVEN if suffix != "avi" and chance.random() < 0.5 and codec != "mpeg2video" else None
    clean = [photo("chelsea")[60 : 60 + height, 120 + t : 120 + t + width] for t in range(4)]
    alpha = [np.linspace(40, 255, height * width).reshape(height, width, 1).astype("u1")]
    alpha *= any(each.is_alpha for each in av.VideoFormat(layout).components)
    for name, frames in (("noisy", [noisy(frame, 18, t) for t, frame in enumerate(clean)]), ("clean", clean)):
        frames = [np.dstack([frame, *alpha]) for frame in frames]
        yield clip(f"{name}.{suffix}", frames, codec, layout, times=times, rate=rate, **options)


def timing_of(path):
    with av.open(str(path)) as source:
        video = source.streams.video[0]
        if source.format.name == "avi":  # It has a frame at each tick, in whatever order they are stored.
            return [packet.dts * packet.time_base for packet in source.demux(video) if packet.size]
        return [round(frame.time, 3) for frame in frames_of(path)]


@pytest.mark.parametrize(("codec", "layout", "containers", "options", "lossless"), CASES)
def test_a_clip_is_the_same_but_for_its_noise(codec, layout, containers, options, lossless, denoiser):
    name, clean = drawn_clip(codec, layout, containers, options)
    (same,) = ttc_tools.process(denoiser, clean, steps=0)
    before, after = pixels_of(clean, "rgba64le"), pixels_of(same.output, "rgba64le")
    assert psnr(after, before) > (119 if lossless else 35)
    assert timing_of(same.output) == timing_of(clean)

    (outcome,) = ttc_tools.process(denoiser, name)
    truth, before, after = before, pixels_of(name, "rgba64le"), pixels_of(outcome.output, "rgba64le")
    assert psnr(after[..., :3], truth[..., :3]) > psnr(before[..., :3], truth[..., :3]) + 3
    assert psnr(after[..., 3], before[..., 3]) > (119 if lossless else 45)
    np.testing.assert_allclose(after.mean((0, 1, 2)), before.mean((0, 1, 2)), atol=0.5 if lossless else 1)
    assert timing_of(outcome.output) == timing_of(name)
