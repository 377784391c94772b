"""Converting Pillow images and NumPy arrays to pages, and back."""

import numpy as np
from PIL import Image

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Colour, Page

_DIRECT_MODES = {"L", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16", "I;16L", "I;16B"}


def _direct_mode(image: Image.Image) -> str:
    """Return the Pillow mode, without a palette or a colour key, that holds all of an image."""
    if image.mode in _DIRECT_MODES and "transparency" not in image.info:
        return image.mode
    if image.mode in ("1", "L", "La"):
        return "LA" if image.has_transparency_data else "L"
    return "RGBA" if image.has_transparency_data else "RGB"


def page_of(image: Image.Image | np.ndarray) -> Page:
    """Return a Pillow image, or an HW or HWC array, as a page.

    Palettes and colour keys become plain colour and alpha.
    """
    icc, cmyk, two_level = None, False, False
    if isinstance(image, Image.Image):
        icc, mode = image.info.get("icc_profile"), _direct_mode(image)
        cmyk, two_level = mode == "CMYK", image.mode == "1"
        image = np.asarray(image if image.mode == mode else image.convert(mode))
    if image.ndim not in (2, 3) or not image.size or (image.ndim == 3 and image.shape[2] > 4):
        raise TtcError(f"arrays must be HW or HWC with 1 to 4 channels, not {image.shape}")
    if image.dtype.kind not in "uif" or (image.dtype.kind != "f" and image.dtype.itemsize > 4):
        raise TtcError(f"arrays must hold floats, or integers of up to 32 bits, not {image.dtype}")
    pixels = image[None] if image.ndim == 3 else image[None, ..., None]
    colour: Colour = "cmyk" if cmyk else "rgb" if pixels.shape[3] > 2 else "grey"
    return Page(pixels, colour, icc or None, two_level=two_level)


def pil_of(frame: np.ndarray, colour: Colour) -> Image.Image:
    """Return an HWC frame as a Pillow image."""
    if colour == "cmyk":
        return Image.frombytes("CMYK", (frame.shape[1], frame.shape[0]), frame.tobytes())
    return Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)


def pil_like(original: Image.Image, page: Page) -> Image.Image:
    """Return a page as a Pillow image with the mode and the information of the `original`."""
    image = pil_of(page.pixels[0], page.colour)
    if original.mode in ("1", "YCbCr", "HSV", "LAB", "RGBX", "RGBa", "La"):
        image = image.convert(original.mode, dither=Image.Dither.NONE)
    image.info = {key: value for key, value in original.info.items() if key != "transparency"}
    return image
