"""Reading every format but TIFF."""

import threading
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, JpegImagePlugin, UnidentifiedImageError

from ttc_tools.errors import TtcError
from ttc_tools.images.folders import FORMATS
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import ORIENTATION, Page, Picture, check_size, upright

_LIMIT_LOCK = threading.Lock()


def heif_library() -> ModuleType:
    try:
        import pillow_heif
    except ImportError as error:
        raise TtcError("HEIC needs an extra package: pip install pillow-heif") from error
    return pillow_heif


def _open(path: Path) -> Image.Image:
    """Pillow's own limit is below a scanner's size. It is global, so it is lifted only while the header is read."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=["JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF"])
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _read_heif(path: Path, max_megapixels: float) -> Picture:
    file = heif_library().open_heif(path, convert_hdr_to_8bit=False)
    check_size(sum(image.size[0] * image.size[1] for image in file), max_megapixels)
    pages = []
    for image in sorted(file, key=lambda image: not image.info["primary"]):
        page = page_of(np.asarray(image)[:, : image.size[0]])  # the decoder has turned it upright
        page.icc = image.info.get("icc_profile")
        page.details = {key: image.info[key] for key in ("bit_depth", "nclx_profile") if key in image.info}
        pages.append(page)
    heif_library().set_orientation(file.info)
    notes = ["its depth and gain maps were not kept"] if file.info.get("depth_images") or file.info.get("aux") else []
    return Picture(pages, "HEIF", 1, file.info.get("exif"), file.info.get("xmp"), notes=notes)


def _jpeg_page(image: Image.Image) -> Page:
    assert isinstance(image, JpegImagePlugin.JpegImageFile)
    page = page_of(image)
    page.details = {
        "qtables": image.quantization,
        "subsampling": JpegImagePlugin.get_sampling(image),
        "progressive": "progressive" in image.info,
        "iptc": [data for marker, data in image.applist if marker == "APP13"],
    }
    return page


def _animation(image: Image.Image) -> Page:
    frames, durations = [], []
    for frame in ImageSequence.Iterator(image):
        frames.append(
            np.asarray(frame.convert("LA" if image.mode in ("L", "LA") and image.format == "PNG" else "RGBA"))
        )
        durations.append(frame.info.get("duration", 100))
    pixels = np.stack(frames)
    page = page_of(frames[0]).holding(pixels[..., :-1] if pixels[..., -1].min() == 255 else pixels)
    page.icc = image.info.get("icc_profile")
    page.details = {"duration": durations} | {key: image.info[key] for key in ("loop",) if key in image.info}
    return page


def _png_layout(image: Image.Image) -> str:
    """How samples are stored, such as RGB;16B. Known only until the pixels are loaded."""
    return str(image.tile[0].args) if image.format == "PNG" else ""  # type: ignore[attr-defined]


def _single_page(image: Image.Image, path: Path, notes: list[str]) -> Page:
    layout = _png_layout(image)
    details: dict[str, Any] = {"mode": image.mode, "key": image.info.get("transparency")}
    if ";16" in layout or (layout in ("L;2", "L;4") and details["key"] is not None):
        import imagecodecs  # Pillow would cut deep colour to 8 bits

        page = page_of(imagecodecs.png_decode(path.read_bytes()))
        page.icc = image.info.get("icc_profile")
        if details["key"] is not None and page.pixels.itemsize == 1:
            details["key"] = int(page.pixels[page.pixels[..., 1] == 0][:, 0].max(initial=0))  # widened with the greys
    else:
        page = page_of(image)
    if layout in ("L;2", "L;4"):
        notes.append(f"its {layout[2]}-bit grey was written with 8 bits")
    page.details = details
    return page


def read(path: Path, max_megapixels: float) -> Picture:
    try:
        image = _open(path)
    except UnidentifiedImageError:
        if FORMATS.get(path.suffix.lower()) == "HEIF":
            return _read_heif(path, max_megapixels)
        raise TtcError(
            "it is empty" if not path.stat().st_size else "it is not an image in a format that ttc reads"
        ) from None
    with image:
        name, frames = "JPEG" if image.format == "MPO" else str(image.format), getattr(image, "n_frames", 1)
        check_size(image.width * image.height * (1 if name == "JPEG" else frames), max_megapixels)
        notes: list[str] = []
        if name == "JPEG":
            pages = [_jpeg_page(image)]
        elif frames > 1:
            if ";16" in _png_layout(image):
                notes.append("its 16-bit animation was cut to 8 bits")
            pages = [_animation(image)]
        else:
            pages = [_single_page(image, path, notes)]
        text = dict(getattr(image, "text", {}))  # which also reads what a PNG has after its pixels
        info, orientation = dict(image.info), image.getexif().get(ORIENTATION, 1)
        # AVIF keeps its rotation outside the EXIF block, and PNG may keep the block as text.
        exif = info.get("exif") or (image.getexif().tobytes() if len(image.getexif()) else None)
        for index in range(1, frames if name == "JPEG" else 0):
            image.seek(index)
            check_size(image.width * image.height, max_megapixels)
            pages.append(_jpeg_page(image))
            pages[-1].details["metadata"] = {key: image.info[key] for key in ("exif", "xmp") if key in image.info}
    pages[0].details |= {key: info[key] for key in ("gamma", "chromaticity", "srgb") if key in info}
    if name == "WEBP":
        pages[0].details["lossless"] = b"VP8L" in path.read_bytes()  # Pillow does not tell
    if name == "AVIF" and frames == 1:
        import imagecodecs

        if imagecodecs.avif_decode(path.read_bytes()).itemsize > 1:
            notes.append("its AVIF has more than 8 bits and was cut to 8; export a 16-bit PNG or TIFF to keep them")
    xmp = info.get("xmp")
    if xmp and b"hdrgm" in xmp and len(pages) == 1:
        notes.append("its HDR gain map was not kept")
    text.pop("XML:com.adobe.xmp", None)
    if comment := info.get("comment"):
        text["comment"] = comment.decode("latin-1") if isinstance(comment, bytes) else comment
    pages = [page.holding(upright(page.pixels, orientation)) for page in pages]
    dpi = info["dpi"] if min(info.get("dpi", (0,))) > 0 else None
    return Picture(pages, name, orientation, exif, xmp, dpi, text, notes)
