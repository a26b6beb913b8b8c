"""InsightFace's `.bin` files: a pickle of a list of encoded pictures, and of whether each two show one person."""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.reading.tree import Tree
from treadle.data.samples import Sample
from treadle.data.scan import digest
from treadle.data.sources.pickles import ARRAYS, Restricted
from treadle.errors import UserError

SUFFIX = ".bin"
MOST_PAIRS = 1_000_000
# A protocol's number, perhaps a frame, and then a list, a tuple or an array. Weights called .bin begin otherwise.
START = re.compile(rb"\x80[\x02-\x05](\x95.{8})?[\](c\x8c]|\([(l]", re.DOTALL)


def files(tree: Tree) -> list[Path]:
    paths = tree.candidates(SUFFIX)
    return [path for path in paths if not tree.is_folder or START.match(tree.disk.read(path, ends_only=True))]


def read(tree: Tree, path: Path) -> list[Sample[str]]:
    """Read the pictures in their order, two for each pair, which have one label if they show one person.

    A sample's `group` is the file's own path.
    """
    pictures, same = _unpickle(tree.read(path), path)
    unpacked = {content: tree.unpack(path, f"{digest([content]):016x}.jpg", content) for content in set(pictures)}
    samples = []
    for number, content in enumerate(pictures):
        label = f"pair {number // 2}" + ("" if same[number // 2] else "ab"[number % 2])
        samples.append(Sample(f"{tree.name(path)}/{number}", unpacked[content], label, label, group=str(path)))
    return samples


def _unpickle(content: bytes, path: Path) -> tuple[list[bytes], list[bool]]:
    try:
        # A huge number in the pickle's memo has the unpickler allocate for all below it.
        if any("PUT" in code.name and (number or 0) > len(content) for code, number, _ in pickletools.genops(content)):
            raise ValueError("its memo is corrupt")
        pictures, same = Restricted(io.BytesIO(content), _stand_in).load()
        same = same.values.ravel().tolist() if isinstance(same, _Array) else list(same)
        if not 0 < len(same) <= MOST_PAIRS or len(pictures) != 2 * len(same) or not set(same) <= {False, True}:
            raise ValueError(f"it needs two pictures for each of up to {MOST_PAIRS:,} flags")
        as_bytes = {
            id(picture): picture.values.tobytes() if isinstance(picture, _Array) else picture for picture in pictures
        }
        if not all(isinstance(content, bytes) for content in as_bytes.values()):
            raise ValueError("its pictures are not bytes")
        return [as_bytes[id(picture)] for picture in pictures], list(map(bool, same))
    except (pickle.UnpicklingError, ValueError, TypeError, EOFError, AttributeError, LookupError, MemoryError) as error:
        raise UserError(f"{path} is not one of InsightFace's verification sets: {error}. Copy it again.") from None


class _Type:
    """Stands in for a dtype. NumPy's own would let a file make an array of pointers."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code
        if not re.fullmatch("b1|[iu][1248]", self.code):
            raise ValueError(f"it has an array of {self.code}, and only whole numbers are read")

    def __setstate__(self, state: object) -> None:
        """Take an array's values from its pickled state. Byte order does not matter to bytes and flags."""


class _Array:
    values: np.ndarray

    def __init__(self, *_: object) -> None:
        self.values = np.zeros(0, bool)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.values = np.frombuffer(state[4], state[2].code)


def _of_buffer(content: bytes, kind: _Type, *_: object) -> _Array:
    array = _Array()
    array.values = np.frombuffer(content, kind.code)
    return array


def _stand_in(name: str) -> Any:
    if name == "_codecs.encode":  # How Python 3 writes bytes for Python 2.
        return lambda text, _: text.encode("latin1")
    stand_ins = {
        "dtype": _Type,
        "ndarray": _Array,
        "_reconstruct": _Array,
        "_frombuffer": _of_buffer,
        "scalar": lambda kind, content: _of_buffer(content, kind).values.item(),
    }
    return stand_ins[name.rpartition(".")[2]] if name in ARRAYS else None
