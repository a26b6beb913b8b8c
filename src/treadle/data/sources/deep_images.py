"""Scientific images: more than 8 bits a value, or more bands than RGB."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from treadle.errors import UserError

MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_BIT_DEPTH_AT = 24
COLOUR_BANDS: dict[int, int] = {
    tifffile.PHOTOMETRIC.MINISWHITE: 1,
    tifffile.PHOTOMETRIC.MINISBLACK: 1,
    tifffile.PHOTOMETRIC.PALETTE: 1,
    tifffile.PHOTOMETRIC.SEPARATED: 4,
}


def refuse_extra_bands(content: bytes, path: Path) -> None:
    """Pillow would drop such bands, or take one for transparency, without a word."""
    if not content.startswith(TIFF_SIGNATURES):
        return
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        colours = COLOUR_BANDS.get(page.photometric, 3)
        has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
        bands = series.size // (page.imagewidth * page.imagelength)
    if bands > colours + has_alpha:
        raise UserError(
            f"{path} has {bands} bands or pages, and Treadle reads grey or colour pictures, with or without alpha. "
            "Save the bands that you need as one such picture."
        )


def values(image: Image.Image, content: bytes, path: Path) -> NDArray[np.generic] | None:
    """The stored values of an image with more than 8 bits each, and None for an ordinary one."""
    if image.mode in MODES:
        stored = np.asarray(image)
    # Pillow keeps only the high byte of 16-bit colour, which leaves 16 levels of 12-bit data.
    elif image.format == "PNG" and content[PNG_BIT_DEPTH_AT] == 16:
        stored = imagecodecs.png_decode(content)
    elif isinstance(image, TiffImagePlugin.TiffImageFile) and 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ()):
        planar = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
        stored = np.moveaxis(tifffile.imread(io.BytesIO(content)), 0 if planar else -1, -1)
    else:
        return None
    if not stored.min() >= 0:
        raise UserError(f"{path} has negative or undefined values. Rescale it to start at 0.")
    return stored


def bits_in_use(stored: NDArray[np.generic]) -> int:
    """The sensor depth that the values suggest, a few hot pixels aside; 1 for floats between 0 and 1."""
    peak = float(np.quantile(_colours(stored), 0.999))
    if stored.dtype.kind == "f" and peak <= 1:
        return 1
    return max(8, int(peak).bit_length() + 1 & ~1)


def to_bytes(stored: NDArray[np.generic], bits: int) -> NDArray[np.uint8]:
    """Scale to 8 bits, with white at the top of `bits`, or of the image's own depth where that is more."""
    scaled = stored.astype(np.float32)
    colours = _colours(scaled)
    colours *= 255 / (2 ** max(bits, bits_in_use(stored)) - 1)
    if colours is not scaled:
        scaled[..., -1] *= 255 / max(1, scaled[..., -1].max())
    return scaled.round().clip(0, 255).astype(np.uint8)


def _colours(stored: np.ndarray) -> np.ndarray:
    return stored[..., :-1] if stored.shape[2:] in ((2,), (4,)) else stored
