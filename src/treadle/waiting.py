"""Showing how far a long pass before the first step has come."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

import rich.progress
from rich.console import Console

from treadle.messages import log, shows_bars

T = TypeVar("T")
SECONDS_BEFORE_FIRST_LINE, SECONDS_BETWEEN_LINES = 2, 10


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Show the progress of a pass. A bar on a terminal, and elsewhere a line now and then."""
    if shows_bars():
        yield from rich.progress.track(items, doing, console=Console(stderr=True), transient=True)
        return
    noted = time.monotonic() - SECONDS_BETWEEN_LINES + SECONDS_BEFORE_FIRST_LINE
    for done, item in enumerate(items):
        if time.monotonic() - noted > SECONDS_BETWEEN_LINES:
            log.info(f"{doing}: {done / len(items):.0%}")
            noted = time.monotonic()
        yield item
