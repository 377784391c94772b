import struct
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from clips import UNEVEN, add_sound, clip, frames_of, pixels_of, sound_of
from samples import noisy, photo, psnr

import ttc_tools
from ttc_tools.batch import streaming
from ttc_tools.images.video.pixels import to_page, with_pixels

TRUTH = [photo("chelsea")[60:124, 120 + t : 216 + t] for t in range(7)]
NOISY = [noisy(frame, 15, seed) for seed, frame in enumerate(TRUTH)]
SEE_THROUGH = [np.dstack([frame, np.full(frame.shape[:2], 100, "u1")]) for frame in TRUTH[:2]]


def turned_with_sound(output, video):
    video.set_display_rotation(90)
    add_sound(output, video)


def copy_of(name, output=None, **options):
    """Return the outcome of taking no steps."""
    return ttc_tools.process(ttc_tools.load("denoise", "cpu"), name, output, steps=0, **options)[0]


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_BYTES", 1)


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv", "b.ts"])
@pytest.mark.parametrize(
    ("codec", "parameters"),
    [("x265", "log-level=none:master-display={}:max-cll=1000,400"), ("x264", "mastering-display={}:cll=1000,400")],
)
def test_hdr_mastering_data_is_kept(codec, parameters, output):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    clip("a.mp4", TRUTH[:2], f"lib{codec}", "yuv420p10le", **{f"{codec}-params": parameters.format(display)})
    assert copy_of("a.mp4", output).messages == ()
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(frames_of(output)[0].side_data[kind]) == bytes(frames_of("a.mp4")[0].side_data[kind])


@pytest.mark.parametrize("codec", ["ffv1", "libx264", "libx265", "libvpx-vp9"])
def test_a_containers_stereo_tag_is_kept_or_named(codec):
    clip("a.mkv", NOISY[:3], codec, more=lambda _, video: video.metadata.update(stereo_mode="left_right"))
    assert copy_of("a.mkv", "b.mkv", strip_metadata=True).messages == ()
    with av.open("b.mkv") as result:
        assert "stereo_3d" in result.streams.video[0].codec_context.coded_side_data
    assert psnr(pixels_of("b.mkv"), pixels_of("a.mkv")) > 28
    said = "its stereo layout tag was not kept" in copy_of("a.mkv", "b.avi").messages
    assert said != ("STEREO3D" in frames_of("b.avi")[0].side_data)


@pytest.mark.parametrize("fields", ["tff", "bff"])
@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [("a.mts", "libx264", "yuv420p"), ("a.mov", "prores_ks", "yuv422p10le"), ("a.ts", "mpeg2video", "yuv420p")],
)
def test_the_field_order_is_kept(name, codec, layout, fields, denoiser):
    def first_fields(path):
        graph = av.filter.Graph()
        frames = frames_of(path)
        source = graph.add_buffer(frames[0], time_base=frames[0].time_base)
        graph.link_nodes(source, graph.add("separatefields"), graph.add("buffersink"))
        graph.vpush(frames[1])
        rows, field = (frame.to_ndarray(format="gray") for frame in (frames[1], graph.vpull()))
        return frames[1].interlaced_frame, "tff" if psnr(field, rows[::2]) > psnr(field, rows[1::2]) else "bff"

    clip(name, NOISY[:3], codec, layout, fields=fields)
    assert first_fields(ttc_tools.process(denoiser, name)[0].output) == first_fields(name) == (True, fields)


@pytest.mark.parametrize("output", ["b.avi", "b.mkv", "b.mov", "b.m2ts", "b.webm"])
@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.ts"])
def test_another_container_has_the_same_rate_and_starts_at_once(name, output):
    clip(name, TRUTH, rate=Fraction(30000, 1001))
    copy_of(name, output)
    with av.open(output) as result:
        video = result.streams.video[0]
        assert float(video.guessed_rate) == pytest.approx(29.97, abs=0.05)
        times = sorted(
            float((packet.dts if "avi" in output else packet.pts) * packet.time_base)
            for packet in result.demux(video)
            if packet.size
        )
    start = times[0] if "ts" in output else 0  # A transport stream's clock starts anywhere.
    np.testing.assert_allclose(np.subtract(times, start), np.arange(7) / 29.97, atol=0.001)
    assert psnr(pixels_of(output), pixels_of(name)) > 30


