"""Reading and writing video files through PyAV, a frame at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from treadle import files
from treadle.data.sources.images import DamagedImageError, open_file
from treadle.errors import UserError

# A list, because a playlist or a concat script under a video's name would have FFmpeg open other files.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc"
USUAL_RATE = 25
TICK = Fraction(1, 90_000)  # MPEG's clock, on which the usual rates fall exactly.


class Frame(NamedTuple):
    """`number` counts from 0, and `time` is in seconds from the first frame."""

    number: int
    time: float
    picture: Image.Image


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open the container and its first video stream. Any failure to decode inside is a `DamagedImageError`."""
    try:
        with (
            open_file(path) as file,
            av.open(
                file, "r", container_options={"format_whitelist": CONTAINERS}, metadata_errors="ignore"
            ) as container,
        ):
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DamagedImageError("it has no video that can be read")
            yield container, container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise DamagedImageError(f"damaged ({error.strerror or error})") from None


def frame_times(path: Path) -> np.ndarray:
    """Read when each frame is shown, without decoding any. The header's own count is often wrong, and is not used."""
    with _open_video(path) as (container, stream):
        times = []
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise DamagedImageError("damaged (it is cut short)")
            if packet.size and not packet.is_discard:
                times.append(packet.pts)
    if not times:
        raise DamagedImageError("it has no frames")
    return np.arange(len(times)) if None in times else np.sort(times)


def frame_rate(path: Path) -> Fraction:
    with _open_video(path) as (_, stream):
        return Fraction(stream.average_rate or USUAL_RATE)


def decode_frames(path: Path, max_pixels: int) -> Iterator[av.VideoFrame]:
    with _open_video(path) as (container, stream):
        if stream.width * stream.height > max_pixels:
            raise UserError(f"{path} has more than {max_pixels:,} pixels. Shrink or remove it, or raise --max-pixels.")
        yield from container.decode(stream)


def timed_frames(path: Path, max_pixels: int, every: int = 1) -> Iterator[Frame]:
    """Decode each frame with its time.

    A frame whose time is missing, or is not after the last one's, comes one usual step later.
    """
    step, start, time = float(1 / frame_rate(path)), 0.0, None
    for number, frame in enumerate(decode_frames(path, max_pixels)):
        if time is None:
            start, time = frame.time or 0.0, 0.0
        else:
            stated = (frame.time or start) - start
            time = stated if stated > time else time + step
        if number % every == 0:
            yield Frame(number, round(time, 6), upright(frame))
    if time is None:
        raise DamagedImageError("it has no frames")


def upright(frame: av.VideoFrame) -> Image.Image:
    """Return the frame, turned as a phone's rotation tag says."""
    # PyAV would keep a pool of threads, for which a forked worker waits for ever.
    pixels = frame.to_ndarray(format="rgb24", threads=1)
    return Image.fromarray(np.rot90(pixels, round(frame.rotation / 90)))


def write(path: Path, frames: Iterable[Image.Image], rate: float = USUAL_RATE, lossless: bool = False) -> None:
    """Write frames as h.264 in MP4, or FFV1 in AVI. The same frames give the same bytes."""
    with _encoder(path, Fraction(max(1, round(rate))), lossless) as encode:
        for frame in frames:
            encode(frame, None)


def timed_writer(path: Path, rate: Fraction) -> AbstractContextManager[Callable[[Image.Image, float], None]]:
    """Open a video to write.

    Gives a function that adds a picture at its time in seconds, to a file that browsers play.
    """
    return _encoder(path, rate, preset="veryfast")  # The usual preset would take longer than most models.


@contextmanager
def _encoder(
    path: Path, rate: Fraction, lossless: bool = False, **settings: str
) -> Iterator[Callable[[Image.Image, float | None], None]]:
    kind, codec, layout = ("avi", "ffv1", "bgr0") if lossless else ("mp4", "libx264", "yuv420p")
    with files.replacing(path) as file, av.open(file, "w", kind, {"fflags": "+bitexact"}) as container:
        stream: Any = container.add_stream(codec, rate=rate, options=settings)

        def encode(picture: Image.Image, time: float | None) -> None:
            if not stream.codec_context.is_open:
                # H.264 takes only even sides, so an odd one gains a black line.
                stream.width, stream.height, stream.pix_fmt = *(side + side % 2 for side in picture.size), layout
                stream.codec_context.time_base = 1 / rate if time is None else TICK
            frame = av.VideoFrame.from_ndarray(
                np.asarray(picture.convert("RGB").crop((0, 0, stream.width, stream.height)))
            )
            if time is not None:
                frame.pts, frame.time_base = round(time / TICK), TICK
            container.mux(stream.encode(frame))

        yield encode
        container.mux(stream.encode())
