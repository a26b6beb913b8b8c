import multiprocessing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from treadle.data.sources import videos
from treadle.data.sources.clips import clip_at, clips_under
from treadle.data.sources.images import DamagedImageError, Decoder

DECODER = Decoder(10**6)


def greys(levels, size=(32, 16)):
    return [Image.new("RGB", size, (level,) * 3) for level in levels]


def levels_of(frames):
    return [round(np.mean(frame) / 10) * 10 for frame in frames]


def encode(path, frames, times=None, rotation=0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", rate=100)
        stream.width, stream.height = frames[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for time, picture in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = time, Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return clip_at(Path(path))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_a_video_gives_the_frames_asked_for(suffix):
    clip = encode(f"a{suffix}", greys(range(0, 200, 10)))
    assert len(clip) == 20
    assert levels_of(clip.frames([0, 3, 3, 19], DECODER)) == [0, 30, 30, 190]


def test_a_variable_rate_is_sampled_by_time():
    clip = encode("a.mp4", greys([0, 50, 100, 150, 200]), times=[0, 4, 8, 25, 40])
    assert levels_of(clip.frames(range(5), DECODER)) == [0, 100, 100, 150, 200]
    assert levels_of(clip.every_frame(DECODER)) == [0, 50, 100, 150, 200]


def test_a_phones_rotation_tag_is_applied():
    (sideways,) = greys([0])
    sideways.paste("white", (0, 0, 16, 16))
    clip = encode("a.mp4", [sideways], rotation=-90)  # Clockwise, so the left half goes to the top.
    (frame,) = clip.frames([0], DECODER)
    assert clip.facts(DECODER)[1:3] == frame.size == (16, 32)
    assert np.mean(np.asarray(frame)[:16]) > 240


def test_a_wrong_count_in_the_header_is_not_believed():
    videos.write(path := Path("a.avi"), greys([10, 20, 30]), lossless=True)
    content = bytearray(path.read_bytes())
    content[content.index(b"strh") + 40] = content[content.index(b"avih") + 24] = 99
    path.write_bytes(content)
    assert len(clip_at(path)) == 3


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-900], lambda content: content[40:]])
def test_damage_is_found(damage):
    noise = np.random.default_rng(0).integers(256, size=(9, 32, 32, 3), dtype=np.uint8)
    encode("a.mp4", list(map(Image.fromarray, noise)), movflags="faststart")
    Path("a.mp4").write_bytes(damage(Path("a.mp4").read_bytes()))
    with pytest.raises(DamagedImageError):
        list(clip_at(Path("a.mp4")).frames([0], DECODER))


def test_a_script_under_a_videos_name_opens_no_other_file():
    encode("other.mp4", greys([10]))
    Path("a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(DamagedImageError):
        len(clip_at(Path("a.mp4")))


def test_a_video_past_the_pixel_limit_is_refused():
    with pytest.raises(DamagedImageError, match="--max-pixels"):
        encode("a.mp4", greys([10])).facts(Decoder(100))


@pytest.mark.parametrize(("pattern", "first"), [("img_{:05}.png", 1), ("{}.png", 0), ("Frame {}.PNG", 1)])
def test_frames_are_in_order_of_number(pattern, first):
    Path("clip").mkdir()
    for number, frame in enumerate(greys(range(0, 120, 10)), first):
        frame.save(Path("clip", pattern.format(number)))
    assert levels_of(clip_at(Path("clip")).every_frame(DECODER)) == list(range(0, 120, 10))


@pytest.mark.parametrize("pattern", ["flow_{}_00001.png", "{}_1.png", "flow_{}/1.png"])
def test_flow_beside_frames_is_a_stream_of_its_own(pattern):
    for name, level in {"img_1.png": 10, pattern.format("x"): 20, pattern.format("y"): 30}.items():
        Path("a/clip", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(Path("a/clip", name))
    Image.new("L", (4, 4)).save("a/thumbnail.png")
    assert list(clips_under(Path("a"))) == [Path("a/clip")]
    streams = [clip_at(Path("a/clip"), prefers_flow) for prefers_flow in (False, True)]
    assert [(clip.is_flow, next(clip.every_frame(DECODER)).getpixel((0, 0))[:2]) for clip in streams] == [
        (False, (10, 10)),
        (True, (20, 30)),
    ]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_decodes_after_its_parent_has():
    videos.write(Path("clip.mp4"), greys([0, 100], size=(128, 128)))

    def decode():
        assert levels_of(clip_at(Path("clip.mp4")).every_frame(DECODER)) == [0, 100]

    decode()
    worker = multiprocessing.get_context("fork").Process(target=decode, daemon=True)
    worker.start()
    worker.join(timeout=60)
    assert worker.exitcode == 0
