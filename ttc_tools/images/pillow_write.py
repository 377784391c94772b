"""Writing every format but TIFF."""

import io
import struct
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ttc_tools.images.memory import pil_of
from ttc_tools.images.picture import Page, Picture, as_stored
from ttc_tools.images.pillow_read import heif_library

_HEIF_LOCK = threading.Lock()
_PNG_HEADER = 33  # bytes: the signature and the IHDR chunk
_PNG_EFFORT = 2  # higher levels take several times as long to save a few per cent


def _metadata(picture: Picture, page: Page) -> dict[str, Any]:
    options = {"icc_profile": page.icc, "exif": picture.exif, "xmp": picture.xmp, "dpi": picture.dpi}
    if "comment" in picture.text:
        options["comment"] = picture.text["comment"].encode("latin-1", "replace")
    return {key: value for key, value in options.items() if value}


def _jpeg_options(page: Page) -> dict[str, Any]:
    """Quality 95, or the file's own tables wherever they are finer."""
    probe = io.BytesIO()
    Image.new("RGB", (1, 1)).save(probe, "JPEG", quality=95)
    floor = Image.open(probe).quantization  # type: ignore[attr-defined]
    own = list(page.details.get("qtables", floor).values())
    # Finest of all for every table, since a file may share its tables among channels in any way.
    luma = np.minimum(np.min(own, 0), floor[0])
    chroma = np.minimum(own[1], floor[1]) if len(own) == 2 and page.colour == "rgb" else luma
    extra = b"".join(b"\xff\xed" + struct.pack(">H", len(data) + 2) + data for data in page.details.get("iptc", ()))
    return {
        "qtables": [luma.tolist(), chroma.tolist()],
        "subsampling": max(page.details.get("subsampling", 0), 0),
        "progressive": page.details.get("progressive", False),
        "extra": extra,
    }


def _png_chunks(picture: Picture, page: Page) -> PngImagePlugin.PngInfo:
    chunks = PngImagePlugin.PngInfo()
    for key, value in picture.text.items():
        chunks.add_text(key, value)
    if picture.xmp:
        chunks.add_itxt("XML:com.adobe.xmp", picture.xmp.decode("utf-8", "replace"))
    for key, name in (("gamma", b"gAMA"), ("chromaticity", b"cHRM")):
        if key in page.details:
            chunks.add(name, np.rint(np.ravel(page.details[key]) * 1e5).astype(">u4").tobytes())
    if "srgb" in page.details:
        chunks.add(b"sRGB", bytes([page.details["srgb"]]))
    return chunks


def _keyed(frame: np.ndarray, key: Any) -> np.ndarray:
    """Alpha as the one colour that stands for transparent."""
    colours, clear = frame[..., :-1].copy(), frame[..., -1] == 0
    colours[(colours == key).all(2) & ~clear, 0] ^= 1  # or it would turn transparent
    colours[clear] = key
    return colours


def _write_deep_png(path: Path, frame: np.ndarray, key: Any, options: dict[str, Any]) -> None:
    """Pillow cannot encode deep colour, and libpng is given no metadata: Pillow's chunks go into libpng's file."""
    import imagecodecs

    if key is not None:
        frame, options = _keyed(frame, key), options | {"transparency": key}
    encoded = imagecodecs.png_encode(np.ascontiguousarray(frame, np.uint16), level=_PNG_EFFORT)
    stand_in = Image.new("RGB" if frame.shape[2] > 2 else "I;16", (1, 1))
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER])
        for name, data, _ in PngImagePlugin.getchunks(stand_in, **options):
            if name not in (b"IHDR", b"IDAT", b"IEND"):
                PngImagePlugin.putchunk(file, name, data)
        file.write(memoryview(encoded)[_PNG_HEADER:])


def _as_changes(frames: np.ndarray) -> np.ndarray | None:
    """Opaque RGB frames, clear where they repeat the one before, if that lets each fit a GIF's palette exactly."""
    changed = np.concatenate(
        [np.ones_like(frames[:1, ..., :1], bool), (frames[1:] != frames[:-1]).any(3, keepdims=True)]
    )
    changes = np.pad(frames, [(0, 0)] * 3 + [(0, 1)], constant_values=255) * changed
    return changes if all(Image.fromarray(frame).getcolors(256) for frame in changes) else None


