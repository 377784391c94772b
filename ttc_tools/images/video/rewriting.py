"""A clip with new frames, in bounded memory. Its timing, tags, sound and subtitles are as they were."""

import io
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.stream import Discard, Disposition

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, describe_error
from ttc_tools.images.excerpts import Excerpt
from ttc_tools.images.folders import VIDEOS
from ttc_tools.images.picture import Page, check_size
from ttc_tools.images.video import containers, pixels
from ttc_tools.images.video.choosing import choose_coding
from ttc_tools.images.video.decoding import decode_frames, main_video, open_clip
from ttc_tools.images.video.encoding import FrameWriter, open_output

_OPENING_BYTES = 2**16  # An encoder's list of its settings comes within so many.
# These tags describe the old coding, and FFmpeg writes those that hold for the new one.
_STALE_TAGS = re.compile(
    r"(?i)(major_brand|minor_version|compatible_brands|encoder|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?"
)

_CODING_NOISE = 1.5 * 257  # The lossy codings of 8 bits add about one and a half levels, and pages have 16 bits.
_INTERLEAVING = 1.0  # Sound lies within so many seconds of its frames in a file.
_TICK = 1e-4  # A time that is this near to a bound is on it, whatever rounding did.
Progress = Callable[[float, int], None]
Change = Callable[[Iterator[Page]], Iterator[Page]]


def _tags(holder: Any) -> dict[str, str]:
    return {key: value for key, value in holder.metadata.items() if not _STALE_TAGS.fullmatch(key)}


def _holds(suffix: str, stream: Any) -> bool:
    """Return whether that kind of file takes a copy of a stream."""
    try:
        with open_output(io.BytesIO(), suffix) as output:
            output.add_stream_from_template(stream, opaque=True)
            output.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _is_made_again(stream: Any) -> bool:
    """Return whether a track holds only a timecode or chapters, which FFmpeg reads as tags and writes from those."""
    return stream.type == "data" and ("timecode" in stream.metadata or stream.discard == Discard.all)


def _copy_streams(source: Any, output: Any, suffix: str, strip: bool, notes: list[str]) -> dict[int, Any]:
    """Add the sound, subtitles and fonts to the output, and return the copies by their originals' indices."""
    copies = {}
    for stream in source.streams:
        if stream.index == main_video(source).index:
            continue
        if stream.type == "attachment" and not strip and VIDEOS[suffix] == "matroska":
            output.add_attachment(stream.name or "", stream.mimetype or "application/octet-stream", stream.data)
        elif stream.type == "subtitle" and strip:
            notes.append("its subtitles were dropped, since drones and camcorders write the time and place in them")
        elif stream.type in ("audio", "subtitle") and _holds(suffix, stream):
            copies[stream.index] = output.add_stream_from_template(stream, opaque=True)
            copies[stream.index].disposition = stream.disposition
        elif stream.type == "audio" and stream.codec_context and stream.codec_context.sample_rate:  # Or it is empty.
            raise TtcError(f"a {suffix} file cannot keep its sound; write another kind, such as .mov or .mkv")
        elif stream.disposition & Disposition.attached_pic:
            notes.append("its cover picture was not kept")
        elif not _is_made_again(stream) or strip:
            notes.append(f"its {'further ' * (stream.type == 'video')}{stream.type} track was not kept")
    return copies


