"""From HDR video, as phones record it, to the sRGB that models are trained on. The constants are ITU-R BT.2100's."""

from functools import cache

import numpy as np

from treadle.data.arrays import Floats, Pixels

PQ, HLG = 16, 18
CURVES = (PQ, HLG)
"""FFmpeg's numbers for the transfer curves of HDR."""

WHITE_NITS, HLG_PEAK_NITS = 203, 1000  # BT.2408.
# Light up to this share of white is kept as it is, and all above is squeezed into the rest.
KNEE = 0.7
FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)
LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)


def to_srgb(signal: np.ndarray, curve: int) -> Pixels:
    """Convert 16-bit RGB in BT.2020's colours."""
    light = _light_by_level(curve)[signal]
    if curve == HLG:  # It holds the scene's light, to which a display adds contrast.
        light *= (light @ LUMINANCE)[..., None] ** 0.2 * (HLG_PEAK_NITS / WHITE_NITS)
    light = (light @ FROM_BT2020.T).clip(min=0)
    light = np.minimum(light, KNEE) + (1 - KNEE) * np.tanh((light - KNEE).clip(min=0) / (1 - KNEE))
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)


@cache
def _light_by_level(curve: int) -> Floats:
    signal = np.linspace(0, 1, 2**16)
    if curve == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = nits / WHITE_NITS
    return light.astype(np.float32)
