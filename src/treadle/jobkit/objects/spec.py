"""What a stored detector says about itself."""

from typing import ClassVar, Self

from treadle.data.sources.images import Size
from treadle.errors import UserError
from treadle.jobkit.thresholds import ThresholdSpec

NMS_OVERLAP = 0.6


class DetectorSpec(ThresholdSpec):
    """An image is scaled to fit the input size and put in its top left corner, on grey.

    `strides` are those of the feature maps that the detector predicts from. With a `tile`, an image is first cut
    into overlapping parts of the input's shape, whose longer side is that many of the image's pixels.
    """

    outputs: ClassVar[tuple[str, ...]] = ("boxes", "labels", "scores")
    """The names of what the network's `detect` returns."""

    usual_threshold = 0.3
    strides: tuple[int, ...]
    max_detections: int
    tile: int = 0
    overview: bool = False
    """Whether the whole image is looked at beside its tiles, for objects that are too large for those."""
    stretches: bool = False
    """Whether a whole image is stretched to fill the input instead."""

    def require_size(self, size: Size) -> None:
        from treadle.nn import catalog  # It imports torch.

        if size != self.preprocessing.size and catalog.maps_need_one_size(catalog.model_of(self)):
            raise UserError(f"The backbone {self.backbone} takes only the size that it trained at. Leave out --size.")

    def resized(self, size: Size) -> Self:
        """Return the spec for the same network, given inputs of another size."""
        self.require_size(size)
        return self.model_copy(update={"preprocessing": self.preprocessing.model_copy(update={"size": size})})
