"""Converting pages to sRGB, which is what bundles are trained in, and back."""

from dataclasses import replace

import numpy as np

from ttc_tools.errors import TtcError, describe_error
from ttc_tools.images.developing import develop_page, linear_to_srgb
from ttc_tools.images.picture import Page

# By their numbers in ITU-T H.273: the chromaticities of red, green and blue, and the curves of HDR.
_PRIMARIES = {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)}
HDR_CURVES = (16, 18)
# From XYZ, as shares of the D50 white, to linear sRGB
_TO_RGB = np.array([[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.229, 1.4052]]) * [
    0.9642,
    1,
    0.8251,
]
_FROM_LAB = np.array([[1 / 116, 1 / 500, 0], [1 / 116, 0, 0], [1 / 116, 0, -1 / 200]])
_KNEE = 6 / 29


def _srgb_to_linear(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0.04045, ((np.abs(values) + 0.055) / 1.055) ** 2.4, values / 12.92)


def _apply_matrix(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values @ matrix.T.astype(np.float32)


def _lab_units(page: Page) -> tuple[np.ndarray, np.ndarray]:
    """Return the stored values of L = a = b = 0, and the size of one unit of each."""
    top = page.value_range[1]
    return np.array([0, 1, 1], np.float32) * ((top + 1) / 2), np.array([top / 100, *[(top + 1) / 256] * 2], np.float32)


def _from_lab(page: Page) -> Page:
    """Return a Lab page as sRGB floats. They are not clipped, so that colours outside sRGB come back whole."""
    zero, unit = _lab_units(page)
    roots = _apply_matrix(_FROM_LAB, (page.pixels[..., :3] - zero) / unit) + 16 / 116
    light = _apply_matrix(_TO_RGB, np.where(roots > _KNEE, roots**3, (roots - 4 / 29) * (3 * _KNEE**2)))
    colours = linear_to_srgb(light)
    alpha = page.pixels[..., 3:] / np.float32(page.value_range[1])
    return replace(
        page.with_pixels(np.concatenate([colours, alpha], 3)), colour="rgb", icc=None, unit=page.value_range[1]
    )


def _to_lab(page: Page, target: Page) -> Page:
    """Return a page of sRGB floats as Lab, stored as `target` is."""
    zero, unit = _lab_units(target)
    shares = _apply_matrix(np.linalg.inv(_TO_RGB), _srgb_to_linear(page.pixels[..., :3]))
    roots = np.where(shares > _KNEE**3, np.cbrt(shares), shares / (3 * _KNEE**2) + 4 / 29)
    values = np.rint(_apply_matrix(np.linalg.inv(_FROM_LAB), roots - 16 / 116) * unit + zero).clip(*target.value_range)
    return target.with_pixels(np.concatenate([values.astype(target.pixels.dtype), target.pixels[..., 3:]], 3))


def is_hdr(page: Page) -> bool:
    """Return whether a page's colour codes name an HDR transfer curve, PQ or HLG."""
    return page.colour_codes is not None and page.colour_codes[1] in HDR_CURVES


def profile_of(page: Page) -> bytes | None:
    """Return a page's ICC profile, or else one for the wide gamut that its colour codes name, or None."""
    if (
        page.icc
        or page.colour != "rgb"
        or not page.colour_codes
        or page.colour_codes[0] not in _PRIMARIES
        or is_hdr(page)
    ):
        return page.icc
    import imagecodecs

    curve = _srgb_to_linear(np.linspace(0, 1, 1024)).astype(np.float32)
    primaries = _PRIMARIES[page.colour_codes[0]]
    return imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329), primaries=primaries, transferfunction=curve)


def _transform(page: Page, target: Page) -> Page:
    """Return `page`'s pixels in the colour space of `target`. With no profile, RGB is sRGB and CMYK its complement."""
    import imagecodecs

    colours, alpha = np.split(page.pixels, [page.colours], axis=3)
    top, full = page.value_range[1], np.iinfo(colours.dtype).max
    if profile_of(page) or profile_of(target):
        standard = imagecodecs.cms_profile("srgb")
        if page.bits:
            colours = page.with_pixels(colours).as_type(colours.dtype.type).pixels
        try:
            rows = imagecodecs.cms_transform(
                np.ascontiguousarray(colours).reshape(-1, *colours.shape[2:]),
                profile_of(page) or standard,
                profile_of(target) or standard,
                colorspace=page.colour,
                outcolorspace=target.colour,
                intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
                flags=imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION,
            )
        except imagecodecs.CmsError as error:
            raise TtcError(f"its ICC profile cannot be used: {describe_error(error)}") from error
        rows = np.rint(rows * np.float32(top / full)).astype(rows.dtype) if page.bits else rows
        colours = rows.reshape(*colours.shape[:3], -1)
    elif page.colour == "cmyk":
        colours = ((top - colours[..., :3]) * ((top - colours[..., 3:]) / np.float32(top))).astype(colours.dtype)
    else:
        colours = np.pad(top - colours, [(0, 0)] * 3 + [(0, 1)]).astype(colours.dtype)
    return target.with_pixels(np.concatenate([colours, alpha], 3) if alpha.size else colours)


def to_srgb(page: Page) -> Page:
    """Return a page in sRGB, or the page itself if it needs no conversion.

    A RAW file's light is developed. Other signed and float data are measurements, and are left alone.
    """
    if page.sensor:
        return develop_page(page)
    if page.colour == "lab":
        return _from_lab(page)
    if page.colour not in ("rgb", "cmyk") or page.pixels.dtype not in (np.uint8, np.uint16):
        return page
    if page.icc and page.icc[16:20].strip().lower() != page.colour.encode():  # viewers ignore such a profile too
        page = replace(page, icc=None)
    if page.colour == "rgb" and not profile_of(page):
        return page
    no_data = None if page.no_data is None else np.all(page.no_data, 3)[..., None]
    return _transform(page, replace(page, colour="rgb", icc=None, colour_codes=None, no_data=no_data))


def from_srgb(page: Page, standard: Page, result: Page) -> Page:
    """Return a `result` in the colour space of `page`. It was made from `standard`, which is `to_srgb(page)`."""
    pixels = result.pixels
    if standard.pixels is not page.pixels:
        if page.colour == "lab":
            pixels = _to_lab(result, page).pixels
        elif pixels.dtype == standard.pixels.dtype:
            pixels = _transform(result, page).pixels
        else:  # it was left unrounded
            top = np.float32(page.value_range[1])
            deep = replace(result.with_pixels(pixels / top), bits=None).as_type(np.uint16)
            pixels = _transform(deep, page.as_type(np.uint16)).pixels * (top / 65535)
        # The way there and back is not exact, and what the work left alone must be.
        np.copyto(pixels, page.pixels, where=(result.pixels == standard.pixels).all(3, keepdims=True))
    return replace(page.with_pixels(pixels), notes=result.notes, noise=result.noise)
