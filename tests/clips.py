"""Small clips that the tests write and read for themselves."""

from fractions import Fraction

import av
import numpy as np
from av.codec.context import Flags
from av.video.reformatter import Interpolation

EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
UNEVEN = [0, 40, 80, 130, 160, 240, 280]
_QUALITY = {
    "libx264": {"crf": "2"},
    "libx265": {"crf": "2", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "2", "b": "0"},
    "libvpx": {"crf": "4", "b": "50M", "qmax": "4"},
    "libsvtav1": {"crf": "2"},
} | {name: {"qmin": "1", "qmax": "1"} for name in ("mjpeg", "mpeg4", "mpeg2video")}


def _with_fields(frame, order):
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(frame, time_base=frame.time_base), graph.add("setfield", order), graph.add("buffersink")
    )
    graph.vpush(frame)
    return graph.vpull()


def clip(path, frames, codec="libx264", layout="yuv420p", *, times=None, rate=25, fields=None, more=None, **options):
    """Write RGB or RGBA `frames`, at `times` in milliseconds or evenly. `more` first gets the output and its video."""
    tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
    with av.open(str(path), "w") as output:
        output.metadata["title"] = "A cat"
        height, width, channels = frames[0].shape
        video = output.add_stream(
            codec, rate, options or _QUALITY.get(codec), width=width, height=height, pix_fmt=layout
        )
        context, is_yuv = video.codec_context, "y" in layout[:2] and layout[:2] != "ya"
        context.time_base = tick
        if is_yuv and codec != "mjpeg" and not str(path).endswith(".avi"):
            context.colorspace, context.color_primaries, context.color_trc = 1, 1, 1
        if fields:
            context.flags |= Flags.interlaced_dct | Flags.interlaced_me
            context.field_order = {"tff": 2, "bff": 3}[fields]
        if more:
            more(output, video)
        for pixels, time in zip(frames, times or range(len(frames)), strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgba" if channels == 4 else "rgb24")
            matrix = "ITU709" if context.colorspace == 1 else None
            frame = frame.reformat(format=layout, dst_colorspace=matrix, interpolation=EXACT)
            frame.pts, frame.time_base, frame.color_primaries, frame.color_trc = (
                time,
                tick,
                context.color_primaries,
                context.color_trc,
            )
            output.mux(video.encode(_with_fields(frame, fields) if fields else frame))
        output.mux(video.encode(None))
    return path


def add_sound(output, video, codec="aac"):
    audio, wave = output.add_stream(codec, 48000, layout="mono"), np.sin(np.arange(14400, dtype="f4") / 9)[None]
    samples = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
    samples.rate, samples.pts = 48000, 0
    output.mux(audio.encode(samples) + audio.encode(None))


def frames_of(path):
    with av.open(str(path)) as source:
        video = source.streams.video[0]
        name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(video.codec_context.name)  # Only these read alpha.
        decoder = av.CodecContext.create(name, "r") if name else video.codec_context
        frames = [frame for packet in source.demux(video) for frame in decoder.decode(packet)]
        for frame in frames:
            frame.time_base = video.time_base
        return frames


def pixels_of(path, layout="rgb48le"):
    return np.stack([frame.to_ndarray(format=layout, interpolation=EXACT) / 257 for frame in frames_of(path)])


def sound_of(path):
    with av.open(str(path)) as source:
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in source.demux(audio=0) if packet.size]
