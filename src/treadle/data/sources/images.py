"""Decoding image files to upright 8-bit RGB."""

import errno
import io
import logging
import math
import stat
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from treadle import files
from treadle.data.samples import Facts
from treadle.data.sources import deep_images, recordio
from treadle.errors import UserError

MOST_BYTES = 2**31

Key = tuple[int, tuple[int, int]]
"""The hash of a file's contents, and the size at which it was decoded."""

Size = tuple[int, int]
"""Width, then height."""
InMemoryImage = Image.Image | np.ndarray | bytes

# A list, so that no file reaches a plugin that runs an outside program, as EPS does.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm",
     ".pnm", ".jp2", ".heic", ".heif", ".hif", ".avif"]
)  # fmt: skip
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
SIDEWAYS = (5, 6, 7, 8)
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
FAILURES = (OSError, SyntaxError, ValueError, EOFError, LookupError, RuntimeError, ArithmeticError, struct.error)
ORIGINAL_SIZE = "treadle.original_size"


class Drafts:
    """RGB pictures in a temporary file in `folder`. One that is not there is just decoded, to the same pixels."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        self._places: dict[Key, tuple[int, tuple[int, int]]] = {}
        self._bytes = 0

    def put(self, key: Key, picture: Image.Image) -> None:
        with self._lock, suppress(OSError):  # The disk is full.
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pixels = picture.tobytes()
            self._file.seek(self._bytes)
            if self._bytes + len(pixels) <= MOST_BYTES and self._file.write(pixels) == len(pixels):
                self._places[key] = self._bytes, picture.size
                self._bytes += len(pixels)

    def get(self, key: Key) -> Image.Image | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            start, (width, height) = self._places[key]
            self._file.seek(start)
            return Image.frombytes("RGB", (width, height), self._file.read(3 * width * height))

    def __reduce__(self) -> tuple[type["Drafts"], tuple[Path]]:
        """Pickle without the pictures. Another process starts with none."""
        return Drafts, (self._folder,)


class _DecodingSettings:
    """Threads decode at once, so the first to enter changes the settings and the last to leave puts them back."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                # It logs what it then raises. A change of level would visit every logger, twice for each picture.
                tiffs = logging.getLogger("tifffile")
                self._undo.callback(setattr, tiffs, "disabled", tiffs.disabled)
                tiffs.disabled = True
                self._undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                Image.MAX_IMAGE_PIXELS = None  # --max-pixels takes its place.
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


decoding_settings = _DecodingSettings()


class DamagedImageError(Exception):
    """The file cannot be decoded. The message says why, and the caller names the file."""


class UnsuitableImageError(DamagedImageError):
    """The file is sound, but past a limit or of a kind that is not read. A dataset with many such is refused."""


def is_image(path: Path) -> bool:
    """Return whether the file is named as an image, or else is one."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with decoding_settings, open_file(path) as file, _open(file):
            return True
    except FAILURES:
        return False


def open_file(path: Path) -> BinaryIO:
    """Open a regular file. Opening a named pipe would wait for ever, and a device may have no end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    return path.open("rb")


def _open(file: BinaryIO) -> Image.Image:
    start = file.read(32)
    file.seek(0)
    if start[4:8] == b"ftyp" and any(brand in start[8:] for brand in HEIF_BRANDS):
        from pillow_heif import HeifImageFile  # Not registered, which would change Pillow for the whole program.

        return HeifImageFile(file)
    return Image.open(file, formats=FORMATS)


