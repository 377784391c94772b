"""What a clip loses when it is encoded again: what would change its picture, and what is only worth a note."""

from typing import Any, NamedTuple

import numpy as np
from av.codec.codec import PixFmtLoss, find_best_pix_fmt_of_list

from ttc_tools.errors import TtcError
from ttc_tools.images.colour import HDR_CURVES
from ttc_tools.images.video import pixels
from ttc_tools.images.video.decoding import display_matrix, is_interlaced

# These are FFmpeg's names for side data, of frames in capitals and of streams in small letters.
_TAGS = {
    "HDR mastering data": ("MASTERING_DISPLAY_METADATA", "mastering_display_metadata"),
    "HDR light level": ("CONTENT_LIGHT_LEVEL", "content_light_level"),
    "HDR viewing environment": ("AMBIENT_VIEWING_ENVIRONMENT", "ambient_viewing_environment"),
    "HDR10+ data": ("DYNAMIC_HDR_PLUS", "dynamic_hdr10_plus"),
    "HDR Vivid data": ("DYNAMIC_HDR_VIVID", ""),
    "Dolby Vision data": ("DOVI_METADATA", "dovi_conf"),
    "360° projection tag": ("SPHERICAL", "spherical"),
    "stereo layout tag": ("STEREO3D", "stereo_3d"),
    "ICC profile": ("ICC_PROFILE", "icc_profile"),
    "cropping": ("", "frame_cropping"),
}
_UNSPECIFIED, _RARE_MATRICES = 2, (8, *range(10, 256))  # ITU-T H.273 numbers them so.


class Losses(NamedTuple):
    """Lists what a clip would lose."""

    visible: list[str]  # Losing any of these things would change the picture that a player shows.
    notes: list[str]


def check_supported(video: Any, first: Any) -> None:
    """Raise TtcError for a clip whose picture no output could keep."""
    if first.format.is_bayer or "f16" in first.format.name or "f32" in first.format.name:
        raise TtcError(f"ttc does not take raw or floating-point video, and this is {first.format.name}")
    if first.colorspace in _RARE_MATRICES:
        raise TtcError("FFmpeg cannot convert its colours, which are coded as YCgCo, ICtCp or the like")
    # The eighth field names the standard that the picture follows without Dolby's data, or is 0 for none.
    if video.codec_context.coded_side_data.get("dovi_conf", b"")[7:8] == b"\0":
        raise TtcError("its colours are wrong without its Dolby Vision data, which ttc cannot write")


def _look(video: Any, frame: Any) -> dict[str, object]:
    """Return the properties that decide how a player shows a stream."""
    turn = np.reshape(display_matrix(video, frame) or np.eye(3), (3, 3))
    return {
        "size": (frame.width, frame.height),
        "rotation": np.sign(turn[:2, :2]).astype(int).tolist(),
        "pixel shape": round(float(video.sample_aspect_ratio or 1), 2),
        "field order": is_interlaced(video, frame),
        "black and white levels": pixels.is_full_range(frame),
        "HDR curve": frame.color_trc in HDR_CURVES,
    }


def _tags(video: Any, frame: Any) -> list[str]:
    held = {kind.name for kind in frame.side_data} | video.codec_context.coded_side_data.keys()
    return [name for name, kinds in _TAGS.items() if held & {*kinds}]


def _format_loss(old: Any, layout: str) -> PixFmtLoss:
    """Return the ways in which the pixel format `layout` cannot hold a frame's values."""
    loss = find_best_pix_fmt_of_list([layout], pixels.true_colour_layout(old), pixels.has_alpha(old))[1]
    return loss & ~(PixFmtLoss.EXCESS_DEPTH | PixFmtLoss.EXCESS_RESOLUTION)


def compare(old_video: Any, old: Any, encoded: Any, new_video: Any, new: Any, lossless: bool) -> Losses:
    """Compare a stream and its frame `old` with what they became. `encoded` is that frame as the encoder got it."""
    before, after = _look(old_video, encoded), _look(new_video, new)
    codecs = [video.codec_context.codec.canonical_name for video in (old_video, new_video)]
    is_coarser = bool(loss := _format_loss(old, encoded.format.name))
    # Uncompressed samples say nothing of their order, so a container may take them for another format.
    is_misread = codecs[1] == "rawvideo" and new.format.name != encoded.format.name
    visible = {name: before[name] != after[name] for name in before} | {
        "alpha": pixels.has_alpha(old) and not pixels.has_alpha(new),
        "depth": pixels.bit_depth(old.format) > 8 >= pixels.bit_depth(encoded.format),
        "colour resolution": PixFmtLoss.RESOLUTION in loss,
        "lossless coding": lossless and (is_coarser or is_misread),
    }
    lost = [name for name in _tags(old_video, old) if name not in _tags(new_video, new)]
    tags = ["color_primaries", "color_trc"] + ["colorspace"] * (not encoded.format.is_rgb)
    if any(getattr(old, tag) not in (0, _UNSPECIFIED, getattr(new, tag)) for tag in tags):
        lost.append("colour space tag")
    notes = [f"its {name} was not kept" for name in lost]
    notes += [f"its {codecs[0]} video was encoded as {codecs[1]}"] * (codecs[0] != codecs[1])
    notes += [f"its pixel format, {old.format.name}, became {encoded.format.name}"] * is_coarser
    return Losses([name for name, is_lost in visible.items() if is_lost], notes)