def test_uneven_times_in_an_avi_are_said_to_move():
    assert "even times" in copy_of(clip("a.mkv", TRUTH, times=UNEVEN), "b.avi").messages[-1]
    assert len(frames_of("b.avi")) == len(TRUTH)


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv", "b.avi", "b.ts", "b.webm"])
def test_wide_pixels_keep_their_shape(output):
    clip("a.mov", TRUTH[:2], more=lambda _, video: setattr(video.codec_context, "sample_aspect_ratio", Fraction(4, 3)))
    with av.open(str(copy_of("a.mov", output).output)) as result:
        assert result.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_what_would_change_the_picture_is_refused(refused):
    clip("turned.mp4", TRUTH[:2], more=lambda _, video: video.set_display_rotation(90))
    clip("alpha.mov", SEE_THROUGH, "prores_ks", "yuva444p10le")
    clip("sound.mp4", TRUTH[:2], more=add_sound)
    clip("floats.mkv", TRUTH[:2], "ffv1", "gbrpf32le", level="4", strict="-2")
    refused("a .avi file cannot keep its rotation", "denoise", "turned.mp4", "-o", "b.avi")
    refused("a .ts file cannot keep its alpha", "denoise", "alpha.mov", "-o", "b.ts")
    refused("a .webm file cannot keep its sound", "denoise", "sound.mp4", "-o", "b.webm")
    refused("floating-point video", "denoise", "floats.mkv")
    assert not list(Path().glob("b.*"))


def test_noise_beyond_black_and_white_goes_and_the_levels_stay(denoiser):
    levels = np.repeat([14, 120, 240], 32) + np.zeros((64, 1))
    with av.open("a.mkv", "w") as output:
        video = output.add_stream("ffv1", 25, width=96, height=64, pix_fmt="yuv444p")
        planes = np.stack([noisy(levels, 4), *(noisy(levels * 0 + 128, 2, seed) for seed in (1, 2))])
        output.mux(video.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")) + video.encode(None))
    result = frames_of(ttc_tools.process(denoiser, "a.mkv")[0].output)[0].to_ndarray()
    assert np.std(result[0] - levels) < 1.2
    np.testing.assert_allclose(result.mean((1, 2)), planes.mean((1, 2)), atol=0.25)


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj422p", "yuv444p", "yuv420p10le"])
def test_the_way_through_rgb_adds_the_change_and_nothing_else(layout):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(TRUTH[0]), "rgb24").reformat(format=layout)
    frame.pts, frame.time_base = 0, Fraction(1, 25)
    page = to_page(frame, 0)
    result = with_pixels(frame, page, page.with_pixels(page.pixels + 3 * 256))
    before, after = (each.reformat(format="yuv444p16le").to_ndarray() / 256 for each in (frame, result))
    np.testing.assert_allclose(
        (after - before).mean((0, 1)), [3 * (219 / 255 if "j" in layout else 1), 0, 0], atol=0.05
    )


@pytest.mark.parametrize("layout", ["yuv444p", "yuvj444p", "yuva444p", "yuv444p10le", "gray", "gbrp"])
def test_rounding_to_a_frames_depth_shifts_no_colour(layout):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(TRUTH[0]) // 2 + 64, "rgb24").reformat(format=layout)
    frame.pts, frame.time_base = 0, Fraction(1, 25)
    page = to_page(frame, 0)
    changed = page.pixels.copy()
    changed[:, :48, :, :3] = changed[:, :48, :, :3] + np.random.default_rng(0).normal(0, 600, (48, 96, 1))
    result = to_page(with_pixels(frame, page, page.with_pixels(changed)), 0).pixels
    np.testing.assert_allclose(result.mean((0, 1, 2)) / 257, changed.mean((0, 1, 2)) / 257, atol=0.05)
    np.testing.assert_array_equal(result[:, 58:], page.pixels[:, 58:])


def test_a_palette_becomes_true_colour_without_loss():
    grey, palette = NOISY[0][..., 1].copy(), np.repeat(np.arange(256, dtype="u1")[:, None], 4, 1)
    palette[:, 0] = 255
    with av.open("a.avi", "w") as output:
        video = output.add_stream("rawvideo", 25, width=96, height=64, pix_fmt="pal8")
        output.mux(video.encode(av.VideoFrame.from_ndarray((grey, palette), "pal8")))
    assert np.array_equal(frames_of(copy_of("a.avi").output)[0].to_ndarray(format="rgb24")[..., 0], grey)


