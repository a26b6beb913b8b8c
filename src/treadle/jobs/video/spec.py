"""What a stored video classifier says about itself."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from treadle.data.arrays import Rows
from treadle.jobkit.spec import Spec
from treadle.jobs.video.recipe import Fusion, VideoNetworkName

Stream = Literal["rgb", "flow"]
CHANNELS: dict[Stream, int] = {"rgb": 3, "flow": 2}


class VideoSpec(Spec):
    """An input has `segments` of `frames`, and each frame the channels of its `streams` in turn."""

    network: VideoNetworkName
    segments: int
    frames: int
    frame_stride: int
    streams: tuple[Stream, ...]
    fusion: Fusion | None
    dropout: float

    @property
    def channels(self) -> list[int]:
        return [CHANNELS[stream] for stream in self.streams]

    def sampled(self, lengths: ArrayLike, places: ArrayLike) -> Rows:
        """Return frame numbers of shape (clips, segments, frames).

        `places` say how far along each segment, from 0 to 1. A short clip gives its frames to several segments, and its
        last frame for any past its end.
        """
        lengths = np.asarray(lengths)[:, None]
        starts = np.maximum(1, lengths - (self.frames - 1) * self.frame_stride)
        first = ((np.arange(self.segments) + np.asarray(places)) * starts / self.segments).astype(np.int64)
        return np.minimum(first[..., None] + self.frame_stride * np.arange(self.frames), lengths[..., None] - 1)
