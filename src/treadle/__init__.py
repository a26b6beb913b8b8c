"""Train vision models from a folder: fast by default, exact after a kill."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from treadle import keywords as _keywords  # noqa: F401 - it rewords what is logged, in worker processes too.
from treadle.errors import Interrupted, UserError

if TYPE_CHECKING:
    from treadle.api import check, load, search, train
    from treadle.engine.loop import Loop
    from treadle.engine.parts import Extension, Update, every
    from treadle.engine.schedules import Schedule
    from treadle.engine.supervised import Supervised
    from treadle.extensions.history import History
    from treadle.extensions.progress import Progress

__all__ = [
    "Extension",
    "History",
    "Interrupted",
    "Loop",
    "Progress",
    "Schedule",
    "Supervised",
    "Update",
    "UserError",
    "check",
    "every",
    "load",
    "search",
    "train",
]

# Imported on first use, so that `treadle --help` does not wait for torch.
_HOMES = {
    "Extension": "engine.parts",
    "History": "extensions.history",
    "Loop": "engine.loop",
    "Progress": "extensions.progress",
    "Schedule": "engine.schedules",
    "Supervised": "engine.supervised",
    "Update": "engine.parts",
    "check": "api",
    "every": "engine.parts",
    "load": "api",
    "search": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    state = random.getstate()  # rich draws from it when it is imported, which may be after the caller has seeded it.
    try:
        return getattr(import_module(f"treadle.{_HOMES[name]}"), name)
    finally:
        random.setstate(state)
