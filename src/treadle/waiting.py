"""Showing how far a long pass before the first step has come."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

import rich.progress
from rich.console import Console

from treadle.messages import log, shows_bars

T = TypeVar("T")
SECONDS_BEFORE_FIRST_LINE, SECONDS_BETWEEN_LINES, MOST_LINES = 5, 30, 4


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Show the progress of a pass. A bar on a terminal, and elsewhere a line now and then."""
    if shows_bars():
        yield from rich.progress.track(items, doing, console=Console(stderr=True), transient=True)
        return
    began, lines = time.monotonic(), 0
    for done, item in enumerate(items):
        elapsed = time.monotonic() - began
        if (
            elapsed > SECONDS_BEFORE_FIRST_LINE + lines * SECONDS_BETWEEN_LINES
            and done / len(items) > lines / MOST_LINES
        ):
            left = timedelta(seconds=round(elapsed * (len(items) / done - 1)))
            log.info(f"{doing}: {done / len(items):.0%}, {left} left")
            lines += 1
        yield item
