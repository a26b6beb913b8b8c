"""Keeping what was worked out about a dataset, for the next start and for the other processes."""

import pickle
import pkgutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from treadle import files
from treadle.data.listing import stamp
from treadle.data.sources import pickles
from treadle.data.sources.cache import Cache, fingerprint
from treadle.environment import release_freed_memory

T = TypeVar("T")

CONTAINERS = frozenset(
    ["array._array_reconstructor", "array.array", "numpy._core._internal._convert_to_stringdtype_kwargs"]
)
DAMAGE = (OSError, BadZipFile, pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError)
OURS = ("treadle.data.", "treadle.jobs.")


def remember(
    where: Cache, key: Iterable[object], compute: Callable[[], T], is_current: Callable[[T], bool] = lambda _: True
) -> T:
    """Return what `compute` gave for this key, unless that is out of date. It is made of arrays and our own records."""
    with where.entry(f"{fingerprint(key)}.memo") as entry:
        # An archive, for its checksum. Its one member is named after the code that wrote it.
        with suppress(*DAMAGE), ZipFile(entry) as archive, archive.open(_code()) as file:
            value = pickles.Restricted(file, _is_admitted).load()
            if not file.read() and is_current(value):
                return value
            del value
        value = compute()
        with (
            files.replacing(entry) as out,
            ZipFile(out, "w") as archive,
            archive.open(_code(), "w", force_zip64=True) as file,
        ):
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        release_freed_memory()
        return value


@cache
def _code() -> str:
    """Return a fingerprint of the code.

    Changes with the package's own files, so that no release is given what another one worked out.
    """
    return fingerprint(map(stamp, sorted(Path(__file__).parent.parent.rglob("*.py"))))


def _is_admitted(name: str) -> Any:
    if name in pickles.ARRAYS | CONTAINERS or name == f"{type(Path()).__module__}.{type(Path()).__name__}":
        return pkgutil.resolve_name(name)
    found = pkgutil.resolve_name(name) if name.startswith(OURS) else None
    is_record = isinstance(found, type) and (is_dataclass(found) or issubclass(found, tuple | BaseModel))
    return found if is_record else None
