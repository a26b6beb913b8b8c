"""Environment variables that other libraries read, set only while Treadle uses those libraries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment_defaults(**defaults: str) -> Iterator[None]:
    """Set each variable that the user has not."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
