"""Choosing how a clip is encoded, by trying each way on its first frame and reading that back."""

import io
from collections.abc import Iterator
from typing import Any

import av
from av.codec.codec import find_best_pix_fmt_of_list

from ttc_tools.errors import TtcError
from ttc_tools.images.video import losses, pixels
from ttc_tools.images.video.decoding import decode_frames, main_video, open_clip
from ttc_tools.images.video.encoding import LOSSLESS_OPTIONS, Coding, FrameWriter, open_output

_ENCODER_FOR = {"h264": "libx264", "hevc": "libx265", "vp8": "libvpx-vp9", "vp9": "libvpx-vp9", "av1": "libsvtav1"}
_ENCODER_FOR |= {"mjpeg": "mjpeg"} | dict.fromkeys(("prores", "dnxhd", "cfhd", "apv"), "prores_ks")
_KEPT_IF_LOSSLESS = ("rawvideo", "v210", "huffyuv", "ffvhuff", "utvideo", "magicyuv", "qtrle", "ffv1", "png")


def _is_lossless(video: Any, first: Any, opening: bytes) -> bool:
    """Return whether a stream is coded without loss. `opening` is the start of its file."""
    context = video.codec_context
    codec = context.codec.canonical_name
    if codec in ("h264", "vp9"):
        quantiser = first.side_data.get("VIDEO_ENC_PARAMS")
        return quantiser is not None and quantiser.qp == 0
    if codec == "hevc":  # Only x265 says so, in its list of settings.
        return b" lossless " in (context.extradata or b"") + opening
    return (context.codec.lossless and codec != "av1") or context.profile == "Lossless"


def _encoders(video: Any, first: Any, lossless: bool) -> list[str]:
    """Return the encoders to try, the clip's own first."""
    codec = video.codec_context.codec.canonical_name
    own = [_ENCODER_FOR[codec]] if codec in _ENCODER_FOR else []
    if lossless:
        own = [name for name in own if name in LOSSLESS_OPTIONS] + ["libx264rgb"] * (codec == "h264")
        own += [codec] * (codec in _KEPT_IF_LOSSLESS)
        return list(dict.fromkeys([*own, "ffv1", "png", *LOSSLESS_OPTIONS]))
    with_alpha = ["prores_ks", "png"] * pixels.has_alpha(first)
    return list(dict.fromkeys([*own, "libx264", "libvpx-vp9", "libsvtav1", *with_alpha]))


def _layouts(encoder: str, first: Any) -> Iterator[str]:
    """Yield an encoder's nearest pixel format, and then the nearest of those that take odd sides."""
    own = pixels.true_colour_layout(first)
    offered = av.Codec(encoder, "w").video_formats or [av.VideoFormat(own)]
    offered = [each for each in offered if not each.has_palette and pixels.bit_depth(each) >= 8]
    unsampled = [each for each in offered if (each.chroma_width(2), each.chroma_height(2)) == (2, 2)]
    best = [find_best_pix_fmt_of_list(some, own, pixels.has_alpha(first))[0] for some in (offered, unsampled) if some]
    yield from dict.fromkeys(each.name for each in best if each)
    if encoder == "rawvideo":  # AVI stores RGB in this order.
        yield "bgra" if pixels.has_alpha(first) else "bgr24"


def _rehearse(coding: Coding, suffix: str, video: Any, first: Any) -> losses.Losses | None:
    """Return what one frame loses on its way through a file, or None if it cannot be written and read."""
    file = io.BytesIO()
    try:
        with open_output(file, suffix) as output:
            writer = FrameWriter(coding, output, video, first, first.time)
            writer.write(encoded := coding.fit(first, first))
            writer.write(None)
        with open_clip(file, float("inf")) as result:
            found = next(decode_frames(result))
            return losses.compare(video, first, encoded, main_video(result), found, coding.lossless)
    except (av.FFmpegError, ValueError, TtcError, StopIteration):
        return None


def choose_coding(video: Any, first: Any, suffix: str, opening: bytes, strip: bool) -> tuple[Coding, list[str]]:
    """Return the first coding that keeps a clip's look in that container, and notes on what it does not keep.

    `opening` is the start of the clip's file. Raises TtcError if there is no such coding.
    """
    losses.check_supported(video, first)
    lossless, least = _is_lossless(video, first, opening), None
    for encoder in _encoders(video, first, lossless):
        for layout in _layouts(encoder, first):
            coding = Coding(encoder, layout, lossless, strip)
            if (lost := _rehearse(coding, suffix, video, first)) is None:
                continue
            if not lost.visible:
                return coding, lost.notes
            least = min(least or lost.visible, lost.visible, key=len)
    what = " and ".join(least) if least else "video"
    raise TtcError(f"a {suffix} file cannot keep its {what}; write another kind, such as .mov or .mkv")
