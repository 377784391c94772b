"""Converting pages to sRGB, which is what styles are learned in, and back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttc_tools.errors import TtcError, reason
from ttc_tools.images.picture import Page


def _transform(page: Page, target: Page) -> Page:
    """`page`'s pixels in the colour space of `target`. Without a profile, RGB is sRGB and CMYK is its complement."""
    import imagecodecs

    colours, alpha = np.split(page.pixels, [page.colours], axis=3)
    if page.icc or target.icc:
        standard = imagecodecs.cms_profile("srgb")
        try:
            rows = imagecodecs.cms_transform(
                np.ascontiguousarray(colours).reshape(-1, *colours.shape[2:]),
                page.icc or standard,
                target.icc or standard,
                colorspace=page.colour,
                outcolorspace=target.colour,
                intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
                flags=imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION,
            )
        except imagecodecs.CmsError as error:
            raise TtcError(f"its ICC profile cannot be used: {reason(error)}") from error
        colours = rows.reshape(*colours.shape[:3], -1)
    elif page.colour == "cmyk":
        white = page.value_range[1]
        colours = ((white - colours[..., :3]) * ((white - colours[..., 3:]) / np.float32(white))).astype(colours.dtype)
    else:
        colours = np.pad(page.value_range[1] - colours, [(0, 0)] * 3 + [(0, 1)]).astype(colours.dtype)
    return replace(target, pixels=np.concatenate([colours, alpha], 3) if alpha.size else colours)


def to_srgb(page: Page) -> Page:
    """The page itself if it needs no conversion. Signed and float data are measurements, and are left alone."""
    if page.colour not in ("rgb", "cmyk") or page.pixels.dtype not in (np.uint8, np.uint16) or page.bits:
        return page
    if page.icc and page.icc[16:20].strip().lower() != page.colour.encode():  # viewers ignore such a profile too
        page = replace(page, icc=None)
    if page.colour == "rgb" and not page.icc:
        return page
    return _transform(page, replace(page, colour="rgb", icc=None))


def in_srgb(page: Page, work: Callable[[Page], list[Page]]) -> list[Page]:
    """Do `work` on the page as sRGB, and return its results in the page's own colour space."""
    standard = to_srgb(page)
    if standard.pixels is page.pixels:
        return [page.holding(result.pixels) for result in work(standard)]
    return [_transform(result, page) for result in work(standard)]
