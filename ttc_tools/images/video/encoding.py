"""Encoding new frames as a stream that is like the old one in all else."""

import os
import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO

import av
from av.codec.context import Flags
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange

from ttc_tools.images.folders import VIDEOS
from ttc_tools.images.video import pixels
from ttc_tools.images.video.decoding import COLOUR_TAGS, display_matrix, frame_rate, is_interlaced

# At these settings an encoder loses little of the result.
_LOSSY_OPTIONS = {
    "libx264": {"crf": "16", "preset": "fast"},
    "libx265": {"crf": "16", "preset": "fast"},
    "libvpx-vp9": {"crf": "18", "b": "0", "cpu-used": "4", "row-mt": "1"},
    "libsvtav1": {"crf": "18", "preset": "8"},
    "prores_ks": {},
    "mjpeg": {"qmin": "2", "qmax": "2"},
}
LOSSLESS_OPTIONS = {
    "libx264": {"qp": "0"},
    "libx264rgb": {"qp": "0"},
    "libvpx-vp9": {"lossless": "1", "row-mt": "1"},
    "libx265": {},  # It is told among its own parameters.
}
_PRORES_PROFILES = {"HQ": "3", "4444": "4", "XQ": "5"}


def open_output(file: BinaryIO, suffix: str) -> Any:
    """Open for writing the container that a file name's suffix stands for."""
    container = VIDEOS[suffix]
    options = {"movflags": "use_metadata_tags"} if container in ("mp4", "mov") else {}
    if container == "mpegts":  # Camcorders' sound and subtitles need the Blu-ray variant.
        options = {"mpegts_copyts": "1", "mpegts_m2ts_mode": str(int(suffix != ".ts"))}
    return av.open(file, "w", container, container_options=options)