@dataclass(frozen=True)
class Decoder:
    """Refuses images past `max_pixels`. Data of more than 8 bits is scaled between `levels`, or else by its `bits`.

    A decoder that `drafts` takes a large JPEG at a fraction of its size where that is enough. It is much faster, and
    suits training. Predicting and scoring do without, so that a picture gives one answer in whatever form it comes.
    It `writes` its drafts to one place, or `reads` another decoder's from there.
    """

    max_pixels: int
    bits: int = 0
    drafts: bool = True
    levels: deep_images.Levels | None = None
    reads: Drafts | None = field(default=None, repr=False, compare=False)
    writes: Drafts | None = field(default=None, repr=False, compare=False)

    def measure(self, path: Path, content: bytes) -> Facts:
        """Learn a file's size, orientation and range of values."""
        with self.opened(path, content) as image:
            width, height = upright_size(image)
            facts = Facts(width=width, height=height, orientation=orientation(image))
            if (deep := deep_images.values(image, content)) is None:
                return facts
            low, high = deep_images.value_range(deep)
            return facts._replace(bits=deep_images.bits_in_use(deep), low=low, high=high)

    def __call__(self, path: Path, at_least: Size | None = None) -> Image.Image:
        """Decode a file. A draft may come out smaller, though not below `at_least`."""
        return self._decode(path, read(path), at_least)

    def _decode(self, path: Path, content: bytes, at_least: Size | None) -> Image.Image:
        with self.opened(path, content) as image:
            if (deep := deep_images.values(image, content)) is not None:
                shallow = Image.fromarray(deep_images.to_bytes(deep, self.bits, self.levels))
                shallow.getexif()[ExifTags.Base.Orientation] = orientation(image)
                return upright_rgb(shallow)
            size = upright_size(image)
            if at_least and self.drafts:
                image.draft("RGB", at_least[::-1] if orientation(image) in SIDEWAYS else at_least)
            decoded = self._draft(image, content) if upright_size(image) != size else upright_rgb(image)
            decoded.info[ORIGINAL_SIZE] = size
            return decoded

    def _draft(self, image: Image.Image, content: bytes) -> Image.Image:
        if not (self.reads or self.writes):
            return upright_rgb(image)
        key = hash(content), image.size
        decoded = (self.reads and self.reads.get(key)) or upright_rgb(image)
        if self.writes:
            self.writes.put(key, decoded)
        return decoded

    def from_memory(self, image: InMemoryImage) -> Image.Image:
        """Bring a file's bytes, a Pillow image, or an array of shape (height, width[, bands]) to the same form."""
        if isinstance(image, bytes):
            try:
                return self._decode(Path("<bytes>"), image, None)
            except DamagedImageError as error:
                raise UserError(f"A picture given as bytes is {error}. Give the whole of an image file.") from None
        if isinstance(image, Image.Image) and image.mode not in deep_images.MODES:
            return upright_rgb(image.copy())
        values = np.asarray(image)
        if values.ndim not in (2, 3) or values.shape[2:] > (4,):
            raise UserError(f"An array of shape {values.shape} is no image. Give (height, width, 1 to 4 bands).")
        values = values[..., 0] if values.shape[2:] == (1,) else values
        if values.dtype != np.uint8:
            values = deep_images.to_bytes(values, self.bits, self.levels)
        return upright_rgb(Image.fromarray(values))

    @contextmanager
    def opened(self, path: Path, content: bytes) -> Iterator[Image.Image]:
        """Yield the file with only its header read. Any failure to decode it inside is a `DamagedImageError`."""
        try:
            with decoding_settings, self._open_content(content) as image:
                require_size(image.size, self.max_pixels)
                yield image
        except UnidentifiedImageError:
            raise DamagedImageError("damaged, or not in an image format that can be read") from None
        except FAILURES as error:
            raise DamagedImageError(f"damaged ({error})") from None

    def _open_content(self, content: bytes) -> Image.Image:
        if (tiff := deep_images.describe_tiff(content)) is None:
            return _open(io.BytesIO(content))
        if tiff.extra_bands:
            raise UnsuitableImageError(
                f"made of {tiff.bands} bands or pages, and Treadle reads grey or colour pictures, with or without "
                "alpha. Save the bands that you need as one such picture"
            )
        try:
            return _open(io.BytesIO(content))
        except UnidentifiedImageError:  # Pillow knows few kinds of deep TIFF.
            require_size(tiff.size, self.max_pixels)
            return deep_images.stand_in(content)


def require_size(size: Size, max_pixels: int) -> None:
    if math.prod(size) > max_pixels:
        raise UnsuitableImageError(f"too large, with more than {max_pixels:,} pixels. Shrink it, or raise --max-pixels")


def read(path: Path) -> bytes:
    try:
        if recordio.is_record(path):
            return recordio.image_bytes(path)
        with open_file(path) as file:
            return file.read()
    except OSError as error:
        raise DamagedImageError(f"cannot be read ({error.strerror})") from None


def save(path: Path, image: Image.Image, **settings: Any) -> None:
    with files.replacing(path) as file:
        image.save(file, Image.registered_extensions()[path.suffix], **settings)


def original_size(decoded: Image.Image) -> Size:
    """Return the size of the file that an image was decoded from, perhaps at a fraction of it."""
    return decoded.info.get(ORIGINAL_SIZE, decoded.size)


def upright_size(image: Image.Image) -> Size:
    # Pillow turns TIFFs itself, and reports their size after the turn.
    return image.size[::-1] if image.format != "TIFF" and orientation(image) in SIDEWAYS else image.size


def upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    image = turn_upright(image, orientation(image))
    if image.has_transparency_data:
        # The colour under transparent pixels is arbitrary, and viewers show white there.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def orientation(image: Image.Image) -> int:
    # PNG's own method decodes the pixels, in case EXIF data follows them.
    with suppress(*FAILURES, TypeError):  # Viewers show a picture with a broken tag as it is stored.
        if (stated := Image.Image.getexif(image).get(ExifTags.Base.Orientation)) in TURNS:
            return int(stated)
    return 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    """Turn a picture as an EXIF orientation says, and leave its other tags unread."""
    if orientation not in TURNS:
        return image
    turned = image.transpose(TURNS[orientation])
    turned.info = {name: value for name, value in image.info.items() if name == "transparency"}
    return turned