@pytest.mark.parametrize("share", [0.5, 0.97])
@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.webm", "a.avi"])
def test_a_cut_clip_is_refused(name, share, refused):
    whole = Path(clip(name, NOISY, "libvpx-vp9" if "webm" in name else "libx264")).read_bytes()
    Path(name).write_bytes(whole[: int(len(whole) * share)])
    refused(f"cannot process {name}", "denoise", name)
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_live_recording_states_no_length_and_is_taken():
    whole = Path(clip("a.mkv", TRUTH)).read_bytes()
    at = whole.index(bytes.fromhex("18538067")) + 4
    Path("a.mkv").write_bytes(whole[:at] + b"\1" + b"\xff" * 7 + whole[at + 8 :])
    assert len(frames_of(copy_of("a.mkv").output)) == len(TRUTH)


def _add_location(output, video, codec):
    output.metadata["location"] = video.metadata["comment"] = "+12.3456+002.2945/"
    text = output.add_mux_stream(codec, time_base=Fraction(1, 1000))
    packet = av.Packet(b"\0\x11" * (codec == "mov_text") + b"latitude: 12.3456")
    packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = text, Fraction(1, 1000), 0, 0, 40
    output.mux(packet)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mov_text"), ("a.mkv", "subrip")])
def test_stripping_takes_the_location_out_of_tags_and_subtitles(name, codec):
    clip(name, TRUTH[:2], more=partial(_add_location, codec=codec))
    assert b"latitude: 12.3456" in copy_of(name).output.read_bytes()
    stripped = copy_of(name, f"b{name}", strip_metadata=True)
    assert b"12.345" not in stripped.output.read_bytes()
    assert "subtitles were dropped" in stripped.messages[0]


def test_a_camcorders_data_in_each_frame_is_kept_unless_stripped():
    clip("plain.ts", TRUTH[:3])
    with av.open("plain.ts") as source, av.open("a.mts", "w", "mpegts") as output:
        video = output.add_stream_from_template(source.streams.video[0])
        message = b"\0\0\0\1\6\5\x1b" + bytes(range(1, 17)) + b"MDPM12.3456\x80"
        for old in source.demux():
            if old.size:  # The message follows the delimiter that opens each frame.
                packet = av.Packet(bytes(old)[:6] + message + bytes(old)[6:].replace(b"\xdcE\xe9\xbd", b"none"))
                packet.stream, packet.time_base, packet.pts, packet.dts = video, old.time_base, old.pts, old.dts
                output.mux(packet)
    assert copy_of("a.mts", "b.mp4").output.read_bytes().count(b"MDPM12.3456") == 3
    assert b"12.3456" not in copy_of("a.mts", "c.mp4", strip_metadata=True).output.read_bytes()


def test_xmp_is_kept_or_named_and_so_is_a_makers_data():
    def box(kind, content):
        return struct.pack(">I4s", 8 + len(content), kind) + content

    xmp = box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + b"<x:xmpmeta>heron</x:xmpmeta>")
    Path("a.mp4").write_bytes(Path(clip("a.mp4", TRUTH[:2])).read_bytes() + xmp + box(b"CNTH", b"thumbnail"))
    assert copy_of("a.mp4", "b.mov").messages == ("its maker's data (CNTH) was not kept",)
    assert Path("b.mov").read_bytes().endswith(xmp)
    assert "its XMP was not kept" in copy_of("a.mp4", "b.mkv").messages
    assert b"heron" not in copy_of("a.mp4", "c.mp4", strip_metadata=True).output.read_bytes()


def test_a_timecode_and_fonts_are_kept():
    clip("a.mov", TRUTH[:2], more=lambda _, video: video.metadata.update(timecode="01:02:03:04"))
    clip("a.mkv", TRUTH[:2], more=lambda output, _: output.add_attachment("a.ttf", "font/ttf", b"glyphs"))
    assert copy_of("a.mov", "b.mov").messages == copy_of("a.mkv", "b.mkv").messages == ()
    with av.open("b.mov") as first, av.open("b.mkv") as second:
        assert first.streams.data[0].metadata["timecode"] == "01:02:03:04"
        assert second.streams.attachments[0].data == b"glyphs"


def test_chapters_are_kept_with_no_false_note():
    chapter = {"id": 0, "start": 0, "end": 40, "time_base": Fraction(1, 1000), "metadata": {"title": "One"}}
    assert copy_of(clip("a.mp4", TRUTH[:2], more=lambda output, _: output.set_chapters([chapter]))).messages == ()
    with av.open("a_denoised.mp4") as result:
        assert result.chapters()[0]["metadata"]["title"] == "One"


