"""The names of cameras and network streams, which must never show a password."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Self

from treadle.errors import UserError

SCHEMES = ("rtsp", "rtsps", "http", "https")
ADDRESS = re.compile(r"([a-z][a-z\d+.-]+)://", re.IGNORECASE)
# An address that was taken for a path has lost a slash.
QUOTED_ADDRESS = re.compile(r"[a-z]{2,}:[/\\]{1,2}", re.IGNORECASE)
# Cameras take a password before the host, in the query, or as a part of the path such as /user=admin&password=x.
SECRET_IN_PATH = re.compile(r"[?#].*|/[^/?]*=.*", re.DOTALL)


@dataclass(frozen=True)
class LiveSource:
    """A stream's address, or a camera's number. As text it has no user, password or query."""

    address: str | int = field(repr=False)

    @classmethod
    def of(cls, source: Any) -> Self | None:
        """Recognise a number or an address. A file or folder of that name comes first."""
        if type(source) is int and source >= 0:
            return cls(source)
        if not isinstance(source, str) or os.path.lexists(source):
            return None
        if source.isascii() and source.isdecimal():
            return cls(int(source))
        if not (scheme := ADDRESS.match(source)):
            return None
        if scheme[1].lower() not in SCHEMES:
            raise UserError(f"Cannot read {without_secrets(source)}. Give an address of {', '.join(SCHEMES)}.")
        return cls(scheme[0].lower() + source[scheme.end() :])

    def __str__(self) -> str:
        return f"camera {self.address}" if isinstance(self.address, int) else without_secrets(self.address)


def without_secrets(word: str) -> str:
    """Cut all that may hold a password from an address. Any other word stays as it is."""
    if not (scheme := QUOTED_ADDRESS.search(word)):
        return word
    # People type passwords as they are, with any of @, / and ? in them.
    before, _, after = word[scheme.end() :].rpartition("@")
    return word[: scheme.end()] + ("..." if "=" in before else SECRET_IN_PATH.sub("", after))


def file_stem(name: str) -> str:
    """Make a file's name from a source's."""
    return re.sub(r"[^\w-]+", "-", name.rpartition("://")[2]).strip("-")[:100] or "stream"
