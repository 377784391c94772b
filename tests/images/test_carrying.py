"""Whatever a file carries comes back, or is named."""

import io
import random
import string
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from files import ALPHA, CLEAN, CLIP, DEEP, ICC, NOISY, SAMPLES, box, chunk, exif, indexed, packet, saved, segment
from PIL import Image, ImageSequence
from samples import TRANSLATOR, psnr, random_model

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.images.files import read_picture
from ttc_tools.images.formats.boxes import Box, Container, Item, Reference

GAINS = 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"'
MOTION = 'xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MotionPhoto="1"'
APPLE_GAINS = "urn:com:apple:photo:2020:aux:hdrgainmap"


def letters(chance, count, alphabet=string.ascii_lowercase):
    return "".join(chance.choices(alphabet, k=count)).encode()


def in_jpeg(data, secret, chance):
    if chance.random() < 0.2:
        return data + secret
    at = chance.choice([2, data.index(b"\xff\xdb")])
    return data[:at] + segment(chance.choice([*range(0xE0, 0xF0), 0xFE]), secret) + data[at:]


def in_png(data, secret, chance):
    if chance.random() < 0.2:
        return data + secret
    at = chance.choice([33, data.index(b"IEND") - 4])
    kind = letters(chance, 2) + b"Q" + letters(chance, 1, string.ascii_lowercase)  # That marks it safe to copy.
    return data[:at] + chunk(kind, secret) + data[at:]


def in_gif(data, secret, chance):
    opening = b"\x21\xff\x0b" + letters(chance, 11) if chance.random() < 0.7 else b"\x21\xfe"
    return data[:-1] + opening + bytes([len(secret)]) + secret + b"\0;"


def in_webp(data, secret, chance):
    body = data[8:] + letters(chance, 4) + struct.pack("<I", len(secret)) + secret + bytes(len(secret) % 2)
    return b"RIFF" + struct.pack("<I", len(body)) + body


def in_heif(data, secret, chance):
    if chance.random() < 0.3 or b"moov" in data:
        return data + box(letters(chance, 4), secret)
    container = Container.parse(data)
    if chance.random() < 0.5:
        container.items[container.primary].properties[Box(letters(chance, 4), secret)] = False
    else:
        container.references.append(Reference(b"cdsc", container.free_number(), [container.primary]))
        container.items[container.free_number()] = Item(b"mime", secret, b"\0text/x-" + letters(chance, 4) + b"\0")
    return bytes(container)


PLANTERS = {"jpg": in_jpeg, "png": in_png, "gif": in_gif, "webp": in_webp, "avif": in_heif, "heic": in_heif}
PLANTERS["bmp"] = lambda data, secret, _: data + secret


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.endswith("tif")])
def test_random_extras_are_kept_or_named_and_stripped_on_request(name, seed, through):
    chance, data = random.Random(f"{name}{seed}"), SAMPLES[name]()
    secrets = [b"secret" + chance.randbytes(chance.randrange(8, 200)) for _ in range(chance.randint(1, 6))]
    for secret in secrets:
        data = PLANTERS[name.partition(".")[2]](data, secret, chance)
    Path(name).write_bytes(data)
    output = through(name)
    if name == "moving.avif":
        assert through.notes.count(" box") == len(secrets)
    else:
        assert ([secret in output.read_bytes() for secret in secrets], through.notes) == ([True] * len(secrets), "")
    assert psnr(read_picture(output).pages[0].as_type(np.uint8).pixels[0], CLEAN) > 25
    assert b"secret" not in through(name, strip_metadata=True).read_bytes()
    assert psnr(read_picture(output).pages[0].as_type(np.uint8).pixels[0], CLEAN) > 25
    through(name, "other.tif")
    assert "cannot hold its" in through.notes


