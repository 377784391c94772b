"""Decoding and encoding with Pillow, for the formats that it serves."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from ttc_tools.images.memory import page_of, pil_of
from ttc_tools.images.picture import ORIENTATION, Page, Picture, check_size


def _animation(image: Image.Image) -> Page:
    """Return all the frames of an animation as one page, with their durations. Alpha is kept only if it is used."""
    frames, durations = [], []
    mode = "LA" if image.mode in ("1", "L", "LA") and image.format == "PNG" else "RGBA"
    two_level, poster = image.mode == "1", bool(image.info.get("default_image"))
    for frame in ImageSequence.Iterator(image):
        frames.append(np.asarray(frame.convert(mode)))
        durations.append(frame.info.get("duration", 100))
    pixels = np.stack(frames)
    page = page_of(frames[0]).with_pixels(pixels[..., :-1] if pixels[..., -1].min() == 255 else pixels)
    page.icc, page.two_level = image.info.get("icc_profile"), two_level
    page.details = {"duration": durations[poster:]} | {key: image.info[key] for key in ("loop",) if key in image.info}
    if poster:  # an APNG's first picture can stand outside the animation
        page.details["default_image"] = True
    return page


def decode(image: Image.Image, max_megapixels: float) -> Page:
    """Return every frame of an image as one page.

    `image` comes from its format's own class, since `Image.open` has a limit below a scanner's size.
    """
    frames = getattr(image, "n_frames", 1)
    check_size(image.width * image.height * frames, max_megapixels)
    if frames > 1:
        return _animation(image)
    page = page_of(image)
    page.details = {"mode": image.mode, "key": image.info.get("transparency")}
    return page


def make_picture(image: Image.Image, pages: list[Page], original: bytes, extras: list[str]) -> Picture:
    """Return a picture of stored pages, set upright, with the metadata that Pillow has read."""
    text = dict(getattr(image, "text", {}))  # which also reads what a PNG has after its pixels
    info, tags = image.info, Image.Exif()
    try:
        tags = image.getexif()
    except (SyntaxError, ValueError, OSError):  # damaged EXIF is no reason to refuse a picture
        info = info | {"exif": None}
    # AVIF keeps its rotation outside the EXIF block, and PNG may keep the block as text.
    exif = info.get("exif") or (tags.tobytes() if len(tags) else None)
    text.pop("XML:com.adobe.xmp", None)
    if comment := info.get("comment"):
        text["comment"] = comment.decode("latin-1") if isinstance(comment, bytes) else comment
    dpi = info["dpi"] if min(info.get("dpi", (0,))) > 0 else None
    pages = [page.set_upright(tags.get(ORIENTATION, 1)) for page in pages]
    return Picture(pages, str(image.format), original, exif, info.get("xmp"), dpi, text, extras)


def metadata_options(picture: Picture) -> dict[str, Any]:
    """Return Pillow's options for writing the metadata that can move between formats."""
    options = {"icc_profile": picture.pages[0].icc, "exif": picture.exif, "xmp": picture.xmp, "dpi": picture.dpi}
    if comment := picture.text.get("comment"):
        options["comment"] = comment.encode("latin-1" if max(comment) < "\u0100" else "utf-8")
    return {key: value for key, value in options.items() if value}


def to_palette(image: Image.Image) -> Image.Image | None:
    """Return an image with a palette: exact if its colours fit, and else reduced.

    It is None if that would cost alpha.
    """
    if image.mode == "L":
        return image
    if not image.getcolors(256):
        return image.quantize(256) if image.mode == "RGB" else None
    packed = np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0]
    palette, indices = np.unique(packed, return_inverse=True)
    result, colours = Image.fromarray(indices.astype(np.uint8)), palette.view(np.uint8).reshape(-1, 4)
    result.putpalette(colours[:, :3].tobytes())
    if image.mode == "RGBA":
        result.info["transparency"] = colours[:, 3].tobytes()
    return result


def frames_of(page: Page, notes: list[str]) -> list[Image.Image]:
    """Return a page's stored frames as Pillow images, in the mode that they came in."""
    frames = [pil_of(frame, page.colour) for frame in page.stored]
    if page.details.get("mode") == "1" and not page.has_alpha:
        return [frame.convert("1", dither=Image.Dither.NONE) for frame in frames]
    if page.details.get("mode") == "P":
        if with_palette := to_palette(frames[0]):
            return [with_palette]
        notes.append("its colours no longer fit a palette, so it was written as RGBA")
    return frames


def encode(frames: list[Image.Image], page: Page, name: str, **options: Any) -> bytes:
    """Return frames as the bytes of a file. Given a real file, Pillow would not notice a write that comes up short."""
    if len(frames) > 1:
        options |= {"save_all": True, "append_images": frames[1:]}
        options |= {key: page.details[key] for key in ("duration", "loop", "default_image") if key in page.details}
    file = io.BytesIO()
    frames[0].save(file, name, **options)
    return file.getvalue()
