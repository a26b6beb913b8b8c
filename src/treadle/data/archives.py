"""A dataset that comes as a .zip file."""

import shutil
import zipfile
import zlib
from functools import partial
from pathlib import Path, PureWindowsPath

from treadle.data.context import DataContext
from treadle.data.sources.cache import SHARE_OF_FREE_DISK, fingerprint
from treadle.errors import UserError
from treadle.messages import count, log

MOST_FILES = 2_000_000
BLOCK_BYTES = 4096  # What even an empty file takes on a disk.
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


def unpack_if_zipped(data: Path, context: DataContext) -> Path:
    """Return the folder in the cache that holds a .zip's files, or any other path as it is."""
    if data.suffix.lower() != ".zip" or not data.is_file():
        return data
    try:
        with zipfile.ZipFile(data, metadata_encoding=context.encoding or "utf-8") as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            _require_safe(data, members, context.cache.limit)
            contents = fingerprint((member.filename, member.CRC, member.file_size) for member in members)
            folder = context.cache.remembered_folder(f"zip-{contents}", partial(_extract, data, archive, members))
    except UNREADABLE as error:
        remedy = "Give its names' --encoding" if isinstance(error, UnicodeError) else "Download it again"
        raise UserError(f"{data} cannot be unpacked ({error}). {remedy}, or unpack it yourself.") from None
    except OSError as error:
        raise UserError(f"Cannot read {data}: {error.strerror}. Check the file and its permissions.") from None
    return folder


def _require_safe(data: Path, members: list[zipfile.ZipInfo], limit: int) -> None:
    """Refuse an archive by its index alone. No member gives more bytes than that states."""
    if len(members) > MOST_FILES:
        raise UserError(f"{data} holds more than {MOST_FILES:,} files. Unpack it yourself.")
    if (size := _size_on_disk(members)) > limit:
        raise UserError(f"{data} unpacks to {size / 1e6:,.0f} MB. Raise --cache-limit, or unpack it yourself.")
    for member in members:
        name = PureWindowsPath(member.filename)  # Which knows both kinds of slash.
        if name.anchor or ".." in name.parts or not name.parts:
            raise UserError(f"{data} holds {member.filename}, which leads out of its folder. Pack it again.")
        if member.flag_bits & 1:
            raise UserError(f"{data} needs a password. Unpack it yourself.")


def _size_on_disk(members: list[zipfile.ZipInfo]) -> int:
    return sum(max(BLOCK_BYTES, member.file_size) for member in members)


def _extract(data: Path, archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], folder: Path) -> None:
    """Write each member as a plain file, so that none becomes a link."""
    if _size_on_disk(members) > SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free:
        raise UserError(f"{data} does not fit on the disk of {folder.parent}. Choose another --cache-dir.")
    log.info(f"Unpacking {count(len(members), 'file')} of {data} into the cache.")
    for member in members:
        path = folder.joinpath(*PureWindowsPath(member.filename).parts)
        if path.exists():
            raise UserError(f"{data} holds two files called {member.filename}. Pack it again with one.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, path.open("wb") as file:
            shutil.copyfileobj(source, file)
