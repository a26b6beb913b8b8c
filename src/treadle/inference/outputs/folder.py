"""The folder that a command writes its predictions to, and the names that they get there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle.inference.inputs import PredictionInputs
from treadle.inference.outputs.ledger import Ledger
from treadle.jobkit.prediction import Prediction

Written = Iterator[tuple[Prediction, dict[str, Any]]]
"""Each prediction once it is written, with its JSON form."""


class OutputFolder:
    def __init__(self, path: Path, inputs: PredictionInputs, ledger: Ledger) -> None:
        self.path, self.inputs, self.ledger = path, inputs, ledger
        # No file may take the name of an input, nor that of another input's file.
        self._taken = {_key(source.with_suffix("")) for source in inputs.all if isinstance(source, Path)}

    def name_of(self, prediction: Prediction, number: int) -> Path:
        """The input's path within the folder that it was found in, without its suffix."""
        return self.inputs.short_name(prediction.path).with_suffix("") if prediction.path else Path(f"image-{number}")

    def unused_stem(self, name: Path, number: int) -> Path:
        stem = self.path / name
        while _key(stem) in self._taken:
            stem = stem.with_name(f"{stem.name}-{number}")
        self._taken.add(_key(stem))
        return stem

    def claim(self, name: str | Path) -> Path:
        """The path of a file that is finished only at the end. If it is someone else's, that is said now."""
        self.ledger.require_own(self.path / name)
        return self.path / name


def plain(prediction: Prediction) -> dict[str, Any]:
    """An outside job's own `plain` may know nothing of the input."""
    return prediction.about_input() | prediction.plain()


def _key(stem: Path) -> str:
    return os.path.realpath(stem).casefold()
