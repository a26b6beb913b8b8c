"""What a stored model says about itself, beside its weights."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from treadle.data.listing import Samples
from treadle.data.sources.images import Decoder, Size
from treadle.messages import log
from treadle.nn import catalog


class Preprocessing(BaseModel):
    """RGB at `size` (width, height), scaled to 0..1; the network itself applies `mean` and `std`.

    `bits` is the depth of the training data where that was stored in more than 8 bits, and else 0. A job that
    predicts from a central crop takes `central_share` of the sides of the largest one.
    """

    model_config = ConfigDict(frozen=True)
    size: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bits: int = 0
    central_share: float = 1

    @classmethod
    def of(cls, backbone: str, size: Size, samples: Samples[Any], central_share: float = 1) -> Self:
        config = catalog.describe(backbone)
        # One depth for all, so that a dark image is not brightened more than the others.
        if (bits := int(samples.facts["bits"].max())) > 1:
            log.info(f"Reading high-depth images as {bits}-bit data.")
        return cls(size=size, mean=config.mean, std=config.std, bits=bits, central_share=central_share)

    def decoder(self, max_pixels: int) -> Decoder:
        return Decoder(max_pixels, self.bits)


class Spec(BaseModel):
    """Enough to rebuild a network and feed it. A job's spec adds what its own network needs."""

    model_config = ConfigDict(frozen=True)
    backbone: str
    network: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
