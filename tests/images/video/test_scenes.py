"""Parts of a clip: the seconds that a user asks for, and scenes with and without noise."""

import av
import numpy as np
import pytest
from clips import add_sound, clip, frames_of, pixels_of
from PIL import Image
from samples import noisy, photo, psnr

import ttc_tools
from ttc_tools.cli import output
from ttc_tools.transport.stack import Stack

CAT = photo("chelsea")[60:188, 120:280]


def add_long_sound(container, video):
    """Add four seconds of silence, with a tone from 2.2 to 2.4 s."""
    audio, times = container.add_stream("aac", 48000, layout="mono"), np.arange(192000, dtype="f4") / 48000
    samples = av.AudioFrame.from_ndarray((np.sin(5000 * times) * (abs(times - 2.3) < 0.1))[None], "fltp", "mono")
    samples.rate, samples.pts = 48000, 0
    container.mux(audio.encode(samples) + audio.encode(None))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_an_excerpt_has_its_own_frames_and_their_sound(name, denoiser):
    frames = [np.full((32, 32, 3), 20 + 2 * time, np.uint8) for time in range(100)]
    clip(name, frames, more=add_long_sound, g="12", crf="2")
    result = ttc_tools.process(denoiser, name, steps=0, start=2, duration=0.6)[0].output
    shown = np.rint((pixels_of(result).mean((1, 2, 3)) - 20) / 2)
    assert (len(shown), shown[0], shown[-1] - shown[0]) == pytest.approx((15, 50, 14), abs=1)
    with av.open(str(result)) as source:
        sound = list(source.decode(audio=0))
    loud = [each.time - frames_of(result)[0].time for each in sound if abs(each.to_ndarray()).max() > 0.5]
    assert (loud[0], loud[-1], sum(each.samples for each in sound) / 48000) == pytest.approx((0.2, 0.4, 0.6), abs=0.05)


def test_an_excerpt_that_makes_no_sense_is_refused(refused):
    clip("a.mp4", [CAT] * 3, more=add_sound)
    Image.fromarray(CAT).save("a.png")
    refused("no frames in that time", "denoise", "a.mp4", "--start", 9)
    refused("duration must be", "translate", "a.mp4", "--duration", 0)
    refused("start must be", "denoise", "a.mp4", "--start", "nan")
    refused("only for videos", "denoise", "a.png", "--duration", 1)


def test_progress_gives_the_rate_and_the_time_left(ttc, monkeypatch):
    monkeypatch.setattr(output, "_LOG_SECONDS", 0)
    lines = ttc("denoise", clip("a.mp4", [CAT] * 4), "--steps", 0).err.splitlines()
    assert any(" and 50%, " in line and " frames a second, 0:0" in line for line in lines)


def test_a_noisy_scene_takes_one_pass_of_the_critics_and_a_clean_one_none(denoiser, monkeypatch):
    passed, path = [], Stack.path
    monkeypatch.setattr(Stack, "path", lambda stack, x, *rest: passed.append(len(x)) or path(stack, x, *rest))
    clean = np.asarray(Image.fromarray(photo("coffee")).reduce(2))[40:168, 80:240]  # At full size it has grain.
    clip("a.mkv", [clean] * 5 + [noisy(CAT, 15, seed) for seed in range(4)], "ffv1", "bgr0")
    (outcome,) = ttc_tools.process(denoiser, "a.mkv")
    assert (sum(passed), [bool(each) for each in outcome.noise]) == (4, [False] * 5 + [True] * 4)
    assert min(psnr(frame, CAT) for frame in pixels_of(outcome.output)[5:]) > 32


def test_noise_that_a_codec_leaves_in_some_frames_only_is_removed_from_all(denoiser):
    clip("a.mp4", [noisy(CAT, 12, seed) for seed in range(16)], crf="23")
    (outcome,) = ttc_tools.process(denoiser, "a.mp4")
    assert max(outcome.noise) < 1.5 * min(outcome.noise)
    assert psnr(pixels_of(outcome.output), CAT) > psnr(pixels_of("a.mp4"), CAT) + 1
