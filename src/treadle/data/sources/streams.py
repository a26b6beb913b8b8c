"""Reading a camera or a network stream in a thread of its own, so that a slow model always gets the newest frame."""

import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from treadle.data.sources.addresses import LiveSource
from treadle.data.sources.images import DamagedImageError, require_size
from treadle.data.sources.videos import CONTAINERS, DecodedFrame, Frame
from treadle.errors import UserError
from treadle.messages import count, log

# Lists, so that what a server sends cannot have FFmpeg open a local file.
NETWORK = {
    "protocol_whitelist": "rtsp,rtsps,rtp,udp,tcp,tls,http,https",
    "format_whitelist": f"rtsp,mpjpeg,mjpeg,{CONTAINERS}",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "500000",
}
CAMERAS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
SECONDS_OF_SILENCE, SECONDS_BETWEEN_TRIES, SECONDS_BETWEEN_LOOKS = 5, 0.5, 0.1
FAILURES = (av.FFmpegError, OSError, DamagedImageError)


class LiveReader:
    """Gives a source's frames. One that nobody took before the next came is `dropped`, and keeps its number.

    A recording that is served at an address has an end, and loses no frame. Any other source is opened again after a
    gap, for up to `wait` seconds.
    """

    def __init__(self, source: LiveSource, max_pixels: int, every: int, wait: float, stop: threading.Event) -> None:
        self._source, self._max_pixels, self._every, self._wait, self._stop = source, max_pixels, every, wait, stop
        self._changed = threading.Condition()
        self._newest: tuple[int, DecodedFrame] | None = None
        self._is_over, self._is_recording = False, False
        self._failure: Exception | None = None
        self._began = self._last_arrival = self._last_time = 0.0
        self.received = self.dropped = 0

    def frames(self) -> Generator[Frame]:
        threading.Thread(target=self._read, daemon=True).start()
        try:
            while newest := self._take():
                number, frame = newest
                yield Frame(number, round(frame.time or 0, 6), frame.picture())
        finally:
            self._end()
            if self.received:
                kept_up = f"{self.dropped:,} dropped to keep up" if self.dropped else "none dropped"
                log.info(f"{self._source}: {count(self.received, 'frame')} received, {kept_up}.")
        if self._failure:
            raise self._failure

    def _take(self) -> tuple[int, DecodedFrame] | None:
        with self._changed:
            while not (self._newest or self._is_over or self._stop.is_set()):
                self._changed.wait(SECONDS_BETWEEN_LOOKS)
            newest, self._newest = self._newest, None
            self._changed.notify_all()
        return None if self._stop.is_set() else newest

    def _end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _read(self) -> None:
        try:
            self._read_through_gaps()
        except Exception as error:  # The thread that takes the frames raises it.
            self._failure = error
        finally:
            self._end()

    def _read_through_gaps(self) -> None:
        while not self._is_over:
            before, reason = self.received, "it ended"
            try:
                self._read_until_a_gap()
                if self._is_recording or self._is_over:
                    return
            except FAILURES as error:
                # FFmpeg's own text has the address in it, and so the password.
                reason = str(error) if isinstance(error, DamagedImageError) else error.strerror or "it failed"
            if not self.received or self._is_recording:
                raise UserError(f"Cannot read {self._source}: {reason}. Check that it is on, and can be reached.")
            if time.monotonic() - self._last_arrival > self._wait:
                log.warning(f"{self._source} has sent nothing for {self._wait:g} s. --wait sets how long to try.")
                return
            if self.received > before:
                log.warning(f"Lost {self._source}: {reason}. Trying again.")
            time.sleep(SECONDS_BETWEEN_TRIES)

    def _read_until_a_gap(self) -> None:
        with _open(self._source) as container:
            if not container.streams.video:
                raise DamagedImageError("it has no video")
            stream = container.streams.video[0]
            self._is_recording = bool(container.duration and container.size > 0)
            pixel_shape, offset = Fraction(stream.sample_aspect_ratio or 1), None
            # A stream of JPEGs has no times, and FFmpeg makes some up.
            has_times = "jpeg" not in container.format.name
            for frame in _decode(container, stream):
                require_size((frame.width, frame.height), self._max_pixels)
                elapsed = self._note_arrival()
                if has_times and frame.time is not None:
                    offset = elapsed - frame.time if offset is None else offset
                    elapsed = frame.time + offset
                self._last_time = max(elapsed, self._last_time + 1e-3) if self.received else 0
                if not self._offer(DecodedFrame(frame, self._last_time, pixel_shape)):
                    return

    def _note_arrival(self) -> float:
        """Return the seconds since the first frame came."""
        self._last_arrival = time.monotonic()
        self._began = self._began or self._last_arrival
        return self._last_arrival - self._began

    def _offer(self, frame: DecodedFrame) -> bool:
        """Put a frame in the place of the one before, and return whether more are wanted."""
        with self._changed:
            number, self.received = self.received, self.received + 1
            if number % self._every == 0:
                self._changed.wait_for(lambda: not (self._is_recording and self._newest) or self._is_over)
                self.dropped += self._newest is not None
                self._newest = number, frame
                self._changed.notify_all()
            return not self._is_over


def _decode(container: Any, stream: Any) -> Iterator[av.VideoFrame]:
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):  # A network loses packets, and the next key frame mends that.
            yield from packet.decode()


def _open(source: LiveSource) -> Any:
    if isinstance(source.address, str):
        return av.open(source.address, options=NETWORK, timeout=SECONDS_OF_SILENCE, metadata_errors="ignore")
    kind = CAMERAS.get(sys.platform, "v4l2")
    if kind == "v4l2":
        return av.open(f"/dev/video{source.address}", format=kind)
    if kind == "avfoundation":  # Its own rate is 29.97, which built-in cameras refuse.
        return av.open(f"{source.address}:none", format=kind, options={"framerate": "30"})
    cameras = [device for device in av.enumerate_input_devices(kind) if "video" in device.media_types]
    if source.address >= len(cameras):
        raise DamagedImageError("there is no such camera")
    return av.open(f"video={cameras[source.address].name}", format=kind)
