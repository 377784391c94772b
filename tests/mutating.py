"""Damages sample files at random, and takes each through its reader and writer, under caps on time and memory.

    python tests/mutating.py ROUNDS [SEED [NAME ...]]

It works in the current folder, prints each fault, and keeps the file that showed it. The caps hold for the process.
"""

import gzip
import io
import resource
import signal
import sys
import warnings
import zlib
from pathlib import Path

import mrcfile
import numpy as np
from astropy.io import fits
from clips import add_sound, clip
from files import CLIP, DEEP, NOISY, SAMPLES, XMP, exif, indexed, saved

from ttc_tools import TtcError
from ttc_tools.cli.tuning import quieten_libraries
from ttc_tools.images.files import read_picture, write_picture
from ttc_tools.images.folders import is_video_name
from ttc_tools.images.video.rewriting import rewrite_video

_MOST_SECONDS, _MOST_BYTES = 10, 2**30  # These are of the processor for one file, and of memory that is in use.
_EXTREMES = [
    bytes(4),
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\1",
    b"\0\0\x3f\xff",
    b"\xff\x3f",
    b"-9",
    b"99999",
]
SMALL = DEEP[:24, :32, 0]


def _fits(*units):
    fits.HDUList(list(units)).writeto(file := io.BytesIO())
    return file.getvalue()


def _mrc():
    mrcfile.write("whole.mrc", np.stack([SMALL] * 3), overwrite=True)
    return Path("whole.mrc").read_bytes()


def _clip(suffix, *codec, **options):
    return Path(clip(f"whole{suffix}", [NOISY[:32, :32]] * 3, *codec, **options)).read_bytes()


FILES = SAMPLES | {
    "stereo.mpo": lambda: indexed(saved("JPEG", exif=exif(6), xmp=XMP), (0x020002, saved("JPEG"))) + CLIP,
    "tagged.webp": lambda: saved("WEBP", exif=exif(), xmp=XMP),
    "tagged.avif": lambda: saved("AVIF", np.dstack([NOISY, NOISY[..., 0]]), exif=exif(6), xmp=XMP),
    "a.fits": lambda: _fits(fits.PrimaryHDU(SMALL), fits.ImageHDU(SMALL, name="ERR")),
    "a.fits.fz": lambda: _fits(fits.PrimaryHDU(), fits.CompImageHDU(SMALL)),
    "a.fits.gz": lambda: gzip.compress(_fits(fits.PrimaryHDU(SMALL))),
    "a.mrc": _mrc,
    "a.mp4": lambda: _clip(".mp4", more=add_sound),
    "a.mkv": lambda: _clip(".mkv", "ffv1"),
    "a.avi": lambda: _clip(".avi", "mjpeg", "yuvj420p"),
    "a.mts": lambda: _clip(".mts"),
}


def mutated(whole, chance):
    """Return a file with a few bytes changed, mostly near its ends or in its cards, where the structure is."""
    data = bytearray(whole)
    cards = [at + 25 for at in range(0, len(whole) - 80, 80) if whole[at + 8 : at + 10] == b"= "]
    for _ in range(chance.integers(1, 4)):
        near = int(chance.exponential(200)) % len(data)
        at = chance.choice([near, near, len(data) - 1 - near, chance.choice(cards or len(data))])
        new = _EXTREMES[chance.integers(len(_EXTREMES))] if chance.random() < 0.6 else chance.bytes(1)
        data[at : at + len(new)] = new
    return data


def take_through(path, target, strip):
    """Write a file with inverted pixels. Return False if it is refused, and raise if the output cannot be read."""
    options = {"strip": strip, "overwrite": True, "max_megapixels": 500}
    try:
        if is_video_name(path):
            rewrite_video(
                path, target, lambda pages: (p.with_pixels(~p.pixels) for p in pages), lambda *_: None, **options
            )
        else:
            picture = read_picture(path)
            picture.pages = [page.with_pixels(page.pixels[:, ::-1].copy()) for page in picture.pages]
            write_picture(target, picture.without_metadata() if strip else picture, picture.format)
    except TtcError as error:
        assert "\n" not in str(error)
        assert "out of memory" not in str(error), error
        return False
    if is_video_name(path):
        rewrite_video(target, path.with_stem("again"), lambda pages: pages, lambda *_: None, **options)
    else:
        read_picture(target)
    return True


def _peak_bytes():
    """Return the most memory that this process has used. `getrusage` would count its parent's too."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def main(rounds, seed=0, *names):
    quieten_libraries()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (4 * _MOST_BYTES,) * 2)
    signal.signal(signal.SIGPROF, _too_slow)
    counts, peak = [0, 0], _MOST_BYTES
    for name in names or FILES:
        whole, chance = FILES[name](), np.random.default_rng([int(seed), zlib.crc32(name.encode())])
        for number in range(int(rounds)):
            (path := Path(name)).write_bytes(data := mutated(whole, chance))
            signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
            try:
                counts[take_through(path, Path(f"out-{name}"), strip=number % 4 == 3)] += 1
                before, peak = peak, max(peak, _peak_bytes())
                assert peak == before, f"it took {peak / 1e9:.1f} GB"
            except (Exception, TooSlow) as error:
                Path(f"fault-{number}-{name}").write_bytes(data)
                print(f"fault-{number}-{name}: {error!r}", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)
    print("{} refused, {} written".format(*counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
