"""The folder that a command writes predictions to: their names there, and which of its files Treadle may replace."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from treadle import files, own_files
from treadle.data.sources.addresses import file_stem
from treadle.errors import UserError
from treadle.inference.inputs import PredictionInputs
from treadle.jobkit.prediction import Prediction

REPLACED = ".treadle-replaced"

Written = Iterator[tuple[Prediction, dict[str, Any]]]
"""Each prediction once it is written, with its JSON form."""


class Ledger:
    """A hidden file in the folder that lists what was written there. A file that someone has corrected is theirs.

    It is a context. If that ends in a refusal, the folder is put back as it was. `kind` is that of the new files.
    """

    def __init__(self, folder: Path, overwrite: bool, kind: str = own_files.VIEW) -> None:
        self._folder, self._overwrite, self._kind = folder, overwrite, kind
        self._known = {(entry.name, entry.digest) for entry in own_files.entries_in(folder)}
        self._written: dict[str, tuple[Path, int]] = {}
        self._earlier: dict[Path, Path | None] = {}
        with files.writing(folder):
            self._existed = {folder, *folder.iterdir()} if folder.is_dir() else set()
        self._ledger_bytes = (folder / own_files.LEDGER).stat().st_size if own_files.has_ledger(folder) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UserError):
            with suppress(OSError):
                self._undo()
        shutil.rmtree(self._folder / REPLACED, ignore_errors=True)

    def require_own(self, path: Path) -> None:
        if not self._overwrite:
            files.require_own(path, self._is_own)

    def note(self, path: Path, content: Path) -> None:
        """Note that `content` is about to become `path`, or refuse."""
        self.require_own(path)
        entry = own_files.WrittenFile(_digest(content), self._name(path), self._kind)
        self._known.add((entry.name, entry.digest))
        with (self._folder / own_files.LEDGER).open("ab") as file:
            file.write(entry.as_line())

    def admit(self, path: Path, content: Path) -> None:
        """Note a new file, and keep the one that it replaces until the command has succeeded."""
        if not path.is_relative_to(self._folder):
            return
        self.note(path, content)
        if path not in self._earlier:
            self._earlier[path] = self._set_aside(path) if path.is_file() else None
        first, number = self._written.get(path.suffix, (path, 0))
        self._written[path.suffix] = first, number + 1

    def summary(self) -> str:
        """Summarise the files that were admitted, by their kind."""
        return ", ".join(
            f"{first} and {number - 1:,} more like it" if number > 1 else str(first)
            for first, number in reversed(self._written.values())
        )

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _is_own(self, path: Path) -> bool:
        """Say whether Treadle wrote a file as it is now.

        By name too, since a label file that someone has emptied equals any other empty one.
        """
        digest = _digest(path)
        return (self._name(path), digest) in self._known or ("", digest) in self._known

    def _set_aside(self, path: Path) -> Path:
        (self._folder / REPLACED).mkdir(exist_ok=True)
        return Path(shutil.move(path, self._folder / REPLACED / str(len(self._earlier))))

    def _undo(self) -> None:
        for path, earlier in self._earlier.items():
            if earlier:
                shutil.move(earlier, path)
            else:
                path.unlink(missing_ok=True)
        if self._ledger_bytes:
            os.truncate(self._folder / own_files.LEDGER, self._ledger_bytes)
        else:
            (self._folder / own_files.LEDGER).unlink(missing_ok=True)
        for new in {self._folder, *self._folder.iterdir()} - self._existed:
            for folder, _, _ in os.walk(new, topdown=False):
                with suppress(OSError):  # It is not empty.
                    Path(folder).rmdir()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class OutputFolder:
    def __init__(self, path: Path, inputs: PredictionInputs, ledger: Ledger) -> None:
        self.path, self.inputs, self.ledger = path, inputs, ledger
        # No file may take the name of an input, nor that of another input's file.
        self._taken = {_key(source.with_suffix("")) for source in inputs.all if isinstance(source, Path)}

    def name_of(self, prediction: Prediction, number: int) -> Path:
        """Return the input's path within the folder that it was found in, without its suffix."""
        if prediction.path:
            return self.inputs.short_name(prediction.path).with_suffix("")
        return Path(file_stem(prediction.stream) if prediction.stream else f"image-{number}")

    def is_frame(self, prediction: Prediction) -> bool:
        return bool(prediction.stream) or self.inputs.is_video(prediction.path)

    def unused_stem(self, name: Path, number: int) -> Path:
        stem = self.path / name
        while _key(stem) in self._taken:
            stem = stem.with_name(f"{stem.name}-{number}")
        self._taken.add(_key(stem))
        return stem

    def claim(self, name: str | Path) -> Path:
        """Reserve the path of a file that is finished only at the end. If it is someone else's, that is said now."""
        self.ledger.require_own(self.path / name)
        return self.path / name


def plain(prediction: Prediction) -> dict[str, Any]:
    """Return a prediction's JSON form. An outside job's own `plain` may know nothing of the input."""
    return prediction.about_input() | prediction.plain()


def _key(stem: Path) -> str:
    return os.path.realpath(stem).casefold()
