"""A row of frames, whether they are in a video file, in a folder or in memory."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import Image

from treadle.data.formats.folders import entries, files_in, is_folder, natural_key, subfolders, with_outputs_in
from treadle.data.samples import Facts
from treadle.data.scan import digest
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError, Decoder, InMemoryImage, Size

VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".flv", ".wmv", ".ogv", ".3gp"
)  # fmt: skip
FLOW = re.compile(r"(?:flow[_-]?)?([xy])(?![a-z])", re.IGNORECASE)
BYTES_AT_ONCE = 2**20
# A decoder may give a few frames fewer than there are packets, as after a cut that misses a key frame.
MOST_MISSING_FRAMES = 16


class Clip(ABC):
    """Reading one raises `DamagedImageError` where it cannot be used."""

    is_flow = False
    """Optical flow comes as pictures whose red is x and whose green is y."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frames(self, numbers: Sequence[int], decoder: Decoder, at_least: Size | None = None) -> Iterator[Image.Image]:
        """Decode frames at even steps of time, by rising `numbers`. They may come out smaller, down to `at_least`."""

    def every_frame(self, decoder: Decoder) -> Iterator[Image.Image]:
        """Decode each frame once, at whatever pace they were shot."""
        return self.frames(range(len(self)), decoder)

    def rate(self) -> float:
        return _videos().USUAL_RATE


class StoredClip(Clip):
    @abstractmethod
    def files(self) -> list[Path]: ...

    def facts(self, decoder: Decoder) -> Facts:
        (first,) = self.frames([0], decoder)
        return Facts(digest(_pieces(self.files())), *first.size)


def _pieces(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        try:
            with images.open_file(path) as file:
                yield from iter(partial(file.read, BYTES_AT_ONCE), b"")
        except OSError as error:
            raise DamagedImageError(f"{path.name} cannot be read ({error.strerror})") from None


def _videos() -> ModuleType:
    from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video files need.

    return videos


@dataclass(frozen=True)
class VideoFile(StoredClip):
    path: Path

    @cached_property
    def _shown_at_even_steps(self) -> np.ndarray:
        """Under a variable frame rate, a frame that is shown for long comes several times."""
        times = _videos().frame_times(self.path)
        # A third of a step late, so that times rounded to the container's clock change nothing.
        steps = np.linspace(times[0], times[-1], len(times)) + (times[-1] - times[0]) / len(times) / 3
        return np.searchsorted(times, steps, side="right") - 1 if times[-1] > times[0] else np.arange(len(times))

    def __len__(self) -> int:
        return len(self._shown_at_even_steps)

    def files(self) -> list[Path]:
        return [self.path]

    def rate(self) -> float:
        return float(_videos().frame_rate(self.path))

    def frames(self, numbers: Sequence[int], decoder: Decoder, at_least: Size | None = None) -> Iterator[Image.Image]:
        # From the start, because seeking lands on other frames in some containers.
        decoded, reached, frame = _videos().decode_frames(self.path, decoder.max_pixels), -1, None
        for wanted, repeats in groupby(self._shown_at_even_steps[list(numbers)]):
            while reached < wanted and (following := next(decoded, None)):
                reached, frame = reached + 1, following
            if frame is None or wanted - reached > MOST_MISSING_FRAMES:
                raise DamagedImageError(f"damaged (only {reached + 1} of its {len(self)} frames decode)")
            yield from [frame.picture()] * len(list(repeats))

    def every_frame(self, decoder: Decoder) -> Iterator[Image.Image]:
        return (frame.picture() for frame in _videos().decode_frames(self.path, decoder.max_pixels))


@dataclass(frozen=True)
class FrameFolder(StoredClip):
    """Where a folder has both ordinary frames and optical flow, `prefers_flow` chooses."""

    path: Path
    prefers_flow: bool = False

    @cached_property
    def _files(self) -> list[tuple[Path, ...]]:
        found: dict[str, list[Path]] = {"": [], "x": [], "y": []}
        for folder in [self.path, *filter(_is_flow_folder, subfolders(self.path))]:
            for path in sorted(files_in(folder, *images.SUFFIXES), key=lambda path: natural_key(path.stem)):
                axis = FLOW.match(path.name if folder == self.path else folder.name)
                found[axis[1].lower() if axis else ""].append(path)
        if found["x"] and (self.prefers_flow or not found[""]):
            if len(found["x"]) != len(found["y"]):
                raise DamagedImageError(f"it has {len(found['x'])} frames of flow in x, and {len(found['y'])} in y")
            return list(zip(found["x"], found["y"], strict=True))
        if not found[""]:
            raise DamagedImageError("it has no frames")
        return list(zip(found[""]))

    def facts(self, decoder: Decoder) -> Facts:
        """Read the clip's facts. The middle frame's range of values stands for the clip's."""
        facts, middle = super().facts(decoder), self._files[len(self) // 2][0]
        frame = decoder.measure(middle, images.read(middle))
        return facts._replace(bits=frame.bits, low=frame.low, high=frame.high)

    @property
    def is_flow(self) -> bool:  # type: ignore[override]
        return len(self._files[0]) == 2

    def __len__(self) -> int:
        return len(self._files)

    def files(self) -> list[Path]:
        return [path for paths in self._files for path in paths]

    def frames(self, numbers: Sequence[int], decoder: Decoder, at_least: Size | None = None) -> Iterator[Image.Image]:
        for number in numbers:
            try:
                first, *others = (decoder(path, at_least) for path in self._files[number])
            except DamagedImageError as error:
                raise DamagedImageError(f"its frame {self._files[number][0].name} is {error}") from None
            if others:
                x, y = first.getchannel(0), others[0].getchannel(0).resize(first.size)
                first = Image.merge("RGB", (x, y, y))
            yield first


@dataclass(frozen=True)
class InMemory(Clip):
    pictures: Sequence[InMemoryImage] | np.ndarray

    def __len__(self) -> int:
        return len(self.pictures)

    def frames(self, numbers: Sequence[int], decoder: Decoder, at_least: Size | None = None) -> Iterator[Image.Image]:
        return (decoder.from_memory(self.pictures[number]) for number in numbers)


def clip_at(path: Path, prefers_flow: bool = False) -> StoredClip:
    return FrameFolder(path, prefers_flow) if path.is_dir() else VideoFile(path)


def files_of(path: Path, prefers_flow: bool = False) -> list[Path]:
    """List the clip's path, then all else whose change would change it."""
    try:
        return [path, *clip_at(path, prefers_flow).files()]
    except DamagedImageError:
        return [path]


def clips_under(folder: Path, above: tuple[Path, ...] = (), outputs: Set[Path] = frozenset()) -> Iterator[Path]:
    """List video files and folders of frames at any depth. Pictures beside videos or clip folders are thumbnails."""
    if (real := folder.resolve()) in above:
        return
    has_frames = has_clips = False
    outputs = with_outputs_in(folder, outputs, is_top=not above)
    for entry in entries(folder):
        if (path := folder / entry.name) in outputs:
            continue
        if not is_folder(entry):
            has_frames |= path.suffix.lower() in images.SUFFIXES
            inside: Iterable[Path] = [path] if path.suffix.lower() in VIDEO_SUFFIXES else []
        elif _is_flow_folder(path):
            has_frames, inside = True, []
        else:
            inside = clips_under(path, (*above, real), outputs)
        for clip in inside:
            has_clips = True
            yield clip
    if has_frames and not has_clips:
        yield folder


def _is_flow_folder(folder: Path) -> bool:
    return folder.name.lower() in ("flow_x", "flow_y")
