"""What `auto` means for faces."""

import math

from treadle.config.recipe import Draft
from treadle.data.listing import Samples
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.classification.layouts import labels_of
from treadle.jobkit.defaults import Pace, choose_pooled_training, useful_side
from treadle.jobkit.foundation import Budget, Pooling, Suitability
from treadle.jobs.face.layouts import Face
from treadle.jobs.face.recipe import MOBILEFACENET, FaceRecipe
from treadle.nn import catalog

SIDE = 112
FEWEST_TO_TUNE = 1000
MIRROR_SECONDS = 15


def suitability(train: Samples[Face], budget: Budget) -> Suitability:
    """Judge the foundation backbone. Margins take more steps than a transformer can take without a GPU."""
    obstacle = Pooling(train, budget, square=True).suitability().obstacle
    may_replace = budget.device.type != "cuda" and len(train) >= FEWEST_TO_TUNE
    return Suitability(obstacle, replace_above=foundation.ERROR_WORTH_TUNING if may_replace else math.inf)


def decide(draft: Draft[FaceRecipe], train: Samples[Face], budget: Budget) -> Pace:
    recipe, identities = draft.recipe, labels_of(train)
    if len(identities) < 2:
        raise UserError(f"The training data has only the identity {identities[0]}. Add images of others.")
    if not foundation.is_foundation(recipe):
        backbone = catalog.describe(recipe.backbone)
        side = backbone.side if backbone.fixed_input_size else min(SIDE, useful_side(recipe, train))
        draft.choose("aligned faces need no more", size=side)
    choose_pooled_training(draft, train, budget, square=True)
    if foundation.is_foundation(recipe) and recipe.cache_features == "on":
        side = Pooling(train, budget, square=True).frozen_side()
        if 2 * len(train) * foundation.cost(side, side) > MIRROR_SECONDS * budget.tokens_per_second:
            draft.choose("the features of mirror images would take long", flip="none")
    draft.choose("a mirror changes no identity", flip="horizontal")
    draft.choose("that is usual for the backbone", embedding_size=128 if recipe.backbone == MOBILEFACENET else 512)
    draft.choose("that is the published margin", margin=0.35 if recipe.loss == "cosface" else 0.5)
    draft.choose("that suits this many identities", logit_scale=64.0 if len(identities) >= 1000 else 32.0)
    return Pace()