@pytest.mark.parametrize("seed", range(24))
def test_each_page_of_a_random_tiff_keeps_its_own_tags(seed, through):
    chance = random.Random(seed)
    values = [
        lambda: ("s", 0, "secret µm 細胞 ".encode() + letters(chance, 9)),
        lambda: ("s", 0, "secret Åé ".encode("latin-1") + letters(chance, 9)),
        lambda: ("B", 40, b"secret" + chance.randbytes(34)),
        lambda: ("H", 1, chance.randrange(2**16)),
        lambda: ("d", 3, [chance.random() for _ in range(3)]),
        lambda: ("2I", 1, (chance.randrange(99), 7)),
    ]
    layout = chance.choice([{"tile": (32, 48)}, {"rowsperstrip": 7}, {}])
    layout["compression"] = chance.choice(
        [None, "lzw", "zlib", "packbits", "jpeg"] if "tile" in layout else [None, "lzw"]
    )
    pixels = chance.choice([NOISY, NOISY[..., 0]] if layout["compression"] == "jpeg" else [NOISY, DEEP[..., 0], DEEP])
    with tifffile.TiffWriter("a.tif", bigtiff=chance.random() < 0.5, byteorder=chance.choice("<>")) as writer:
        for page in range(chance.randint(1, 4)):
            codes = chance.sample([269, 285, 315, 34118, 34682, 51123, *range(65100, 65110)], 5)
            tags = [(code, *chance.choice(values[: 6 if code > 65000 else 2])(), False) for code in codes]
            writer.write(pixels, extratags=tags, description=f"secret {page}", metadata=None, **layout)

    def carried(path):
        with tifffile.TiffFile(path) as file:
            tags = [
                [tag for tag in page.tags if tag.code in (269, 270, 285, 315) or tag.code > 34000]
                for page in file.pages
            ]
            makers = [page.software.partition("; ttc ")[0] for page in file.pages]  # The history comes after them.
            return [{tag.code: tag.astuple()[1:4] for tag in page} for page in tags], makers

    output = through("a.tif")
    assert (carried(output), through.notes) == (carried("a.tif"), "")
    truth = CLEAN if pixels.ndim == 3 else CLEAN[..., 0]
    for frame in tifffile.TiffFile(output).pages:
        assert psnr(frame.asarray() / (256 if pixels.itemsize > 1 else 1), truth) > 25
    assert b"secret" not in through("a.tif", strip_metadata=True).read_bytes()


def phone_photo(clip=CLIP):
    gains = saved("JPEG", NOISY[::2, ::2, 0], xmp=packet(GAINS))
    entries = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="{role}" Item:Length="{size}"/></rdf:li>'
        for role, size in (("Primary", 0), ("GainMap", len(gains)), ("MotionPhoto", len(CLIP)))
    )
    spaces = 'xmlns:Container="http://ns.google.com/photos/1.0/container/" xmlns:Item="http://ns.google.com/photos/1.0/container/item/"'
    marks = packet(
        f"{GAINS} {MOTION} {spaces}", f"<Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>"
    )
    Path("a.jpg").write_bytes(indexed(saved("JPEG", quality=95, xmp=marks), (0, gains)) + clip)
    return marks, gains


@pytest.mark.parametrize("task", ["denoise", "translate"])
def test_a_gain_map_and_a_clip_are_copied_and_still_indexed(task, denoiser):
    marks, gains = phone_photo()
    (outcome,) = ttc_tools.process(denoiser if task == "denoise" else random_model(TRANSLATOR, task), "a.jpg")
    data, image = outcome.output.read_bytes(), Image.open(outcome.output)
    main, second = image._getmp()[0xB002]
    assert (image.info["xmp"], outcome.messages) == (marks, ())
    assert data[main["Size"] :] == data[image.info["mpoffset"] + second["DataOffset"] :] == gains + CLIP
    assert psnr(image, NOISY) < 30


def test_no_xmp_announces_what_is_gone(through):
    phone_photo()
    left = Image.open(through("a.jpg", "b.png")).info["xmp"]
    assert b"secret" in left
    assert not any(word in left for word in (b"hdrgm", b"MotionPhoto", b"Directory"))
    assert "gain map" in through.notes
    assert "motion clip" in through.notes
    stripped = through("a.jpg", strip_metadata=True).read_bytes()
    assert (stripped.count(b"\xff\xd8"), stripped[-2:], b"secret" in stripped, b"MPF" in stripped) == (
        1,
        b"\xff\xd9",
        False,
        False,
    )
    phone_photo(clip=b"")
    left = Image.open(through("a.jpg")).info["xmp"]
    assert (b"MotionPhoto" in left, b"hdrgm:Version" in left, b'"GainMap"' in left) == (False, True, True)


def test_previews_are_processed_and_apples_gain_map_is_not(through):
    gains = saved("JPEG", NOISY[::2, ::2], xmp=packet(f'xmlns:a="a" a:AuxiliaryImageType="{APPLE_GAINS}"'))
    iptc = segment(0xED, b"Photoshop 3.0\0caption")
    Path("a.jpg").write_bytes(
        indexed(saved("JPEG", quality=95, extra=iptc), (0x010001, saved("JPEG", quality=95)), (0, gains))
    )
    output = through("a.jpg")
    image = Image.open(output)
    assert image.mpinfo[0xB002][1]["Attribute"]["MPType"].startswith("Large Thumbnail")
    assert [psnr(frame, CLEAN) > 26 for frame in ImageSequence.Iterator(image) if frame.width == 96] == [True, True]
    assert output.read_bytes().endswith(gains)
    assert iptc in output.read_bytes()


