"""Reading and writing video files through PyAV, a frame at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from treadle import files
from treadle.data.sources.images import DamagedImageError, open_file
from treadle.errors import UserError

# A list, because a playlist or a concat script under a video's name would have FFmpeg open other files.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc"
USUAL_RATE = 25


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its first video stream. Any failure to decode inside is a `DamagedImageError`."""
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
    """When each frame is shown, without decoding any. The header's own count is often wrong, and is not used."""
    with _opened(path) as (container, stream):
        times = []
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise DamagedImageError("damaged (it is cut short)")
            if packet.size and not packet.is_discard:
                times.append(packet.pts)
    if not times:
        raise DamagedImageError("it has no frames")
    return np.arange(len(times)) if None in times else np.sort(times)


def frame_rate(path: Path) -> float:
    with _opened(path) as (_, stream):
        return float(stream.average_rate or USUAL_RATE)


def decoded(path: Path, max_pixels: int) -> Iterator[av.VideoFrame]:
    with _opened(path) as (container, stream):
        if stream.width * stream.height > max_pixels:
            raise UserError(f"{path} has more than {max_pixels:,} pixels. Shrink or remove it, or raise --max-pixels.")
        yield from container.decode(stream)


def upright(frame: av.VideoFrame) -> Image.Image:
    """Turned as a phone's rotation tag says."""
    # PyAV would keep a pool of threads, for which a forked worker waits for ever.
    pixels = frame.to_ndarray(format="rgb24", threads=1)
    return Image.fromarray(np.rot90(pixels, round(frame.rotation / 90)))


def write(path: Path, frames: Iterable[Image.Image], rate: float = USUAL_RATE, lossless: bool = False) -> None:
    """H.264 in MP4, or FFV1 in AVI. The same frames give the same bytes."""
    frames = iter(frames)
    first = next(frames)
    kind, codec, layout = ("avi", "ffv1", "bgr0") if lossless else ("mp4", "libx264", "yuv420p")
    with files.replacing(path) as file, av.open(file, "w", kind, {"fflags": "+bitexact"}) as container:
        stream: Any = container.add_stream(codec, rate=max(1, round(rate)))
        # H.264 takes only even sides, so an odd one gains a black line.
        stream.width, stream.height, stream.pix_fmt = *(side + side % 2 for side in first.size), layout
        for frame in chain([first], frames):
            padded = np.asarray(frame.convert("RGB").crop((0, 0, stream.width, stream.height)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded)))
        container.mux(stream.encode())
