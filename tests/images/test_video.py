from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from samples import noisy, photo, psnr

import ttc_tools
from ttc_tools import streaming

TRUTH = [photo("chelsea")[60:124, 120 + t : 216 + t] for t in range(7)]
TIMES = [0, 40, 80, 130, 160, 240, 280]


def clip(path, frames, codec="libx264", layout="yuv420p", sound=False, **options):
    with av.open(path, "w") as output:
        output.metadata["title"] = "A cat"
        options |= {"crf": "2"} if "lib" in codec else {}
        video = output.add_stream(
            codec, 25, options, width=frames[0].shape[1], height=frames[0].shape[0], pix_fmt=layout
        )
        context = video.codec_context
        context.time_base, context.colorspace, context.color_primaries, context.color_trc = Fraction(1, 1000), 1, 1, 1
        if sound:
            video.set_display_rotation(90)
            audio, wave = output.add_stream("aac", 8000, layout="mono"), np.sin(np.arange(2400, dtype="f4"))[None]
            samples = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            samples.rate, samples.pts = 8000, 0
            output.mux(audio.encode(samples) + audio.encode(None))
        for pixels, time in zip(frames, TIMES, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=layout, dst_colorspace="ITU709")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(video.encode(frame))
        output.mux(video.encode(None))


def frames_of(path):
    with av.open(str(path)) as source:
        return list(source.decode(video=0))


def pixels_of(path):
    return np.stack([frame.to_ndarray(format="rgb48le") / 257 for frame in frames_of(path)])


def sound_of(path):
    with av.open(path) as source:
        return [(packet.pts, bytes(packet)) for packet in source.demux(audio=0)]


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_BYTES", 1)


def test_hdr_mastering_data_is_not_dropped_in_silence(ttc):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    clip("a.mp4", TRUTH[:2], "libx265", "yuv420p10le", **{"x265-params": f"log-level=none:master-display={display}"})
    assert "its HDR mastering data was not kept" in ttc("denoise", "a.mp4").err
    assert frames_of("a_denoised.mp4")[0].side_data.get("MASTERING_DISPLAY_METADATA") is None


def test_a_title_that_is_not_utf8_does_not_stop_a_clip(ttc):
    clip("a.avi", TRUTH[:2], "ffv1")
    Path("a.avi").write_bytes(Path("a.avi").read_bytes().replace(b"A cat", b"Caf\xe9s"))
    assert ttc("denoise", "a.avi").code == 0
    assert b"Caf\xe9s" in Path("a_denoised.avi").read_bytes()


def test_a_clip_keeps_its_timing_rotation_colour_tags_and_sound(ttc):
    clip("a.mp4", [noisy(frame, 15, seed) for seed, frame in enumerate(TRUTH)], sound=True)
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
