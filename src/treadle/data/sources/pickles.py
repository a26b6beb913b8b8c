"""Reading a pickle without letting it name what to run."""

import pickle
from collections.abc import Callable
from typing import IO, Any

# What NumPy's arrays and scalars are rebuilt with, in its first and second versions.
ARRAYS = frozenset(
    ["numpy.dtype", "numpy.ndarray"]
    + [
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
    ]
)


class Restricted(pickle.Unpickler):
    """`admitted` gives the class or function of a dotted name, or None to refuse it."""

    def __init__(self, file: IO[bytes], admitted: Callable[[str], Any]) -> None:
        super().__init__(file, encoding="bytes")  # Python 2 wrote bytes as its strings.
        self._admitted = admitted

    def find_class(self, module: str, name: str) -> Any:
        if (found := self._admitted(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return found
