"""Opening a clip, and taking its frames in order."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import av

from ttc_tools.errors import TtcError
from ttc_tools.images.folders import VIDEOS
from ttc_tools.images.picture import check_whole

COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders pass over WebM's alpha.
_PROGRESSIVE = 1  # FFmpeg's field orders above this are interlaced.


def open_clip(file: BinaryIO, max_pixels: float) -> Any:
    """Open a clip from a file object, so that no name is taken for a URL, and no contents for a playlist."""
    file.seek(0)
    return av.open(
        file,
        options={"max_pixels": str(int(min(max_pixels, 2**31 - 1)))},
        container_options={"format_whitelist": ",".join(sorted({*VIDEOS.values()}))},
    )


def main_video(source: Any) -> Any:
    """Return the stream that a player would show."""
    video = source.streams.best("video")
    if video is None:
        raise TtcError("it holds no video")
    if video.codec_context is None:
        raise TtcError("FFmpeg has no decoder for its video")
    return video


def frame_rate(video: Any) -> Any:
    """Return a stream's nominal number of frames in a second."""
    return video.guessed_rate or video.average_rate or 25


def is_interlaced(video: Any, frame: Any) -> bool:
    """Return whether a stream, or this frame of it, says that its rows are two fields."""
    return frame.interlaced_frame or video.codec_context.field_order > _PROGRESSIVE


def display_matrix(video: Any, frame: Any) -> list[int] | None:
    """Return the nine numbers that turn or mirror a stream when it is shown, if it or this frame has them."""
    matrix = video.codec_context.coded_side_data.get("display_matrix") or frame.side_data.get("DISPLAYMATRIX")
    return None if matrix is None else list(struct.unpack_from("9i", bytes(matrix)))


def _decoder(video: Any) -> Any:
    """Return a decoder for a stream that gives its alpha too."""
    context = video.codec_context
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in video.metadata.items())
    if has_alpha and context.name in _ALPHA_DECODERS:
        own, context = context, av.CodecContext.create(_ALPHA_DECODERS[context.name], "r")
        for tag in COLOUR_TAGS:
            setattr(context, tag, getattr(own, tag))
    context.thread_type = "AUTO"
    context.options = {"export_side_data": "venc_params"}  # The quantiser tells whether the coding is lossless.
    return context


def _decode(source: Any, video: Any, on_other: Callable[[Any], None], skip_to: float) -> Iterator[Any]:
    """Yield a stream's frames as they are decoded. Raises TtcError if any is damaged or missing."""
    # Only these containers have an index that can be trusted. The others are decoded from their start.
    if skips := skip_to > 0 and any(name in source.format.name for name in ("mp4", "matroska")):
        source.seek(round(skip_to / video.time_base), stream=video)
    decoder, packets, frames = _decoder(video), 0, 0
    for packet in source.demux():
        if packet.stream.index != video.index:
            on_other(packet)
            continue
        decoded = [] if packet.is_corrupt else decoder.decode(packet)
        if packet.is_corrupt or any(frame.is_corrupt for frame in decoded):
            raise TtcError(f"it is damaged or truncated after {frames} frames")
        packets, frames = packets + (packet.size > 0), frames + len(decoded)
        yield from decoded
    # Other containers' counts are loose.
    check_whole(skips or packets >= video.frames or "mp4" not in source.format.name)


def decode_frames(
    source: Any, on_other: Callable[[Any], None] = lambda packet: None, skip_to: float = 0
) -> Iterator[Any]:
    """Yield the main video's frames, with rising times. The packets of other streams are given to `on_other`.

    Frames before the time `skip_to` may be left out. Raises TtcError if a frame is damaged or missing, since a decoder
    would fill it in without a word.
    """
    video, delay, last = main_video(source), 0, None
    period = max(round(1 / (frame_rate(video) * video.time_base)), 1)
    for frame in _decode(source, video, on_other, skip_to):
        time = frame.best_effort_timestamp
        if source.format.name == "avi":
            # It stores only the order of decoding, and a frame comes out late by as many as may be reordered.
            delay = (frame.dts or 0) - (video.start_time or 0) if last is None else delay
            time = None if frame.dts is None else frame.dts - delay
        if time is None or (last is not None and time <= last):
            time = 0 if last is None else last + (period if time is None else 1)
        if frame.duration <= 0 or (frame.interlaced_frame and 2 * frame.duration == period):  # That is one field's.
            frame.duration = period
        frame.pts, frame.time_base, last = time, video.time_base, time
        yield frame
