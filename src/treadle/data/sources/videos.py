"""Reading and writing video files through PyAV, a frame at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange
from PIL import Image

from treadle import files
from treadle.data.sources import tone_mapping
from treadle.data.sources.images import DamagedImageError, open_file, require_size

# A list, because a playlist or a concat script under a video's name would have FFmpeg open other files.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc"
# These store only when each frame is decoded. Frames are shown at those times, but in the decoder's order.
WITHOUT_DISPLAY_TIMES = ("avi", "asf")
USUAL_RATE = 25
BT709 = 1
LONGEST_LAST_FRAME = 25  # In usual steps. A video that ends before that was damaged or stopped.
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


@dataclass(frozen=True)
class DecodedFrame:
    """A frame whose pixels are converted only when asked for. `pixel_shape` is a pixel's width over its height."""

    frame: av.VideoFrame
    time: float | None
    pixel_shape: Fraction

    def picture(self) -> Image.Image:
        """Return the frame as a player shows it: with square pixels, in sRGB, and turned as a phone's tag says."""
        frame = self.frame
        is_hdr = frame.color_trc in tone_mapping.CURVES
        width = max(1, round(frame.width * self.pixel_shape))
        # PyAV would keep a pool of threads, for which a forked worker waits for ever.
        pixels = frame.to_ndarray(format="rgb48le" if is_hdr else "rgb24", width=width, threads=1)
        pixels = tone_mapping.to_srgb(pixels, frame.color_trc) if is_hdr else pixels
        return Image.fromarray(np.rot90(pixels, round(frame.rotation / 90)))


def decode_frames(path: Path, max_pixels: int) -> Iterator[DecodedFrame]:
    with _open_video(path) as (container, stream):
        pixel_shape = Fraction(stream.sample_aspect_ratio or 1)
        require_size((math.ceil(stream.width * max(1, pixel_shape)), stream.height), max_pixels)
        waiting: deque[int | None] = deque()
        for packet in container.demux(stream):
            if packet.size and container.format.name in WITHOUT_DISPLAY_TIMES:
                waiting.append(packet.dts)
            for frame in packet.decode():
                ticks = waiting.popleft() if waiting else frame.pts
                yield DecodedFrame(frame, None if ticks is None else float(ticks * stream.time_base), pixel_shape)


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
            yield Frame(number, round(time, 6), frame.picture())
    if time is None:
        raise DamagedImageError("it has no frames")


def duration(path: Path) -> float | None:
    """Read how long a video plays, from its packets."""
    start, end = math.inf, -math.inf
    with suppress(DamagedImageError), _open_video(path) as (container, stream):
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard and packet.pts is not None:
                start = min(start, packet.pts * stream.time_base)
                end = max(end, (packet.pts + (packet.duration or 0)) * stream.time_base)
    return float(end - start) if start < end else None


def write(path: Path, frames: Iterable[Image.Image], rate: float = USUAL_RATE, lossless: bool = False) -> None:
    """Write frames as h.264 in MP4, or FFV1 in AVI. The same frames give the same bytes."""
    with _encoder(path, Fraction(max(1, round(rate))), lossless) as encode:
        for frame in frames:
            encode(frame, None)


def timed_writer(
    path: Path, rate: Fraction, seconds: float | None = None
) -> AbstractContextManager[Callable[[Image.Image, float], None]]:
    """Open a file that browsers play, and give a function that adds a picture at its time in seconds.

    The last picture stays until `seconds`, if that is near.
    """
    return _encoder(path, rate, seconds=seconds, preset="veryfast")  # The usual preset takes longer than most models.


@contextmanager
def _encoder(
    path: Path, rate: Fraction, lossless: bool = False, seconds: float | None = None, **settings: str
) -> Iterator[Callable[[Image.Image, float | None], None]]:
    kind, codec, layout = ("avi", "ffv1", "bgr0") if lossless else ("mp4", "libx264", "yuv420p")
    # Without B-frames, packets leave in the order of their times, and the last one sets the length.
    options = settings if lossless else settings | {"bf": "0"}
    with files.replacing(path) as file, av.open(file, "w", kind, {"fflags": "+bitexact"}) as container:
        stream: Any = container.add_stream(codec, rate=rate, options=options)

        def mux(packets: Iterable[Any]) -> None:
            for packet in packets:
                if packet.time_base == TICK and packet.pts is not None:
                    left = round(seconds / TICK) - packet.pts if seconds else 0
                    usual = round(1 / rate / TICK)
                    packet.duration = left if 0 < left <= LONGEST_LAST_FRAME * usual else usual
                container.mux(packet)

        def encode(picture: Image.Image, time: float | None) -> None:
            context = stream.codec_context
            if not context.is_open:
                # H.264 takes only even sides, so an odd one gains a black line.
                stream.width, stream.height, stream.pix_fmt = *(side + side % 2 for side in picture.size), layout
                context.time_base = 1 / rate if time is None else TICK
                if not lossless:  # A player would guess the colour space from the size.
                    context.colorspace = context.color_primaries = context.color_trc = BT709
                    context.color_range = ColorRange.MPEG
            if max(abs(picture.width - stream.width), abs(picture.height - stream.height)) > 1:
                picture = picture.resize((stream.width, stream.height))  # A camera may come back at another size.
            pixels = np.asarray(picture.convert("RGB").crop((0, 0, stream.width, stream.height)))
            frame = av.VideoFrame.from_ndarray(pixels)
            if not lossless:
                frame = frame.reformat(format=layout, dst_colorspace="ITU709", dst_color_range="MPEG", threads=1)
            if time is not None:
                frame.pts, frame.time_base = round(time / TICK), TICK
            mux(stream.encode(frame))

        yield encode
        mux(stream.encode())
