"""From a file's bytes to its text."""

import codecs
from pathlib import Path

import chardet

from treadle.errors import UserError

# Among more code pages, a table of short labels is often taken for the wrong one, and café becomes cafй.
CANDIDATES = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
WESTERN = "cp1252"
TAKEN_AS_WESTERN = "not Unicode, so read as Windows-1252. If names look wrong, give --encoding, such as cp1251"


def encoding_of(content: bytes, other: str | None) -> str:
    """The form of Unicode that the bytes are in, or else `other`, or else Windows-1252."""
    found = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=CANDIDATES, compat_names=False)
    name = codecs.lookup(found["encoding"] or "utf-8").name
    return (other or name) if name == WESTERN else name


def decoded(content: bytes, path: Path, other: str | None) -> tuple[str, bool]:
    """The text, and whether Windows-1252 was only assumed."""
    encoding = encoding_of(content + content[:4], other)  # Or a last é would pass for UTF-8 that is cut short.
    try:
        return content.decode(encoding), encoding == WESTERN and not other
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{path}, line {line}, is not in the encoding {encoding}. Save it as UTF-8, or give its --encoding."
        ) from None