def test_a_sound_track_that_is_announced_and_empty_is_left_out():
    clip("a.ts", TRUTH[:2], more=lambda output, _: output.add_stream("ac3", 48000))
    assert copy_of("a.ts").messages == ("its audio track was not kept",)


def test_a_clip_can_replace_itself(ttc):
    clip("a.mkv", NOISY[:2], "ffv1")
    assert ttc("denoise", "a.mkv", "-o", "a.mkv", "--overwrite").code == 0
    assert psnr(pixels_of("a.mkv"), TRUTH[:2]) > 30


def test_a_title_that_is_not_utf8_does_not_stop_a_clip(ttc):
    clip("a.avi", TRUTH[:2], "ffv1")
    Path("a.avi").write_bytes(Path("a.avi").read_bytes().replace(b"A cat", b"Caf\xe9s"))
    assert ttc("denoise", "a.avi").code == 0
    assert b"Caf\xe9s" in Path("a_denoised.avi").read_bytes()


def test_a_clip_keeps_its_timing_rotation_colour_tags_and_sound(ttc):
    clip("a.mp4", NOISY, times=UNEVEN, more=turned_with_sound)
    assert ttc("denoise", "a.mp4").out == "a_denoised.mp4\n"
    facts = [
        [(f.time, f.rotation, f.colorspace, f.color_primaries, f.color_trc, f.color_range) for f in frames_of(name)]
        for name in ("a.mp4", "a_denoised.mp4")
    ]
    assert facts[0] == facts[1]
    assert facts[1][3][:3] == (0.13, 90, 1)
    assert sound_of("a_denoised.mp4") == sound_of("a.mp4")
    before, after = pixels_of("a.mp4"), pixels_of("a_denoised.mp4")
    assert psnr(after, TRUTH) > psnr(before, TRUTH) + 4
    np.testing.assert_allclose(after.mean((0, 1, 2)), before.mean((0, 1, 2)), atol=0.5)
    assert b"A cat" in Path("a_denoised.mp4").read_bytes()
    assert ttc("denoise", "a.mp4", "-o", "b.mkv", "--strip-metadata", "--steps", 1).code == 0
    assert b"A cat" not in Path("b.mkv").read_bytes()


def test_the_estimate_moves_smoothly(denoiser):
    clip("a.mkv", [noisy(frame, 12 + 6 * (t % 2), t) for t, frame in enumerate(TRUTH)], "ffv1", "yuv444p10le")
    (outcome,) = ttc_tools.process(denoiser, "a.mkv")
    assert len(outcome.noise) == len(TRUTH)
    assert np.abs(np.diff(outcome.noise)).max() < 1.5 * 4 < min(outcome.noise) / 4
    assert frames_of(outcome.output)[0].format.name == "yuv444p10le"


@pytest.mark.parametrize(
    ("codec", "layout", "name"), [("ffv1", "yuv420p", "a.mkv"), ("ffv1", "gray", "a.avi"), ("png", "rgb24", "a.mov")]
)
def test_frames_that_are_left_alone_lose_nothing_to_the_way_through_rgb(codec, layout, name, denoiser):
    clip(name, [frame[:63, :95] for frame in TRUTH[:2]], codec, layout)
    assert np.array_equal(pixels_of(ttc_tools.process(denoiser, name, strength=0)[0].output), pixels_of(name))


def test_paint_stays_on_the_scene_from_one_window_to_the_next():
    clip("a.mkv", TRUTH[:4], "ffv1", "yuv444p")
    result = pixels_of(ttc_tools.process(ttc_tools.load("monet", "cpu"), "a.mkv")[0].output)
    assert psnr(result, TRUTH[:4]) < 30
    assert np.abs(result[1:, 8:-8, 8:-9] - result[:-1, 8:-8, 9:-8]).mean() < 2.5


def test_what_is_wrong_with_a_clip_is_said_and_leaves_nothing(refused, ttc):
    clip("a.mp4", TRUTH)
    Path("b.mp4").write_bytes(Path("a.mp4").read_bytes()[:3000])
    Path("c.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    refused("cannot process b.mp4", "denoise", "b.mp4")
    refused("cannot process c.mp4", "denoise", "c.mp4")
    refused("cannot write a video as", "denoise", "a.mp4", "-o", "a.png")
    refused("not made of videos", "denoise", "a.mp4", "--residual", "r.tif")
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "b.mp4", "c.mp4"]
