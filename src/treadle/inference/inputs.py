"""What a user asks to predict on, in the few forms that jobs take."""

import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle import own_files
from treadle.data.formats.folders import files_under, natural_key
from treadle.data.samples import Skips
from treadle.data.sources.addresses import LiveSource
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.errors import UserError
from treadle.jobkit.prediction import Input
from treadle.messages import log
from treadle.torch_types import Tensor

Source = str | int | os.PathLike[str] | Image.Image | np.ndarray | Tensor | bytes | bytearray | memoryview | io.BytesIO
Part = list[Input] | Path | LiveSource
"""What is predicted on in one go: some pictures or clips, a video file, or a live source."""


class PredictionInputs:
    """The user's inputs with folders, lists and batches expanded, and tensors as arrays.

    So many items at once are taken from a generator if that is `lazy`. Otherwise it is read to its end first.
    Setting `stop` ends the inputs early, and what was predicted until then is written whole.
    """

    def __init__(
        self,
        given: Iterable[Any],
        inputs_in: Callable[[Path], Iterable[Path]],
        takes_clips: bool,
        out: Path | None = None,
        lazy: int = 0,
        in_natural_order: bool = False,
    ) -> None:
        self._named: set[Path] = set()
        self._within_folder: dict[Path, Path] = {}
        self._videos: set[Path] = set()
        self._inputs_in, self.takes_clips, self._out = inputs_in, takes_clips, out
        self._lazy, self._in_natural_order = 0 if takes_clips else lazy, in_natural_order
        self.stop = threading.Event()
        self.all = [expanded for source in given for expanded in self._expand(source)]

    def parts(self) -> Iterator[Part]:
        return self._parts_of(self.all)

    def _parts_of(self, sources: list[Any]) -> Iterator[Part]:
        for is_plain, group in groupby(sources, self._is_plain):
            if is_plain:
                yield list(group)
                continue
            for source in group:
                if not isinstance(source, Iterator):
                    yield source
                    continue
                while items := list(islice(source, self._lazy)):
                    yield from self._parts_of(list(self._expand(items)))

    def _is_plain(self, source: Any) -> bool:
        return not (isinstance(source, LiveSource | Iterator) or self.is_video(source))

    def _expand(self, source: Any) -> Iterator[Any]:
        if isinstance(source, Image.Image | np.ndarray):
            yield source
        elif hasattr(source, "__torch_function__"):
            from treadle.inference import tensors

            yield from tensors.arrays(source, axes=4 if self.takes_clips else 3)
        elif isinstance(source, bytes | bytearray | memoryview | io.BytesIO):
            yield source.getvalue() if isinstance(source, io.BytesIO) else bytes(source)
        elif live := LiveSource.of(source):
            if self.takes_clips:
                raise UserError(f"This model takes whole clips, and {live} has no end. Record a clip first.")
            yield live
        elif isinstance(source, str | os.PathLike):
            yield from self._expand_path(Path(source).expanduser())
        elif not isinstance(source, Iterable) or isinstance(source, io.IOBase):
            raise UserError(
                f"Cannot predict on {source!r}. Give paths, Pillow images, NumPy arrays, tensors or a file's bytes."
            )
        elif self._lazy and not isinstance(source, Sized):
            yield iter(source)
        else:
            for item in source:
                yield from self._expand(item)

    def _expand_path(self, path: Path) -> list[Path]:
        if not path.exists():
            raise UserError(f"There is no file or folder at {path}.")
        if not path.is_dir():
            self._named.add(path)
            if not self.takes_clips and _is_named_as_video(path):
                self._videos.add(path)
            return [path]
        found = list(self._inputs_in(path))
        if self._in_natural_order:
            found.sort(key=lambda file: natural_key(str(file)))
        found += self._videos_under(path)
        if self._out and self._out.resolve() == path.resolve():
            outputs = own_files.written_in(path)
            found = [file for file in found if file not in outputs]
        if not found:
            raise UserError(
                f"There is nothing to predict on in {path}. Give files of the kind that the model was trained on."
            )
        self._within_folder |= {file: file.relative_to(path) for file in found if file != path}
        return found

    def _videos_under(self, folder: Path) -> list[Path]:
        found = [] if self.takes_clips else list(files_under(folder, _is_named_as_video))
        self._videos.update(found)
        return found

    def is_video(self, source: Any) -> bool:
        """Return whether it is a video whose frames are predicted one by one. A job that takes clips reads its own."""
        return isinstance(source, Path) and source in self._videos

    @property
    def may_have_frames(self) -> bool:
        return not all(map(self._is_plain, self.all))

    def short_name(self, path: Path) -> Path:
        return self._within_folder.get(path, Path(path.absolute().name))

    def account_for(self, skips: Skips) -> None:
        none_is_left = len(skips.reasons) == len(self.all) and not any(isinstance(one, Iterator) for one in self.all)
        lost = [path for path in skips.reasons if none_is_left or path in self._named]
        if lost:
            raise UserError(f"No prediction for {lost[0]}: {skips.reasons[lost[0]]}. Replace the file.")
        if skips:
            log.warning(f"{skips}.")


def _is_named_as_video(path: Path) -> bool:
    return path.suffix.lower() in (*VIDEO_SUFFIXES, ".m2ts", ".h264", ".264", ".h265", ".hevc")
