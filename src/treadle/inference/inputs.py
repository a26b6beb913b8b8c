"""What a user asks to predict on, in the few forms that jobs take."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle import own_files
from treadle.data.formats.folders import files_under
from treadle.data.samples import Skips
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.errors import UserError
from treadle.jobkit.prediction import Input
from treadle.messages import log
from treadle.torch_types import Tensor

Source = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | bytes | bytearray | memoryview | io.BytesIO


class PredictionInputs:
    """The user's inputs with folders, lists and batches expanded, and tensors as arrays."""

    def __init__(
        self,
        given: Iterable[Any],
        inputs_in: Callable[[Path], Iterable[Path]],
        takes_clips: bool,
        out: Path | None = None,
    ) -> None:
        self.all: list[Input] = []
        self._named: set[Path] = set()
        self._within_folder: dict[Path, Path] = {}
        self._videos: set[Path] = set()
        self._inputs_in, self.takes_clips, self._out = inputs_in, takes_clips, out
        self._add(given)

    def _add(self, source: Any) -> None:
        if isinstance(source, Image.Image | np.ndarray):
            self.all.append(source)
        elif hasattr(source, "__torch_function__"):
            from treadle.inference import tensors

            self.all += tensors.arrays(source, axes=4 if self.takes_clips else 3)
        elif isinstance(source, bytes | bytearray | memoryview | io.BytesIO):
            self.all.append(source.getvalue() if isinstance(source, io.BytesIO) else bytes(source))
        elif isinstance(source, str | os.PathLike):
            self._add_path(Path(source).expanduser())
        elif isinstance(source, Iterable) and not isinstance(source, io.IOBase):
            for item in source:
                self._add(item)
        else:
            raise UserError(
                f"Cannot predict on {source!r}. Give paths, Pillow images, NumPy arrays, tensors or a file's bytes."
            )

    def _add_path(self, path: Path) -> None:
        if path.is_dir():
            found = [*self._inputs_in(path), *self._videos_under(path)]
            if self._out and self._out.resolve() == path.resolve():
                outputs = own_files.written_in(path)
                found = [file for file in found if file not in outputs]
            if not found:
                raise UserError(
                    f"There is nothing to predict on in {path}. Give files of the kind that the model was trained on."
                )
            self.all += found
            self._within_folder |= {file: file.relative_to(path) for file in found if file != path}
        elif path.exists():
            self.all.append(path)
            self._named.add(path)
            if not self.takes_clips and _is_named_as_video(path):
                self._videos.add(path)
        else:
            raise UserError(f"There is no file or folder at {path}.")

    def _videos_under(self, folder: Path) -> list[Path]:
        found = [] if self.takes_clips else list(files_under(folder, _is_named_as_video))
        self._videos.update(found)
        return found

    def is_video(self, source: Input) -> bool:
        """Return whether it is a video whose frames are predicted one by one. A job that takes clips reads its own."""
        return isinstance(source, Path) and source in self._videos

    @property
    def has_videos(self) -> bool:
        return bool(self._videos)

    def short_name(self, path: Path) -> Path:
        return self._within_folder.get(path, Path(path.absolute().name))

    def account_for(self, skips: Skips) -> None:
        none_is_left = len(skips.reasons) == len(self.all)
        lost = [path for path in skips.reasons if none_is_left or path in self._named]
        if lost:
            raise UserError(f"No prediction for {lost[0]}: {skips.reasons[lost[0]]}. Replace the file.")
        if skips:
            log.warning(f"{skips}.")


def _is_named_as_video(path: Path) -> bool:
    return path.suffix.lower() in (*VIDEO_SUFFIXES, ".m2ts", ".h264", ".264", ".h265", ".hevc")
