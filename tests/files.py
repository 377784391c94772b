"""Image files as cameras, phones and editors write them, built byte by byte where no library will."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms
from samples import noisy, photo

CLEAN = photo("chelsea")[100:164, 150:246]
NOISY = noisy(CLEAN)
ALPHA = np.broadcast_to(np.arange(96, dtype=np.uint8) * 2, (64, 96))
DEEP = NOISY.astype(np.uint16) * 256 + 77
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">secret</x:xmpmeta>'


def exif(orientation=1):
    tags = Image.Exif()
    tags[271], tags[274] = "secret maker", orientation
    tags[34665], tags[34853] = {34855: 6400}, {1: "N"}
    return tags.tobytes()


def saved(name, pixels=NOISY, **options):
    file = io.BytesIO()
    if name == "TIFF":
        tifffile.imwrite(file, pixels, **options)
    elif name == "HEIF":
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(file, quality=95, **options)
    else:
        Image.fromarray(pixels).save(file, name, **options)
    return file.getvalue()


def animated(name, **options):
    frames = [Image.fromarray(noisy(CLEAN, seed=seed)) for seed in (1, 2)]
    return saved(name, save_all=True, append_images=frames, duration=80, **options)


def packet(attributes="", children=""):
    return (
        '<?xpacket begin=""?><x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:title="secret" {attributes}>{children}'
        '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def segment(marker, content):
    return struct.pack(">BBH", 255, marker, len(content) + 2) + content


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def box(kind, content):
    return struct.pack(">I", len(content) + 8) + kind + content


def indexed(main, *others):
    """A JPEG and further pictures, given as (class, bytes), with the index that names them."""
    size = len(main) + 58 + 16 * (1 + len(others))
    rows, at = struct.pack("<IIII", 0x20030000, size, 0, 0), size - 10
    for kind, data in others:
        rows, at = rows + struct.pack("<IIII", kind, len(data), at, 0), at + len(data)
    fields = (8, 3, 0xB000, 7, 4, b"0100", 0xB001, 4, 1, 1 + len(others), 0xB002, 7, len(rows), 50, 0)
    index = segment(0xE2, b"MPF\0II*\0" + struct.pack("<IHHHI4sHHIIHHIII", *fields) + rows)
    return main[:2] + index + main[2:] + b"".join(data for _, data in others)


CLIP = box(b"ftyp", b"mp42\0\0\0\0isommp42") + box(b"mdat", b"secret" * 500)
SAMPLES = {
    "a.jpg": lambda: saved("JPEG", quality=95),
    "progressive.jpg": lambda: saved("JPEG", quality=95, progressive=True),
    "a.png": lambda: saved("PNG"),
    "deep.png": lambda: bytes(imagecodecs.png_encode(DEEP)),
    "moving.png": lambda: animated("PNG"),
    "a.gif": lambda: saved("GIF"),
    "moving.gif": lambda: animated("GIF"),
    "a.bmp": lambda: saved("BMP"),
    "a.webp": lambda: saved("WEBP", quality=95),
    "moving.webp": lambda: animated("WEBP", lossless=True),
    "a.avif": lambda: saved("AVIF", quality=95),
    "moving.avif": lambda: animated("AVIF", quality=95),
    "a.heic": lambda: saved("HEIF"),
    "a.tif": lambda: saved("TIFF"),
    "pillow.tif": lambda: animated("tiff", compression="tiff_lzw"),
    "pages.tif": lambda: saved("TIFF", np.stack([NOISY] * 4), metadata=None, compression="zlib", tile=(32, 32)),
    "imagej.tif": lambda: saved("TIFF", np.stack([DEEP[..., 0]] * 5), imagej=True),
    "one-header.tif": lambda: saved("TIFF", np.stack([DEEP[..., 0]] * 5), imagej=True, truncate=True),
    "a.ome.tif": lambda: saved("TIFF", np.stack([DEEP[..., 0]] * 5), ome=True, bigtiff=True),
}
