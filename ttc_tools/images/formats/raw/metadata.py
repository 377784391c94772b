"""Reading the EXIF, XMP and IPTC of a RAW file of any make, with Exiv2."""

import io
import threading
from pathlib import Path
from typing import Any

from PIL import Image

from ttc_tools.errors import require_extra
from ttc_tools.images.formats.tiff.exif import CAPTION_TAGS, EXIF_TAGS
from ttc_tools.images.picture import Picture

# These describe the old pixels' layout, or point into the old file.
_STALE = {"MakerNote", "CFAPattern", "PixelXDimension", "PixelYDimension", "InteroperabilityTag"}
_STALE |= {"ComponentsConfiguration", "CompressedBitsPerPixel"}
_IPTC = 0x0404  # This is its number among Photoshop's resources.
_EXIV2 = threading.Lock()  # Its XMP toolkit is not safe for threads.


def _open(exiv2: Any, path: Path) -> Any:
    """Read a file's metadata. It is given as bytes, since Exiv2 takes some names for addresses to fetch."""
    image = exiv2.ImageFactory.open(path.read_bytes())
    image.readMetadata()
    return image


def _is_portable(datum: Any) -> bool:
    if datum.groupName() == "Image":
        return datum.tag() in (*EXIF_TAGS, *CAPTION_TAGS)
    return datum.groupName() == "GPSInfo" or (datum.groupName() == "Photo" and datum.tagName() not in _STALE)


def _exif(exiv2: Any, found: Any, raw: Any) -> Any:
    """Return the standard tags among those `found`. What only the maker's note says of the shot is put among them."""
    tags, shot = exiv2.ExifData(), raw.other
    for datum in filter(_is_portable, found):
        tags.add(datum)
    make, model, lens = (
        datum.print(found).strip() if (datum := find(found)) is not None else ""
        for find in (exiv2.make, exiv2.model, exiv2.lensName)
    )
    known = {
        "Image.Make": make,
        "Image.Model": model,
        "Photo.LensModel": lens if "mm" in lens else raw.lens.model,  # Exiv2 gives a number for one that it lacks.
        "Photo.ISOSpeedRatings": shot.iso_speed > 0 and str(round(min(shot.iso_speed, 65535))),
        "Photo.DateTimeOriginal": shot.timestamp.year > 1970 and f"{shot.timestamp:%Y:%m:%d %H:%M:%S}",
    }
    amounts = {"ExposureTime": shot.shutter_speed, "FNumber": shot.aperture, "FocalLength": shot.focal_length}
    known |= {f"Photo.{name}": f"{round(x * 10**5)}/{10**5}" for name, x in amounts.items() if 0 < x < 2 * 10**4}
    for key, value in known.items():
        if value and f"Exif.{key}" not in tags:
            tags[f"Exif.{key}"] = value
    return tags


def _sidecar(path: Path) -> Path | None:
    """Return the newest of the files in which Lightroom, darktable and their like keep a RAW file's XMP."""
    names = (f"{stem}.{suffix}" for stem in (path.stem, path.name) for suffix in ("xmp", "XMP"))
    found = filter(Path.is_file, map(path.with_name, names))
    return max(found, key=lambda file: file.stat().st_mtime, default=None)


def _xmp(exiv2: Any, sources: list[Any]) -> bytes | None:
    """Return one packet with the properties of all the sources, of which later ones win."""
    merged, properties = exiv2.XmpData(), dict[str, list[Any]]()
    for source in sources:
        own: dict[str, list[Any]] = {}
        for datum in source.xmpData():
            # darktable's history holds the old sensor's levels and demosaicking, and would spoil the new file.
            if datum.groupName() != "darktable":
                own.setdefault(datum.key().split("[")[0].split("/")[0], []).append(datum)
        properties |= own
    for datum in (datum for parts in properties.values() for datum in parts):
        merged.add(datum)
    blank = exiv2.ImageFactory.create(exiv2.ImageType.xmp)
    blank.setXmpData(merged)
    return blank.xmpPacket().encode() if properties else None


def read(path: Path, raw: Any) -> Picture:
    """Return a picture with a RAW file's metadata, and no pages yet. `raw` is the file as LibRaw has opened it.

    Metadata that cannot be read is named among the picture's extras, and is never a reason to fail.
    """
    exiv2, picture, sources = require_extra("exiv2", "raw", "camera RAW"), Picture([], "RAW"), dict[str, Any]()
    with _EXIV2:
        for name, file in {"metadata": path, "XMP sidecar": _sidecar(path)}.items():
            try:
                sources |= {name: _open(exiv2, file)} if file else {}
            except (exiv2.Exiv2Error, OSError, ValueError):
                picture.extras.append(f"unreadable {name}")
        # Exiv2 lays out EXIF and IPTC only inside a file, so a blank JPEG carries them.
        carrier = exiv2.ImageFactory.create(exiv2.ImageType.jpeg)
        own = sources.get("metadata", carrier)
        picture.extras += ["maker's note"] * any(datum.tagName() == "MakerNote" for datum in own.exifData())
        try:
            carrier.setExifData(_exif(exiv2, own.exifData(), raw))
            carrier.setIptcData(own.iptcData())
            carrier.writeMetadata()
            laid_out = Image.open(io.BytesIO(bytes(carrier.data()))).info
            picture.exif, picture.iptc = laid_out.get("exif"), laid_out.get("photoshop", {}).get(_IPTC)
            picture.xmp = _xmp(exiv2, [*sources.values()])
        except (exiv2.Exiv2Error, OSError, ValueError, OverflowError):
            picture.extras.append("unreadable metadata")
    if "XMP sidecar" in sources:
        picture.notes.append("its XMP sidecar was read too")
    return picture
