"""Camera RAW, which LibRaw develops. It is only read."""

from pathlib import Path
from typing import Any

import imagecodecs
from PIL import ExifTags, Image

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.formats.tiff.exif import camera_exif
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import Picture, check_size

_SRGB_CURVE = (2.4, 12.92)
_TAG = ExifTags.Base


def _exif(raw: Any, path: Path) -> bytes:
    """Return a RAW file's own EXIF if it is a TIFF inside, as most are, or else the exposure and lens that LibRaw
    finds.
    """
    with path.open("rb") as file:
        if file.read(4) in (b"II*\0", b"MM\0*") and (own := camera_exif(path)):
            return own
    shot, tags = raw.other, Image.Exif()
    known = {_TAG.ExposureTime: shot.shutter_speed, _TAG.FNumber: shot.aperture, _TAG.FocalLength: shot.focal_length}
    known |= {_TAG.ISOSpeedRatings: min(round(shot.iso_speed), 65535), _TAG.LensModel: raw.lens.model}
    if shot.timestamp and shot.timestamp.year > 1970:
        known[_TAG.DateTimeOriginal] = f"{shot.timestamp:%Y:%m:%d %H:%M:%S}"
    tags[ExifTags.IFD.Exif] = {int(code): value for code, value in known.items() if value}
    return tags.tobytes()


def read(path: Path, max_megapixels: float) -> Picture:
    """Develop a RAW file as 16-bit sRGB, with the camera's white balance."""
    require_extra("rawpy", "raw", "camera RAW")
    import rawpy

    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            check_size(raw.sizes.width * raw.sizes.height, max_megapixels)
            # Brightening would clip highlights for good, and 16 bits leave room to do it later.
            pixels = raw.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16, gamma=_SRGB_CURVE)
            exif = _exif(raw, path)
    except rawpy.LibRawError as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise TtcError(f"it is damaged, or from a camera that LibRaw does not know ({cause})") from error
    page = page_of(pixels)
    page.icc = imagecodecs.cms_profile("srgb") if page.colour == "rgb" else None
    return Picture([page], "RAW", exif=exif)
