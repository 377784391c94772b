"""A clip with new frames, in bounded memory. Its timing, tags, sound and subtitles are as they were."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, reason, require_extra
from ttc_tools.images.folders import VIDEOS
from ttc_tools.images.picture import Page, check_size, check_whole

# For each codec: its encoder, and options at which little of the result is lost.
_ENCODERS = {
    "h264": ("libx264", {"crf": "16", "preset": "fast"}),
    "hevc": ("libx265", {"crf": "16", "preset": "fast", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"crf": "18", "b": "0", "cpu-used": "4", "row-mt": "1"}),
    "prores": ("prores_ks", {}),
    "mjpeg": ("mjpeg", {"qmin": "2", "qmax": "2"}),
    "ffv1": ("ffv1", {}),
    "png": ("png", {}),
}
_LOSSLESS = ("rawvideo", "huffyuv", "ffvhuff", "utvideo", "ffv1", "png")
_COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")
# PyAV gives no way to hand these to an encoder.
_DROPPED = {
    "MASTERING_DISPLAY_METADATA": "HDR mastering data",
    "CONTENT_LIGHT_LEVEL": "HDR light level",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "DOVI_METADATA": "Dolby Vision data",
    "SPHERICAL": "360° projection tag",
    "STEREO3D": "stereo layout tag",
    "ICC_PROFILE": "ICC profile",
}
_RGB = "rgb48le"  # 8 bits of YUV do not survive 8 bits of RGB

Change = Callable[[Iterator[Page]], Iterator[Page]]


def _samples(frame: Any) -> list[np.ndarray]:
    """Views of a frame's planes, with any padding of their rows."""
    dtype = "<u2" if frame.format.components[0].bits > 8 else "u1"
    return [
        np.frombuffer(plane, dtype).reshape(-1, plane.line_size // np.dtype(dtype).itemsize) for plane in frame.planes
    ]


class _Encoder:
    """It is set up from the first frame, which has the tags that the container may lack."""

    def __init__(self, output: Any, source: Any, first: Any, notes: list[str]) -> None:
        import av

        old = source.codec_context.codec.canonical_name
        choices = (old, *["ffv1", "png"] * (old in _LOSSLESS), "h264", "vp9")
        codec = next(name for name in choices if name in _ENCODERS and _ENCODERS[name][0] in output.supported_codecs)
        name, options = _ENCODERS[codec]
        formats = [each.name for each in av.Codec(name, "w").video_formats]
        odd = codec in ("h264", "hevc") and (first.width % 2 or first.height % 2)
        spare = [each for each in ("bgr0" * first.format.is_rgb, "yuv444p", formats[0]) if each in formats]
        self.format = first.format.name if first.format.name in formats and not odd else spare[0]
        if codec != old:
            notes.append(f"its {old} video was encoded as {codec}")
        if codec == "prores":
            options = {"profile": "4444" if "444" in self.format else "hq"}
        rate, first = source.guessed_rate or source.average_rate, self.fitted(first)
        self.stream = output.add_stream(
            name, rate, options, width=first.width, height=first.height, pix_fmt=self.format
        )
        context = self.stream.codec_context
        context.time_base = self.stream.time_base = source.time_base
        for tag in _COLOUR_TAGS:
            setattr(context, tag, getattr(first, tag))
        if source.sample_aspect_ratio:
            context.sample_aspect_ratio = source.sample_aspect_ratio
        if codec == "hevc" and output.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players take no other
        self._durations: dict[int, int] = {}

    def fitted(self, frame: Any) -> Any:
        to_yuv = frame.format.is_rgb and "yuv" in self.format
        return frame.reformat(format=self.format, dst_colorspace="ITU709" if to_yuv else None)

    def _from_rgb(self, pixels: np.ndarray, like: Any) -> list[np.ndarray]:
        frame = type(like).from_ndarray(np.ascontiguousarray(pixels), _RGB)
        frame.colorspace, frame.color_range = like.colorspace, like.color_range
        return _samples(frame.reformat(format=self.format))

    def encode(self, frame: Any, before: np.ndarray, after: np.ndarray) -> list[Any]:
        """The change is added to the frame's own samples, so the way to RGB and back costs them nothing."""
        frame = self.fitted(frame)
        frame.make_writable()
        top = 2 ** frame.format.components[0].bits - 1
        for own, old, new in zip(_samples(frame), *(self._from_rgb(x, frame) for x in (before, after)), strict=True):
            shared = np.s_[: min(len(own), len(new)), : min(own.shape[1], new.shape[1])]
            own[shared] = (own[shared].astype(np.int32) + new[shared] - old[shared]).clip(0, top)
        frame.pict_type, self._durations[frame.pts] = 0, frame.duration  # the encoder chooses its own key frames
        return self.packets(frame)

    def packets(self, frame: Any) -> list[Any]:
        packets = self.stream.encode(frame)
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0) or packet.duration
        return packets


