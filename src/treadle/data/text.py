"""From a file's bytes to its text."""

import codecs
from pathlib import Path

from treadle.errors import UserError

# UTF-32's mark begins with UTF-16's.
MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(content: bytes, path: Path, other: str | None) -> str:
    """Decode by the byte order mark, or as strict UTF-8. A file that is neither is in the `other` encoding, if any."""
    marked = [name for mark, name in MARKS.items() if content.startswith(mark)]
    for encoding in marked[:1] or filter(None, ["utf-8", other]):
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            continue
        if "\0" not in text:  # UTF-16 without its mark would pass for UTF-8.
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise UserError(
        f"{path}, line {line}, is not in the encoding {encoding}. Save it as UTF-8, or give its --encoding, such as "
        "cp1252, cp1251 or shift_jis."
    )
