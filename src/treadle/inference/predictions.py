"""Finding what to predict on, and keeping what was predicted."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle import files
from treadle.data.samples import Skips
from treadle.data.sources.images import Decoder
from treadle.errors import UserError
from treadle.jobkit.prediction import Input, Prediction
from treadle.messages import log

PREDICTIONS = "predictions.jsonl"


class Inputs:
    """The user's inputs with folders and lists expanded."""

    def __init__(self, given: Iterable[Any], inputs_in: Callable[[Path], Iterable[Path]]) -> None:
        self.all: list[Input] = []
        self._named: set[Path] = set()
        self._within_folder: dict[Path, Path] = {}
        self._inputs_in = inputs_in
        self._add(given)

    def _add(self, source: Any) -> None:
        if isinstance(source, Image.Image | np.ndarray):
            self.all.append(source)
        elif isinstance(source, str | os.PathLike):
            self._add_path(Path(source).expanduser())
        elif isinstance(source, Iterable):
            for item in source:
                self._add(item)
        else:
            raise UserError(f"Cannot predict on {source!r}. Give paths, Pillow images or NumPy arrays.")

    def _add_path(self, path: Path) -> None:
        if path.is_dir():
            if not (found := list(self._inputs_in(path))):
                raise UserError(
                    f"There is nothing to predict on in {path}. Give files of the kind that the model was trained on."
                )
            self.all += found
            self._within_folder |= {file: file.relative_to(path) for file in found if file != path}
        elif path.exists():
            self.all.append(path)
            self._named.add(path)
        else:
            raise UserError(f"There is no file or folder at {path}.")

    def short_name(self, path: Path) -> Path:
        return self._within_folder.get(path, Path(path.absolute().name))

    def account_for(self, skips: Skips) -> None:
        none_is_left = len(skips.reasons) == len(self.all)
        lost = [path for path in skips.reasons if none_is_left or path in self._named]
        if lost:
            raise UserError(f"No prediction for {lost[0]}: {skips.reasons[lost[0]]}. Replace the file.")
        if skips:
            log.warning(f"{skips}.")


def recorded(
    predictions: Iterator[Prediction], inputs: Inputs, out: Path | None, decoder: Decoder
) -> Iterator[tuple[Prediction, dict[str, Any]]]:
    """Each prediction with its JSON form, written under `out` too where that is given."""
    if out is None:
        yield from ((prediction, prediction.plain()) for prediction in predictions)
        return
    in_memory = (source for source in inputs.all if not isinstance(source, Path))
    # No picture may take the name of an input, nor that of another input's picture.
    taken = {_key(source.with_suffix("")) for source in inputs.all if isinstance(source, Path)}
    with files.replacing(out / PREDICTIONS) as lines:
        for number, prediction in enumerate(predictions):
            path = prediction.path
            stem = inputs.short_name(path).with_suffix("") if path else Path(f"image-{number}")
            while _key(out / stem) in taken:
                stem = stem.with_name(f"{stem.name}-{number}")
            taken.add(_key(out / stem))
            image = partial(decoder, path) if path else partial(decoder.from_memory, next(in_memory))
            plain = prediction.plain() | prediction.save(out / stem, image)
            lines.write(f"{files.to_json(plain)}\n".encode())
            yield prediction, plain


def _key(stem: Path) -> str:
    return os.path.realpath(stem).casefold()
