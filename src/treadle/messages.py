"""What Treadle tells people. All of it goes to standard error, through the `treadle` logger."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

log = logging.getLogger("treadle")

# Control characters, those that turn the direction of text, and the bytes of a name that is not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
KEPT_AT_EACH_END = 1000


def escape_controls(text: str) -> str:
    """Return the text on one line, with nothing that a terminal would take for a command."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1].replace(r"\udc", r"\x"), text)


def shows_bars() -> bool:
    return sys.stderr.isatty() and log.isEnabledFor(logging.INFO)


def _shorten(text: str) -> str:
    """Cut the middle out of a long text. A line of a file that is quoted in a message may have any length."""
    return text if len(text) <= 2 * KEPT_AT_EACH_END else f"{text[:KEPT_AT_EACH_END]} ... {text[-KEPT_AT_EACH_END:]}"


def _escape(record: logging.LogRecord) -> bool:
    """Escape a log record. A warning is one line. Other messages, such as a run's summary, may have several."""
    message = record.getMessage()
    lines = [_shorten(message)] if record.levelno >= logging.WARNING else message.split("\n")
    record.msg, record.args = "\n".join(map(escape_controls, lines)), None
    return True


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # The stream is looked up each time because progress bars and notebooks replace it.
        # A closed pipe must not stop a run that is about to save.
        with suppress(OSError):
            sys.stderr.write(f"{prefix}{record.getMessage()}\n")
            sys.stderr.flush()


log.addFilter(_escape)
log.addHandler(_StandardError())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def count(number: int, noun: str) -> str:
    """Write `number` and `noun`, in the plural where it needs one."""
    plural = "es" if noun.endswith(("s", "x", "ch")) and not noun.endswith("epoch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names, and how many follow."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


@contextmanager
def once_each(said: set[str]) -> Iterator[None]:
    """Drop the messages that are in `said`, and add the others to it."""

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in said
        said.add(record.getMessage())
        return not known

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def silenced(*names: str) -> Iterator[None]:
    """Keep other libraries' loggers from telling of what Treadle reports itself, and put their levels back after."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
