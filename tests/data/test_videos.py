"""Frames come as a player shows them, and a written video plays as its source does."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from treadle.data.sources import videos

ORANGE = (230, 120, 30)


def encode(name, frames, layout="yuv420p", options=None, **settings):
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", rate=25, options=options or {})
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, layout
        for setting, value in settings.items():
            setattr(stream.codec_context, setting, value)
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def greys(count):
    return [av.VideoFrame.from_image(Image.new("RGB", (64, 48), (20 * number,) * 3)) for number in range(count)]


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv", "ts"])
def test_frames_come_in_order_with_their_times(suffix):
    path = encode(f"a.{suffix}", greys(12), options={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    frames = list(videos.timed_frames(path, 10**6))
    assert [frame.time for frame in frames] == pytest.approx([number / 25 for number in range(12)])
    assert [round(frame.picture.getpixel((9, 9))[0] / 20) for frame in frames] == list(range(12))


def test_pixels_that_are_not_square():
    path = encode("a.mp4", greys(2), sample_aspect_ratio=Fraction(2))
    assert {frame.picture.size for frame in videos.timed_frames(path, 10**6)} == {(128, 48)}


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv"])
def test_a_written_video_has_its_sources_length_and_states_its_colours(suffix, every):
    source = encode(f"a.{suffix}", greys(12))
    with videos.timed_writer(Path("b.mp4"), videos.frame_rate(source) / every, videos.duration(source)) as show:
        for frame in videos.timed_frames(source, 10**6, every):
            show(Image.new("RGB", (64, 48), ORANGE), frame.time)
    with av.open("b.mp4") as container:
        assert container.duration / av.time_base == pytest.approx(12 / 25, abs=0.002)
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 1)
    luma = 16 + 219 * np.dot(ORANGE, [0.2126, 0.7152, 0.0722]) / 255
    assert frame.to_ndarray()[9, 9] == pytest.approx(luma, abs=2)
    assert next(videos.timed_frames(Path("b.mp4"), 10**6)).picture.getpixel((9, 9)) == pytest.approx(ORANGE, abs=4)


@pytest.mark.parametrize(("curve", "grey_card", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_is_tone_mapped(curve, grey_card, white):
    """The levels are those of ITU-R BT.2408, which puts a grey card at 26 of white's 203 nits."""
    frames = []
    for level in (grey_card, white, 1):
        planes = np.full((48, 64, 3), 512, np.uint16)
        planes[..., 0] = round(64 + 876 * level)
        frames.append(av.VideoFrame.from_ndarray(planes << 6, "yuv444p16le", channel_last=True))
    path = encode("a.mp4", frames, layout="yuv420p10le", color_trc=curve, color_primaries=9, colorspace=9)
    grey, light, peak = (frame.picture.getpixel((9, 9))[1] for frame in videos.timed_frames(path, 10**6))
    assert grey == pytest.approx(255 * (1.055 * (26 / 203) ** (1 / 2.4) - 0.055), abs=4)
    assert 240 < light < peak == 255
