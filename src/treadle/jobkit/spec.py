"""What a stored model says about itself, beside its weights. Reading that needs no timm, and only making it does."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from treadle.data.listing import Samples
from treadle.data.sources.deep_images import Levels, levels_of
from treadle.data.sources.images import Decoder, Size
from treadle.data.sources.preprocessors import Centred, Stretched
from treadle.jobkit.trust.stored import UNFAMILIAR, UNSURE, Calibration, Familiarity
from treadle.messages import log
from treadle.nn.stored_timm import TimmModel


class Preprocessing(BaseModel):
    """RGB at `size` (width, height), scaled to 0..1; the network itself applies `mean` and `std`.

    Data that is stored in more than 8 bits is black and white at `levels`. A model without them scales it by `bits`,
    the depth of its training data. A classifier sees the `whole` picture, stretched to `size`, or else
    `central_share` of the sides of the largest central crop.
    """

    model_config = ConfigDict(frozen=True)
    size: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bits: int = 0
    central_share: float = 1
    levels: Levels | None = None
    whole: bool = False

    @classmethod
    def of(cls, backbone: str, size: Size, samples: Samples[Any], central_share: float = 1) -> Self:
        from treadle.nn import catalog

        config = catalog.describe(backbone)
        bits = int(samples.facts["bits"].max())
        if levels := levels_of(samples.facts):
            log.info(f"Reading high-depth images from {levels[0]:g} as black to {levels[1]:g} as white.")
        return cls(size=size, mean=config.mean, std=config.std, bits=bits, central_share=central_share, levels=levels)

    def decoder(self, max_pixels: int, drafts: bool = True) -> Decoder:
        return Decoder(max_pixels, self.bits, drafts, self.levels)

    def stretching(self, max_pixels: int, drafts: bool = False) -> Stretched:
        return Stretched(self.decoder(max_pixels, drafts), self.size)

    def framing(self, max_pixels: int, drafts: bool = False) -> Stretched:
        """Give the way in which a classifier brings a picture to its input."""
        decoder = self.decoder(max_pixels, drafts)
        return Stretched(decoder, self.size) if self.whole else Centred(decoder, self.size, self.central_share)


class Spec(BaseModel):
    """Enough to rebuild a network and feed it. A job's spec adds what its own network needs."""

    model_config = ConfigDict(frozen=True)
    backbone: str
    network: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    timm_model: TimmModel | None = None
    """How to build a backbone that came from a hub or a folder, so that the model needs neither."""
    peaks: bool = False
    """Whether a transformer's pooled features are followed by each channel's maximum over the patches."""
    calibrations: dict[str, Calibration] = {}
    """By the name of a head, which is empty for a model's only one."""
    familiarity: Familiarity | None = None

    def __init__(self, **fields: Any) -> None:
        """Make a new spec, and describe an external backbone in it.

        A job's plan calls this, while a stored spec is validated, and so never looks anything up.
        """
        from treadle.nn import timm_models

        if "timm_model" not in fields and timm_models.is_external(fields.get("backbone", "")):
            fields["timm_model"] = timm_models.look_up(fields["backbone"])[0]
        super().__init__(**fields)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # Or validation would call it too.

    def calibration(self, head: str = "") -> Calibration:
        return self.calibrations.get(head) or Calibration()

    def sure_from(self, asked: float | None, head: str = "") -> float | None:
        """Return the score below which a head's class is unsure: the one `asked` for, or else any of the model's."""
        return (self.calibration(head).sure_from or None) if asked is None else asked

    @property
    def flags(self) -> tuple[str, ...]:
        """The names of the outputs that follow a graph's answers. Each has a truth value for each input."""
        if not self.familiarity:
            return ()
        can_doubt = any(calibration.sure_from for calibration in self.calibrations.values())
        return (UNSURE, UNFAMILIAR) if can_doubt else (UNFAMILIAR,)

    def split_flags(self, outputs: Sequence[Any]) -> tuple[Sequence[Any], list[bool]]:
        """Part a graph's answers from whether each of its inputs is unfamiliar."""
        if not self.flags:
            return outputs, [False] * len(outputs[0])
        return outputs[: -len(self.flags)], outputs[-1].tolist()
