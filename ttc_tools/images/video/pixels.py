"""Between a clip's frames, in any pixel format, and pages of 16-bit grey or RGB. FFmpeg does every conversion."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation

from ttc_tools.images.picture import Page

# FFmpeg's quicker conversions round coarsely, and are wrong for some odd sizes.
_EXACT = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)
_PACKED_ALPHA = {"rgba", "bgra", "argb", "abgr"}  # Straight to 16 bits and back, their alpha would gain a level.
_DITHERED_LOW = {"gray", "yuv444p", "yuvj444p", "yuva444p"}  # From 16 bits, FFmpeg leaves these a quarter level low.
_VIDEO_LEVELS = (16 * 257, 235 * 257)  # These are black and white in limited range, at 16 bits.


def has_alpha(frame: Any) -> bool:
    """Return whether a frame's format has alpha, or its palette a colour that is not opaque."""
    if frame.format.has_palette:
        return bool(frame.to_ndarray(format="rgba")[..., 3].min() < 255)
    return any(component.is_alpha for component in frame.format.components)


def bit_depth(layout: Any) -> int:
    """Return the bits in a sample of this pixel format."""
    return max(component.bits for component in layout.components)


def true_colour_layout(frame: Any) -> str:
    """Return a frame's pixel format, or one of 8 bits if it has a palette or too few bits for new colours."""
    if not frame.format.has_palette and bit_depth(frame.format) >= 8:
        return frame.format.name
    return "rgba" if has_alpha(frame) else "gray" if frame.format.name.startswith("mono") else "rgb24"


def _is_yuv(layout: Any) -> bool:
    return len(layout.components) > 2 and not layout.is_rgb


def is_full_range(frame: Any) -> bool:
    """Return whether black and white are the ends of a frame's type. Unless tagged, only YUV leaves room beyond."""
    if frame.format.is_rgb or frame.format.has_palette or frame.format.name.startswith("yuvj"):
        return True
    return frame.color_range == ColorRange.JPEG or not (frame.color_range or _is_yuv(frame.format))


def convert(frame: Any, layout: str, width: int, height: int) -> Any:
    """Return the same picture in another pixel format or size. YUV that is made from RGB follows BT.709."""
    if (frame.format.name, frame.width, frame.height) == (layout, width, height):
        return frame
    target, was_rgb = av.VideoFormat(layout), frame.format.is_rgb or frame.format.has_palette
    to_yuv = was_rgb and _is_yuv(target)
    is_full = target.is_rgb or layout.startswith("yuvj") or (is_full_range(frame) and not to_yuv)
    result = frame.reformat(
        width,
        height,
        layout,
        dst_colorspace=Colorspace.ITU709 if to_yuv else None,
        src_color_range=ColorRange.JPEG if is_full_range(frame) else ColorRange.MPEG,
        dst_color_range=ColorRange.JPEG if is_full else ColorRange.MPEG,
        interpolation=_EXACT,
    )
    result.colorspace = 0 if target.is_rgb else result.colorspace  # This is H.273's number for no matrix.
    return result


def _convert_unscaled(frame: Any, layout: str) -> Any:
    """Convert as if the range were full, so that values beyond black and white are not clipped."""
    full = ColorRange.JPEG
    if {frame.format.name, layout} & _PACKED_ALPHA and "gbrap" not in (frame.format.name, layout):
        frame = _convert_unscaled(frame, "gbrap")
    return frame.reformat(format=layout, src_color_range=full, dst_color_range=full, interpolation=_EXACT)


def _wide_layout(frame: Any) -> str:
    return "rgba64le" if has_alpha(frame) else "rgb48le" if len(frame.format.components) > 2 else "gray16le"


def to_page(frame: Any, index: int) -> Page:
    """Return a frame as a page of one frame, at `index` along T."""
    wide = _convert_unscaled(frame, _wide_layout(frame))
    pixels = np.atleast_3d(wide.to_ndarray())
    return Page(
        pixels[None],
        "rgb" if pixels.shape[2] > 1 else "grey",
        axes={"T": (index,)},
        nominal_range=None if is_full_range(frame) else _VIDEO_LEVELS,
        unit=(2 ** bit_depth(frame.format) - 1) / 65535,
    )


def _add_difference(frame: Any, new: Any, old: Any) -> Any:
    """Return frame + new − old, for frames of one planar format."""
    graph = av.filter.Graph()
    own, added, taken = (graph.add_buffer(frame, time_base=frame.time_base) for _ in range(3))
    # These modes subtract and add around middle grey, and give the result all else of their first input.
    subtract, add = graph.add("blend", all_mode="grainextract"), graph.add("blend", all_mode="grainmerge")
    graph.link_nodes(own, subtract, add, graph.add("buffersink"))
    taken.link_to(subtract, 0, 1)
    added.link_to(add, 0, 1)
    for source, each in ((own, frame), (added, new), (taken, old)):
        source.push(each)
        source.push(None)
    result = graph.vpull()
    result.pts, result.duration, result.time_base = frame.pts, frame.duration, frame.time_base
    return result


def with_pixels(frame: Any, before: Page, after: Page) -> Any:
    """Return the frame that `to_page` made `before` of, with the pixels of `after` and all else as it was."""
    if np.array_equal(before.pixels, after.pixels):
        return frame
    wide = _convert_unscaled(frame, _wide_layout(frame))
    deep = "yuva444p16le" if has_alpha(frame) else "yuv444p16le"
    old = _convert_unscaled(wide, deep) if _is_yuv(frame.format) else None
    wide.make_writable()
    np.atleast_3d(wide.to_ndarray(copy=False))[:] = after.pixels[0]
    if old is not None:
        # Only the change comes back through RGB, which would shift colours by half a level and clip the strongest.
        wide = _add_difference(_convert_unscaled(frame, deep), _convert_unscaled(wide, deep), old)
    if frame.format.name in _DITHERED_LOW:
        for plane in wide.planes:
            samples = np.frombuffer(plane, "<u2")
            samples += np.minimum(65535 - samples, 256 // 4)
    result = _convert_unscaled(wide, frame.format.name)
    result.color_range, result.colorspace = frame.color_range, frame.colorspace
    return result
