"""MXNet's RecordIO, read without MXNet.

A `.rec` file is a row of chunks: a magic word, a word of flag and length, and data padded to four bytes. A record
is one chunk, or several where its data held the magic word. Its data is a header with labels, then the image.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from treadle.errors import UserError

SUFFIX = ".rec"
MAGIC = struct.pack("<I", 0xCED7230A)
LENGTH_BITS = 29
WHOLE, FIRST, MIDDLE, LAST = range(4)
# The number of labels that follow (or 0), the label where none follow, and two ids.
HEADER = struct.Struct("<IfQQ")


def is_record(path: Path) -> bool:
    """Say whether a path names a record.

    A record's path is FILE.rec/KEY@OFFSET, so that it goes wherever an image file's does.
    """
    return path.parent.suffix.lower() == SUFFIX and "@" in path.name and path.parent.is_file()


def image_bytes(path: Path) -> bytes:
    key, offset = map(int, path.name.split("@"))
    with path.parent.open("rb") as file:
        return read_record(file, key, offset)[1]


def read_index(path: Path) -> NDArray[np.int64]:
    """Read a row of key and offset for each record of a `.rec` file, in order of key: 16 bytes each."""
    listing = path.with_suffix(".idx")
    try:
        if not listing.is_file():
            raise FileNotFoundError("it is not there")
        index = np.loadtxt(listing, np.int64, ndmin=2, usecols=(0, 1))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} needs its index, {listing.name}, with a key and an offset a line ({error}).") from None
    return index if (np.diff(index[:, 0]) > 0).all() else index[np.argsort(index[:, 0], kind="stable")]


def read_record(file: BinaryIO, key: int, offset: int) -> tuple[tuple[float, ...], bytes]:
    """Read a record's labels and what follows them."""
    try:
        data = _joined_chunks(file, offset)
        count, label, _, _ = HEADER.unpack_from(data)
        if HEADER.size + 4 * count > len(data):
            raise ValueError(f"it claims {count:,} labels")
    except (ValueError, struct.error) as error:
        raise UserError(
            f"Record {key} of {file.name}, at byte {offset:,}, is cut short or corrupt: {error}. Copy the file and "
            "its index again."
        ) from None
    return struct.unpack_from(f"<{count}f", data, HEADER.size) or (label,), data[HEADER.size + 4 * count :]


def _joined_chunks(file: BinaryIO, offset: int) -> bytes:
    end, chunks = os.fstat(file.fileno()).st_size, list[bytes]()
    while True:
        if not 0 <= offset <= end - 8:
            raise ValueError("the file ends before it")
        file.seek(offset)
        magic, word = struct.unpack("<4sI", file.read(8))
        flag, length = divmod(word, 1 << LENGTH_BITS)
        if magic != MAGIC or flag not in ((MIDDLE, LAST) if chunks else (WHOLE, FIRST)):
            raise ValueError("no record starts there")
        if offset + 8 + length > end:  # Checked before reading, so that a corrupt length allocates nothing.
            raise ValueError(f"its {length:,} bytes pass the end of the file")
        chunks.append(file.read(length))
        if flag in (WHOLE, LAST):
            return MAGIC.join(chunks)
        offset += 8 + length + -length % 4
