"""The two ways in which Treadle ends early on purpose."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can fix. Its message names the file or option, and the remedy."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after its state was saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence to append to a message about `word`, or nothing when no choice is close."""
    closest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""


def first_line(error: BaseException) -> str:
    """Return what to quote of another library's error. It is never empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require_known_format(version: object, newest: int, source: object) -> None:
    """Refuse a stored file whose format this release does not know."""
    if not isinstance(version, int) or version > newest:
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {newest}. Upgrade Treadle."
        )
