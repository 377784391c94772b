"""A clip with new frames, in bounded memory. Its timing, tags, sound and subtitles are as they were."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.stream import Discard, Disposition

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, describe_error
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

    def __init__(self, source: Any, output: Any, suffix: str, opening: bytes, strip: bool) -> None:
        self._source, self._output, self._unsent = source, output, deque[Any]()
        frames, video = decode_frames(source, self._unsent.append), main_video(source)
        if (first := next(frames, None)) is None:
            raise TtcError("it has no frames")
        self._first, self._frames = first, chain([first], frames)
        self._coding, self.notes = choose_coding(video, first, suffix, opening, strip)
        # A transport stream's clock starts anywhere. In another container, that would be a blank before the clip.
        restarts = (source.format.name == "mpegts") != (VIDEOS[suffix] == "mpegts") or VIDEOS[suffix] == "avi"
        self._start = (source.start_time or 0) / av.time_base if restarts else 0
        self._writer = FrameWriter(self._coding, output, video, first, self._start)
        self._copies = _copy_streams(source, output, suffix, strip, self.notes)
        if not strip:
            output.metadata.update(_tags(source))
            output.set_chapters(source.chapters())
            for index, stream in (self._copies | {video.index: self._writer.stream}).items():
                stream.metadata.update(_tags(source.streams[index]))

    def _copy_packets(self) -> None:
        """Write the packets of sound and subtitles that have been read so far."""
        while self._unsent:
            if (packet := self._unsent.popleft()).size and packet.stream.index in self._copies:
                shift = round(self._start / float(packet.time_base))
                packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
                packet.stream = self._copies[packet.stream.index]
                self._output.mux(packet)

    def run(self, change: Change, done: Callable[[float], None]) -> None:
        """Write every frame with the pixels that `change` gives it."""
        first, duration, waiting = self._first, self._source.duration, deque[tuple[Any, Page]]()

        def pages() -> Iterator[Page]:
            for index, decoded in enumerate(self._frames):
                if (decoded.width, decoded.height) != (first.width, first.height):
                    self.notes.append("its frames change size, and were all given the size of the first")
                frame = self._coding.fit(decoded, first)
                waiting.append((frame, page := pixels.to_page(frame, index)))
                yield page

        for after in change(pages()):
            frame, before = waiting.popleft()
            self._writer.write(pixels.with_pixels(frame, before, after))
            self._copy_packets()
            done(min((frame.time - first.time) * av.time_base / duration, 1) if duration else 0)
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
    done: Callable[[float], None],
    *,
    strip: bool,
    overwrite: bool,
    max_megapixels: float,
) -> list[str]:
    """Write the clip at `path` to `target` with new pixels, and return notes on what it could not keep.

    `change` takes the frames as pages, and gives as many. `done` is told the share of the clip that is written.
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
                    rewriter = _Rewriter(source, output, suffix, opening, strip)
                    rewriter.run(change, done)
                extras = _carry_extras(aside, file, suffix) if "mp4" in source.format.name and not strip else []
        except (av.FFmpegError, ValueError) as error:
            raise TtcError(describe_error(error)) from error
    return list(dict.fromkeys(rewriter.notes + extras))