def test_a_stale_index_is_mended(through):
    second = saved("JPEG", quality=95)
    data = indexed(saved("JPEG", quality=95), (0x020002, second))
    Path("gone.jpg").write_bytes(data[: -len(second)])
    assert b"MPF" not in through("gone.jpg").read_bytes()
    assert "MPF" in through.notes
    at = data.index(b"\xff\xdb")
    Path("edited.jpg").write_bytes(data[:at] + segment(0xFE, b"an editor's comment") + data[at:])
    assert [psnr(frame, CLEAN) > 26 for frame in ImageSequence.Iterator(Image.open(through("edited.jpg")))] == [
        True
    ] * 2


def test_a_jpeg_coded_as_rgb_is_not_mislabelled(through):
    Image.fromarray(NOISY).save("a.jpg", keep_rgb=True, quality=95)
    assert psnr(Image.open(through("a.jpg")), CLEAN) > 26


SIGNED = packet('xmlns:dcterms="http://purl.org/dc/terms/" dcterms:provenance="self#jumbf=c2pa/x"')
SIGNED_FILES = {
    "a.jpg": lambda: saved(
        "JPEG", quality=95, xmp=SIGNED, extra=segment(0xEB, b"JP\0\1....jumbc2pa") + segment(0xEB, b"JP\0\1seal")
    ),
    "a.png": lambda: (
        (data := saved("PNG"))[:33]
        + chunk(b"caBX", b"seal")
        + chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + SIGNED)
        + data[33:]
    ),
    "a.tif": lambda: saved("TIFF", extratags=[(52545, 7, 8, b"sealseal", True), (700, "B", len(SIGNED), SIGNED, True)]),
    "a.avif": lambda: (
        saved("AVIF", quality=95, xmp=SIGNED)
        + box(b"uuid", bytes.fromhex("d8fec3d61b0e483c92975828877ec481") + b"seal")
    ),
}


@pytest.mark.parametrize("name", SIGNED_FILES)
def test_a_signature_is_dropped_and_named(name, through):
    Path(name).write_bytes(SIGNED_FILES[name]())
    data = through(name).read_bytes()
    assert (b"seal" in data, b"provenance" in data, b"secret" in data) == (False, False, True)
    assert "C2PA" in through.notes


def test_png_keeps_its_colour_codes_and_significant_bits_even_when_stripped(through):
    data, marks = (
        bytes(imagecodecs.png_encode(DEEP)),
        chunk(b"cICP", bytes([9, 16, 0, 1])) + chunk(b"sBIT", b"\x0c" * 3),
    )
    Path("a.png").write_bytes(data[:33] + marks + data[33:])
    for strip in (False, True):
        assert marks in through("a.png", strip_metadata=strip).read_bytes()
    assert b"nclx\0\x09\0\x10" in through("a.png", "b.avif").read_bytes()
    with pytest.raises(TtcError, match="HDR"):
        through("a.png", "b.jpg")


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("codes", [(12, 13), (9, 16)])
def test_avif_and_heic_keep_their_colour_codes_and_depth(codes, strip, through):
    Path("a.avif").write_bytes(
        imagecodecs.avif_encode(DEEP >> 6, 95, bitspersample=10, primaries=codes[0], transfer=codes[1])
    )
    names = ("color_primaries", "transfer_characteristics")
    pillow_heif.from_bytes("RGB;16", (96, 64), DEEP.tobytes()).save(
        "a.heic", quality=95, **dict(zip(names, codes, strict=True))
    )
    avif = through("a.avif", strip_metadata=strip).read_bytes()
    assert b"nclx" + struct.pack(">HH", *codes) in avif
    assert psnr(imagecodecs.avif_decode(avif) / 4, CLEAN) > 26
    heic = pillow_heif.open_heif(through("a.heic", strip_metadata=strip), convert_hdr_to_8bit=False)
    assert (tuple(heic.info["nclx_profile"][name] for name in names), heic.info["bit_depth"]) == (codes, 10)
    assert psnr(np.asarray(heic) / 256, CLEAN) > 26