class _Rewriter:
    """Takes one open clip to one open output. `notes` gathers what the output does not keep."""

    def __init__(self, source: Any, output: Any, suffix: str, opening: bytes, strip: bool, excerpt: Excerpt) -> None:
        self._source, self._output, self._unsent, video = source, output, deque[Any](), main_video(source)
        origin = (source.start_time or 0) / av.time_base
        self._span = (origin + excerpt.start if excerpt.start else -math.inf), origin + excerpt.start + excerpt.duration
        frames = self._within_span(decode_frames(source, self._hold, self._span[0] - _INTERLEAVING))
        if (first := next(frames, None)) is None:
            raise TtcError(f"it has no frames{'' if excerpt.is_whole else ' in that time'}")
        self._first, self._frames = first, chain([first], frames)
        self._end = min(self._span[1], origin + (source.duration or math.inf) / av.time_base)
        self._coding, self.notes = choose_coding(video, first, suffix, opening, strip)
        # A transport stream's clock starts anywhere. In another container, that would be a blank before the clip.
        restarts = (source.format.name == "mpegts") != (VIDEOS[suffix] == "mpegts") or VIDEOS[suffix] == "avi"
        self._start = first.time if excerpt.start else origin if restarts else 0
        self._span = (first.time if excerpt.start else -math.inf), self._span[1]  # The sound starts with that frame.
        self._writer = FrameWriter(self._coding, output, video, first, self._start)
        self._copies = _copy_streams(source, output, suffix, strip, self.notes)
        if not strip:
            output.metadata.update(_tags(source))
            output.set_chapters(source.chapters() if excerpt.is_whole else [])
            for index, stream in (self._copies | {video.index: self._writer.stream}).items():
                stream.metadata.update(_tags(source.streams[index]))
            for holder in (output, self._writer.stream) if excerpt.start else ():
                holder.metadata.pop("timecode", None)  # It is that of the whole clip's first frame.

    def _hold(self, packet: Any) -> None:
        """Keep a packet of another stream until the frames around it are written, unless it is outside the excerpt."""
        if packet.size and self._is_wanted(packet):
            self._unsent.append(packet)

    def _is_wanted(self, packet: Any) -> bool:
        return packet.pts is None or self._span[0] <= packet.pts * packet.time_base + _TICK < self._span[1]

    def _within_span(self, frames: Iterator[Any]) -> Iterator[Any]:
        """Yield the excerpt's frames, and read on for a little, since its last sound may lie further in the file."""
        for frame in takewhile(lambda frame: frame.time < self._span[1] + _INTERLEAVING, frames):
            if self._span[0] <= frame.time + _TICK < self._span[1]:
                yield frame

    def _copy_packets(self) -> None:
        """Write the packets of sound and subtitles that have been read so far."""
        while self._unsent:
            if self._is_wanted(packet := self._unsent.popleft()) and packet.stream.index in self._copies:
                shift = round(self._start / float(packet.time_base))
                packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
                packet.stream = self._copies[packet.stream.index]
                self._output.mux(packet)

    def run(self, change: Change, done: Progress) -> None:
        """Write every frame with the pixels that `change` gives it."""
        first, waiting = self._first, deque[tuple[Any, Page]]()

        def pages() -> Iterator[Page]:
            for index, decoded in enumerate(self._frames):
                if (decoded.width, decoded.height) != (first.width, first.height):
                    self.notes.append("its frames change size, and were all given the size of the first")
                frame = self._coding.fit(decoded, first)
                waiting.append((frame, page := pixels.to_page(frame, index)))
                page.coding_noise = _CODING_NOISE * (not self._coding.lossless and pixels.bit_depth(frame.format) == 8)
                yield page

        for count, after in enumerate(change(pages()), 1):
            frame, before = waiting.popleft()
            self._writer.write(pixels.with_pixels(frame, before, after))
            self._copy_packets()
            written = float((frame.pts + frame.duration) * frame.time_base) - first.time
            done(min(written / max(self._end - first.time, _TICK), 1), count)
        self._writer.write(None)
        self._copy_packets()
        self.notes += ["its frames were moved to the even times that AVI needs"] * self._writer.is_retimed


def _carry_extras(original: BinaryIO, file: BinaryIO, suffix: str) -> list[str]:
    """Copy the XMP of an MP4 or MOV to a finished output, and return notes on what stays behind."""
    packet, names = containers.read_extras(original)
    if packet and VIDEOS[suffix] in ("mp4", "mov"):
        containers.append_xmp(file, packet)
        packet = None
    lost = ["XMP"] * bool(packet) + [f"maker's data ({', '.join(names[:8])})"] * bool(names)
    return [f"its {name} was not kept" for name in lost]


def rewrite_video(
    path: Path,
    target: Path,
    change: Change,
    done: Progress,
    *,
    excerpt: Excerpt = Excerpt(),  # noqa: B008 (it is frozen)
    strip: bool,
    overwrite: bool,
    max_megapixels: float,
) -> list[str]:
    """Write the clip at `path` to `target` with new pixels, and return notes on what it could not keep.

    `change` takes the frames as pages, and gives as many. `done` is told the share of the `excerpt` that is written,
    and the number of frames.
    """
    suffix = target.suffix.lower()
    # The input is closed before it may be replaced, which Windows insists on.
    with replacing(target, overwrite) as draft, draft.open("w+b") as file, path.open("rb") as original:
        try:
            with open_clip(original, max_megapixels * 1e6) as source, path.open("rb") as aside:
                opening, size = aside.read(_OPENING_BYTES), main_video(source).codec_context
                containers.check_length(aside, source.format.name)
                check_size(size.width * size.height, max_megapixels)
                with open_output(file, suffix) as output:
                    rewriter = _Rewriter(source, output, suffix, opening, strip, excerpt)
                    rewriter.run(change, done)
                extras = _carry_extras(aside, file, suffix) if "mp4" in source.format.name and not strip else []
        except (av.FFmpegError, ValueError) as error:
            raise TtcError(describe_error(error)) from error
    return list(dict.fromkeys(rewriter.notes + extras))