def _hdr_parameters(frame: Any, display_name: str, level_name: str) -> list[str]:
    """Return a frame's mastering display and light level as the parameters of those names for x264 or x265."""
    found = []
    if (display := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        # Ten fractions: x and y of red, green, blue and white, and the least and most luminance.
        values = [top / (bottom or 1) for top, bottom in struct.iter_unpack("2i", bytes(display)[:80])]
        red, green, blue, white = (f"({values[n] * 5e4:.0f},{values[n + 1] * 5e4:.0f})" for n in range(0, 8, 2))
        found.append(f"{display_name}=G{green}B{blue}R{red}WP{white}L({values[9] * 1e4:.0f},{values[8] * 1e4:.0f})")
    if (level := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        found.append("{}={},{}".format(level_name, *struct.unpack_from("2I", bytes(level))))
    return found


@dataclass(frozen=True)
class Coding:
    """This is one way to encode a clip."""

    encoder: str
    layout: str  # FFmpeg's name for the pixel format
    lossless: bool
    strip: bool

    def fit(self, frame: Any, first: Any) -> Any:
        """Return a frame in this pixel format, at the size of the clip's `first`."""
        return pixels.convert(frame, self.layout, first.width, first.height)

    def _options(self, video: Any, first: Any) -> dict[str, str]:
        """Return the encoder's options: its quality, and what it must carry over from the `first` frame."""
        options = dict((LOSSLESS_OPTIONS if self.lossless else _LOSSY_OPTIONS).get(self.encoder, {}))
        if self.encoder.startswith("libx264"):
            if parameters := _hdr_parameters(first, "mastering-display", "cll"):
                options["x264-params"] = ":".join(parameters)
            # A camcorder keeps its date, exposure and location in such a message with every frame.
            options["udu_sei"] = str(int(any(bytes(each)[16:20] == b"MDPM" for each in first.side_data[:])))
        elif self.encoder == "libx265":
            parameters = _hdr_parameters(first, "master-display", "max-cll")
            options["x265-params"] = ":".join(["log-level=none", f"lossless={self.lossless:d}", *parameters])
        elif self.encoder == "libsvtav1":
            os.environ.setdefault("SVT_LOG", "0")  # It prints its settings otherwise, and has no option for that.
        elif self.encoder == "prores_ks":
            profile = "XQ" if video.codec_context.profile == "XQ" else "4444" if "444" in self.layout else "HQ"
            options["profile"] = _PRORES_PROFILES[profile]
        return options

    def _new_stream(self, output: Any, video: Any) -> Any:
        """Add the stream. Only a copy of the old one keeps its container's tags for 360°, stereo, HDR and cropping."""
        own = video.codec_context
        tags = own.coded_side_data.keys() - {"display_matrix", "cpb_properties"}
        is_same = av.Codec(self.encoder, "w").id == own.codec.id
        if not (is_same and tags) or "dovi_conf" in tags or (self.strip and "exif" in tags):
            return output.add_stream(self.encoder, frame_rate(video))
        stream = output.add_stream_from_template(video, opaque=False)
        stream.codec_context.extradata, stream.codec_context.bit_rate = None, 0
        if output.format.name not in ("avi", "mpegts"):
            stream.codec_context.flags |= Flags.global_header
        return stream

    def add_stream(self, output: Any, video: Any, first: Any) -> Any:
        """Add a stream like `video` to an output. Its `first` frame has the tags that a container may lack."""
        own, stream, fitted = video.codec_context, self._new_stream(output, video), self.fit(first, first)
        context = stream.codec_context
        context.options = self._options(video, first)
        context.width, context.height, context.pix_fmt = first.width, first.height, self.layout
        context.framerate, context.time_base = frame_rate(video), video.time_base
        if output.format.name == "avi":  # It stores no times, only a rate and the order of the frames.
            context.time_base, context.max_b_frames = 1 / Fraction(frame_rate(video)), 0
        stream.time_base, stream.disposition = context.time_base, video.disposition
        for tag in COLOUR_TAGS:
            setattr(context, tag, getattr(fitted, tag))
        if pixels.is_full_range(fitted):
            context.color_range = ColorRange.JPEG
        context.chroma_sample_location = own.chroma_sample_location
        if video.sample_aspect_ratio:
            context.sample_aspect_ratio = video.sample_aspect_ratio
        if is_interlaced(video, first):
            context.flags |= Flags.interlaced_dct | Flags.interlaced_me
            context.field_order = own.field_order
        if matrix := display_matrix(video, first):
            stream.set_display_matrix(matrix)
        if self.encoder == "libx265" and output.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players take no other.
        return stream


class FrameWriter:
    """Encodes frames into a new stream of an output, with their times less `start` seconds."""

    def __init__(self, coding: Coding, output: Any, video: Any, first: Any, start: float) -> None:
        self.stream, self._output, self._start = coding.add_stream(output, video, first), output, start
        self.is_retimed = False  # It becomes true if a frame's time does not fall on a tick of the output's clock.
        self._durations: dict[int, int] = {}
        self._last: int | None = None
        self._hidden = (Type.EXIF, Type.A53_CC, Type.SEI_UNREGISTERED) if coding.strip else ()

    def _copy(self, frame: Any) -> Any:
        """Return a frame with the same pixels, but without the side data that an encoder must not pass on."""
        graph = av.filter.Graph()
        filters = [graph.add("sidedata", mode="delete", type=str(kind.value)) for kind in self._hidden]
        graph.link_nodes(graph.add_buffer(frame, time_base=frame.time_base), *filters, graph.add("buffersink"))
        graph.vpush(frame)
        return graph.vpull()

    def write(self, frame: Any) -> None:
        """Encode a frame, or with None, finish the stream."""
        if frame is not None:
            tick, frame = self.stream.codec_context.time_base, self._copy(frame)
            time = frame.time - self._start
            pts = round(time / float(tick)) if self._last is None else max(round(time / float(tick)), self._last + 1)
            self.is_retimed |= abs(pts * float(tick) - time) > 0.002
            self._durations[pts] = max(round(frame.duration * frame.time_base / tick), 0)
            frame.pts, frame.time_base, self._last = pts, tick, pts
            frame.pict_type = 0  # The encoder chooses its own key frames.
        for packet in self.stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0) or packet.duration
            self._output.mux(packet)