def _with_palette(image: Image.Image, name: str, notes: list[str]) -> Image.Image:
    """Exact if the colours fit. Otherwise they are reduced, but never at alpha's expense."""
    if image.mode == "L":
        return image
    if image.mode != "RGB" and name == "GIF":  # which has one clear colour, or none
        pixels = np.asarray(image.convert("RGBA"))
        solid = pixels[..., 3:] > 127
        image = Image.fromarray((pixels | np.array([0, 0, 0, 255], np.uint8)) * solid).convert(
            "RGB" if solid.all() else "RGBA"
        )
    if image.getcolors(256):
        packed = np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0]
        palette, indices = np.unique(packed, return_inverse=True)
        indexed = Image.fromarray(indices.astype(np.uint8))
        colours = palette.view(np.uint8).reshape(-1, 4)
        indexed.putpalette(colours[:, :3].tobytes())
        if image.mode == "RGBA":
            indexed.info["transparency"] = int(colours[:, 3].argmin()) if name == "GIF" else colours[:, 3].tobytes()
        return indexed
    if image.mode == "RGB":
        return image.quantize(256)
    if name != "GIF":
        notes.append("its colours no longer fit a palette, so it was written as RGBA")
    return image


def _frame(frame: np.ndarray, page: Page, name: str, notes: list[str]) -> Image.Image:
    """One frame in the mode that it came in."""
    mode, key = page.details.get("mode"), page.details.get("key")
    if mode in ("L", "RGB") and key is not None and name == "PNG":
        image = pil_of(_keyed(frame, key), page.colour)
        image.info["transparency"] = key
        return image
    image = pil_of(frame, page.colour)
    if mode == "1" and key is None:
        return image.convert("1", dither=Image.Dither.NONE)
    return _with_palette(image, name, notes) if mode == "P" or name == "GIF" else image


def _write_heif(path: Path, picture: Picture) -> None:
    file = heif_library().HeifFile()
    for page in picture.pages:
        frame = as_stored(page.pixels, picture.orientation)[0]
        mode = ("L", "LA", "RGB", "RGBA")[frame.shape[2] - 1] + (";16" if frame.itemsize > 1 else "")
        image = file.add_frombytes(mode, (frame.shape[1], frame.shape[0]), frame.tobytes())
        image.info |= page.details | _metadata(picture, page)
    lossless = any(page.has_alpha for page in picture.pages)  # alpha is coded at the picture's quality
    with _HEIF_LOCK:  # the depth is a global setting
        heif_library().options.SAVE_HDR_TO_12_BIT = picture.pages[0].details.get("bit_depth", 12) > 10
        file.save(path, quality=-1 if lossless else 90, chroma=444 if lossless else 420)


def write(path: Path, picture: Picture, name: str) -> list[str]:
    """Write a picture that the format can hold, and return notes on what changed even so."""
    notes: list[str] = []
    if name == "HEIF":
        _write_heif(path, picture)
        return notes
    page = picture.pages[0]
    options = _metadata(picture, page)
    if name == "PNG":
        options |= {"pnginfo": _png_chunks(picture, page), "compress_level": _PNG_EFFORT}
        if page.pixels.itemsize > 1:
            _write_deep_png(path, as_stored(page.pixels, picture.orientation)[0], page.details.get("key"), options)
            return notes
    if name == "GIF" and len(page.pixels) > 1:
        changes = _as_changes(page.pixels) if page.pixels.shape[3] == 3 else None
        options["disposal"] = 2 if page.has_alpha else 1
        if changes is not None:
            picture = replace(picture, pages=[page.holding(changes)])
    first, *rest = (
        _frame(frame, each, name, notes)
        for each in picture.pages
        for frame in as_stored(each.pixels, picture.orientation)
    )
    if rest:
        options |= {"save_all": True, "append_images": rest}
        options |= {key: page.details[key] for key in ("duration", "loop") if key in page.details}
    if name == "JPEG":
        options |= _jpeg_options(page)
        for image, extra in zip(rest, picture.pages[1:], strict=True):
            image.encoderinfo = _jpeg_options(extra) | {"exif": b"", "xmp": None} | extra.details.get("metadata", {})
    elif name == "WEBP":
        options |= {"lossless": page.details.get("lossless", False), "quality": 95, "exact": True}
    elif name == "AVIF":  # alpha is coded at the picture's quality
        options |= {"quality": 100 if page.has_alpha else 92, "subsampling": "4:4:4", "speed": 8}
    first.save(path, "MPO" if name == "JPEG" and rest else name, **options)
    return notes