def test_a_wide_gamut_named_by_codes_becomes_a_profile(through):
    Path("a.avif").write_bytes(imagecodecs.avif_encode(NOISY, 95, primaries=12, transfer=13))
    profile = Image.open(through("a.avif", "b.jpg")).info["icc_profile"]
    srgb = imagecodecs.cms_transform(
        np.uint8([[[200, 60, 50]]]), profile, imagecodecs.cms_profile("srgb"), colorspace="rgb", outcolorspace="rgb"
    )
    assert np.abs(srgb.ravel() - np.array([217, 42, 40])).max() <= 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiled_turned_heic_keeps_its_gain_map(orientation, through):
    container = Container.parse(saved("HEIF", NOISY[:63, :95], exif=exif(orientation), tile_size=64, icc_profile=ICC))
    gains = Container.parse(saved("HEIF", NOISY[..., 0]))
    item = gains.items[gains.primary]
    item.properties[Box(b"auxC", bytes(4) + APPLE_GAINS.encode() + b"\0")] = True
    container.references.append(Reference(b"auxl", container.free_number(), [container.primary]))
    container.items[container.free_number()] = item
    Path("a.heic").write_bytes(bytes(container))

    def opened(path):
        file = pillow_heif.open_heif(path)
        maps = [np.array(file.get_aux_image(number)) for number in file.info["aux"].get(APPLE_GAINS, ())]
        return np.array(file), maps, file.info

    (before, [old], _), (after, [new], info) = opened("a.heic"), opened(through("a.heic"))
    assert 20 < psnr(after, before.astype(float)) < 30
    assert np.array_equal(old, new)
    assert (info["icc_profile"], b"secret maker" in info["exif"]) == (ICC, True)
    bare, maps, info = opened(through("a.heic", strip_metadata=True))
    assert (psnr(bare, after.astype(float)) > 35, maps, info["exif"], info["icc_profile"]) == (True, [], None, ICC)


@pytest.mark.parametrize("name", ["AVIF", "HEIF"])
def test_alpha_in_avif_and_heic_is_exact(name, through):
    path = Path("a.avif" if name == "AVIF" else "a.heic")
    path.write_bytes(saved(name, np.dstack([NOISY, ALPHA]), exif=exif(6)))
    before, after = (read_picture(each).pages[0].pixels for each in (path, through(path)))
    assert np.array_equal(after[..., 3], before[..., 3])
    assert not np.array_equal(after, before)


def test_a_bmp_keeps_its_alpha_and_profile(through):
    pixels = np.dstack([NOISY[..., ::-1], ALPHA])[::-1].tobytes()
    header = struct.pack(
        "<IiiHHII16x4I4s48x3I4x",
        124,
        96,
        64,
        1,
        32,
        3,
        len(pixels),
        0xFF0000,
        0xFF00,
        0xFF,
        0xFF000000,
        b"DEBM",
        4,
        124 + len(pixels),
        len(ICC),
    )
    Path("a.bmp").write_bytes(struct.pack("<2sI4xI", b"BM", 138 + len(pixels) + len(ICC), 138) + header + pixels + ICC)
    output = through("a.bmp")
    assert np.array_equal(Image.open(output).getchannel("A"), ALPHA)
    assert psnr(Image.open(output).convert("RGB"), CLEAN) > 26
    assert read_picture(output).pages[0].icc == ICC


def test_a_big_tiff_keeps_its_exif(through):
    tags = Image.Exif()
    tags.load(exif(6))
    Image.fromarray(NOISY).save("a.tif", tiffinfo=tags, big_tiff=True)
    assert tifffile.TiffFile(through("a.tif")).pages[0].tags[34665].value["ISOSpeedRatings"] == 6400
    converted = Image.open(io.BytesIO(through("a.tif", "b.jpg").read_bytes()))
    assert (converted.size, converted.getexif().get_ifd(34665)[34855]) == ((64, 96), 6400)


def test_an_unknown_png_chunk_is_copied_only_if_its_name_allows(through):
    Path("a.png").write_bytes(
        (data := saved("PNG"))[:33] + chunk(b"prVt", b"safe") + chunk(b"prVT", b"index") + data[33:]
    )
    data = through("a.png").read_bytes()
    assert (b"prVtsafe" in data, b"prVTindex" in data) == (True, False)
    assert "prVT chunk was dropped" in through.notes


@pytest.mark.parametrize(("name", "kind"), [("a.heic", "HEIF"), ("a.jpg", "JPEG")])
def test_samsungs_record_of_its_clip_stays_true(name, kind, through):
    picture = saved(kind)
    record = b"MotionPhoto_Datampv2" + struct.pack(">II", len(picture) + 8, len(CLIP))
    Path(name).write_bytes(picture + box(b"mpvd", CLIP) + box(b"sefd", record + b"SEFT"))
    data = through(name, sigma=25).read_bytes()
    start, length = struct.unpack_from(">II", data, data.rfind(b"mpv2") + 4)
    assert start != len(picture) + 8
    assert data[start : start + length] == CLIP
