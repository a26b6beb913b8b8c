"""Scientific images: more than 8 bits a value, or more bands than RGB."""

import io
import math
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

Levels = tuple[float, float]
"""The stored values that become black and white."""

# A share of a picture's pixels that may be hot or dead, and of a dataset's pictures that may be blank or blown out.
ODD_PIXELS, ODD_PICTURES = 1e-4, 0.1
MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_BIT_DEPTH_AT = 24
STORED = "treadle.stored"
COLOUR_BANDS: dict[int, int] = {
    tifffile.PHOTOMETRIC.MINISWHITE: 1,
    tifffile.PHOTOMETRIC.MINISBLACK: 1,
    tifffile.PHOTOMETRIC.PALETTE: 1,
    tifffile.PHOTOMETRIC.SEPARATED: 4,
}


class TiffLayout(NamedTuple):
    """Pillow would drop `extra_bands`, beyond colour and alpha, or take one for transparency, without a word."""

    size: tuple[int, int]
    bands: int
    extra_bands: bool


def describe_tiff(content: bytes) -> TiffLayout | None:
    if not content.startswith(TIFF_SIGNATURES):
        return None
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        colours = COLOUR_BANDS.get(page.photometric, 3)
        has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
        bands = series.size // (page.imagewidth * page.imagelength)
        return TiffLayout((page.imagewidth, page.imagelength), bands, bands > colours + has_alpha)


def stand_in(content: bytes) -> Image.Image:
    """Make a picture for a TIFF that Pillow cannot open, such as one of floats in colour. `values` gives its own."""
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        stored = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
    if stored.dtype.kind not in "fiu":
        raise ValueError(f"its values are of the type {stored.dtype}")
    image = Image.fromarray(np.atleast_3d(stored)[..., 0].astype(np.float32))
    image.info[STORED] = stored
    return image


def values(image: Image.Image, content: bytes) -> NDArray[np.generic] | None:
    """Return the stored values of an image with more than 8 bits each, and None for an ordinary one."""
    if STORED in image.info:
        stored = image.info[STORED]
    elif image.mode in MODES:
        stored = np.asarray(image)
    # Pillow keeps only the high byte of 16-bit colour, which leaves 16 levels of 12-bit data.
    elif image.format == "PNG" and content[PNG_BIT_DEPTH_AT] == 16:
        stored = imagecodecs.png_decode(content)
    elif isinstance(image, TiffImagePlugin.TiffImageFile) and 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ()):
        planar = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
        stored = np.moveaxis(tifffile.imread(io.BytesIO(content)), 0 if planar else -1, -1)
    else:
        return None
    return stored


def bits_in_use(stored: NDArray[np.generic]) -> int:
    """Return the sensor depth that the values suggest, a few hot pixels aside; 1 for floats between 0 and 1."""
    peak = float(np.quantile(_defined(stored), 0.999))
    if stored.dtype.kind == "f" and peak <= 1:
        return 1
    return max(8, int(peak).bit_length() + 1 & ~1)


def value_range(stored: NDArray[np.generic]) -> Levels:
    """Find the least and the greatest value, a few hot or dead pixels aside."""
    values = _defined(stored)
    odd = min(math.ceil(ODD_PIXELS * len(values)), (len(values) - 1) // 2)
    low, high = np.partition(values, [odd, -1 - odd])[[odd, -1 - odd]].tolist()
    return low, high


def levels_of(facts: NDArray[np.void]) -> Levels | None:
    """Choose one range for all the pictures with these facts, so that a dark one stays dark. None if they are 8-bit.

    It takes in every picture but those far outside the usual range, such as a black frame.
    """
    deep = facts[facts["bits"] > 0]
    if not len(deep):
        return None
    lows, highs = deep["low"].astype(float), deep["high"].astype(float)
    low = np.quantile(lows, ODD_PICTURES, method="higher")
    high = np.quantile(highs, 1 - ODD_PICTURES, method="lower")
    reach = max(0, high - low)
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
    return (float(low), float(high)) if low < high else None


def to_bytes(stored: NDArray[np.generic], bits: int, levels: Levels | None = None) -> NDArray[np.uint8]:
    """Scale to 8 bits, between `levels`. Without them, white is the top of `bits` or of the image's own depth."""
    low, high = levels or (0, 2 ** max(bits, bits_in_use(stored)) - 1)
    scaled = stored.astype(np.float32)
    colours = _colours(scaled)
    colours -= low
    colours *= 255 / (high - low)
    if colours is not scaled:
        scaled[..., -1] *= 255 / max(1, scaled[..., -1].max())
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def _colours(stored: np.ndarray) -> np.ndarray:
    return stored[..., :-1] if stored.shape[2:] in ((2,), (4,)) else stored


def _defined(stored: np.ndarray) -> np.ndarray:
    """List the colours' finite values. Instruments write NaN where they measured nothing."""
    values = _colours(stored).ravel()
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return values if len(values) else np.zeros(1)