def _decoded(source: Any, video: Any, others: Callable[[Any], None]) -> Iterator[Any]:
    """Frames with rising times. Packets of other streams go to `others`."""
    count, due = 0, None
    for packet in source.demux():
        if packet.stream.index != video.index:
            others(packet)
            continue
        check_whole(not packet.is_corrupt)
        count += packet.size > 0
        for frame in packet.decode():
            if frame.pts is None or (due is not None and frame.pts < due):
                frame.pts = due or 0
            due = frame.pts + 1
            yield frame
    check_whole(count >= video.frames or "mp4" not in source.format.name)  # the others' counts are loose


def _copy_streams(source: Any, output: Any, video: Any, notes: list[str]) -> dict[int, Any]:
    copies = {}
    for stream in source.streams:
        if stream.type in ("audio", "subtitle"):
            try:
                copies[stream.index] = output.add_stream_from_template(stream, opaque=True)
            except ValueError as error:
                raise TtcError(f"its {stream.type} cannot be copied ({reason(error)}); keep its extension") from error
        elif stream.index != video.index:
            notes.append(f"a further {stream.type} track was not kept")
    return copies


def _rewrite(
    source: Any, output: Any, change: Change, strip: bool, max_megapixels: float, done: Callable[[float], None]
) -> list[str]:
    if not (video := source.streams.best("video")):
        raise TtcError("it holds no video")
    check_size(video.codec_context.width * video.codec_context.height, max_megapixels)
    video.codec_context.thread_type = "AUTO"
    notes, early, waiting = list[str](), deque[Any](), deque[Any]()
    frames = _decoded(source, video, early.append)
    if (first := next(frames, None)) is None:
        raise TtcError("it has no frames")
    encoder = _Encoder(output, video, first, notes)
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        encoder.stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
    notes += [f"its {name} was not kept" for kind, name in _DROPPED.items() if first.side_data.get(kind) is not None]
    copies = _copy_streams(source, output, video, notes)
    if not strip:
        output.metadata.update(source.metadata)
        output.set_chapters(source.chapters())
        for index, stream in (copies | {video.index: encoder.stream}).items():
            stream.metadata.update(source.streams[index].metadata)
    unit = (2 ** first.format.components[0].bits - 1) / 65535

    def pages() -> Iterator[Page]:
        for index, frame in enumerate(chain([first], frames)):
            frame = frame.reformat(first.width, first.height)
            waiting.append((frame, pixels := frame.to_ndarray(format=_RGB)))
            yield Page(pixels[None], "rgb", axes={"T": (index,)}, unit=unit)

    def copy_packets() -> None:
        while early:
            if (packet := early.popleft()).size and packet.stream.index in copies:
                packet.stream = copies[packet.stream.index]
                output.mux(packet)

    for page in change(pages()):
        frame, before = waiting.popleft()
        output.mux(encoder.encode(frame, before, page.pixels[0]))
        copy_packets()
        done(min((frame.time - first.time) * 1e6 / source.duration, 1) if source.duration else 0)
    output.mux(encoder.packets(None))
    copy_packets()
    return notes


def rewrite_video(
    path: Path, target: Path, change: Change, strip: bool, max_megapixels: float, done: Callable[[float], None]
) -> list[str]:
    """`change` takes the frames as pages, and gives as many. `done` hears the share so far. Returns notes."""
    require_extra("av", "video", "video")
    import av

    options = {"movflags": "use_metadata_tags"} if VIDEOS[target.suffix.lower()] in ("mp4", "mov") else {}
    # As open files and named containers, so that no name is taken for a URL, and no file for a playlist.
    with path.open("rb") as original, replacing(target) as draft, draft.open("w+b") as file:
        try:
            with (
                av.open(original, container_options={"format_whitelist": ",".join({*VIDEOS.values()})}) as source,
                av.open(file, "w", VIDEOS[target.suffix.lower()], container_options=options) as output,
            ):
                return _rewrite(source, output, change, strip, max_megapixels, done)
        except (av.FFmpegError, ValueError) as error:
            raise TtcError(reason(error)) from error
