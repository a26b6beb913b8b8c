"""The input of a classifier."""

from typing import Any

import numpy as np

from treadle.config.recipe import CroppingRecipe
from treadle.data.arrays import Floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.jobkit.foundation import shorter_side
from treadle.jobkit.spec import Preprocessing


def small_side(samples: Samples[str]) -> int:
    """The input of a network of cells. Those were made for 32 px, and shrink an image only four times."""
    return min(32, max(8, round(shorter_side(samples) / 4) * 4))


def preprocessing_for(recipe: CroppingRecipe, train: Samples[Any], context: DataContext) -> Preprocessing:
    """Describe the input of a classifier, which sees the whole picture."""
    inputs = Preprocessing.of(recipe.backbone, recipe.size, train)
    framing = {"central_share": recipe.central_share} if context.continues_old_run else {"whole": True}
    return inputs.model_copy(update=framing)


def aspects_to_restore(samples: Samples[Any], inputs: Preprocessing) -> Floats:
    """Give the shape that augmentation takes each picture to have. One that is seen whole keeps the input's."""
    return np.full(len(samples), np.divide(*inputs.size)) if inputs.whole else np.divide(*samples.sizes.T)
