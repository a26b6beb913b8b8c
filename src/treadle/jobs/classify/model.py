"""What a stored classifier says about itself, and the network that a search found."""

from typing import Any

import torch
from torch import Tensor, nn

from treadle.config.recipe import Draft
from treadle.data.listing import Samples
from treadle.errors import UserError
from treadle.jobkit.classification.batches import small_side
from treadle.jobkit.spec import Spec
from treadle.jobs.classify.recipe import CELLS, ClassifyRecipe
from treadle.messages import log
from treadle.nn.backbone import Backbone
from treadle.nn.cells import architecture
from treadle.nn.cells.architecture import Architecture
from treadle.nn.cells.spaces import SPACES
from treadle.nn.cells.stack import CellStack, StackShape, auxiliary_head
from treadle.nn.network import Network

PUBLISHED_SHAPE = StackShape(cells=20, channels=36)


class ClassifierSpec(Spec):
    dropout: float = 0.0
    architecture: Architecture | None = None
    auxiliary: bool = False


class SearchedClassifier(Network):
    """From RGB between 0 and 1 to a logit per class; in training, the auxiliary head's logits too."""

    class_weights = ("head.", "auxiliary.9.")
    drop_path: Tensor

    def __init__(self, spec: ClassifierSpec, found: Architecture) -> None:
        super().__init__()
        shape = StackShape(found.cells or PUBLISHED_SHAPE.cells, found.channels or PUBLISHED_SHAPE.channels)
        stack = CellStack(SPACES[found.space], found.to_cells(), shape)
        self.backbone: Backbone = Backbone(stack, spec.preprocessing)
        self.dropout, self.head = nn.Dropout(spec.dropout), nn.Linear(stack.width, len(spec.classes))
        self.auxiliary = auxiliary_head(stack.middle_width, len(spec.classes)) if spec.auxiliary else None
        # A tensor, so that a captured step follows its ramp.
        self.register_buffer("drop_path", torch.zeros(()), persistent=False)
        self.drops_paths = False

    def pooled_heads(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, images: Tensor) -> Any:
        drop = self.drop_path if self.training and self.drops_paths else None
        features, middle = self.backbone.encode(images, drop=drop)
        logits = self.head(self.dropout(features))
        return (logits, self.auxiliary(middle)) if self.training and self.auxiliary else logits


def choose_shape(draft: Draft[ClassifyRecipe], train: Samples[str]) -> None:
    """Choose the search's own shape, or else the published one."""
    recipe = draft.recipe
    found = architecture.read(recipe.network)
    if recipe.backbone != CELLS:
        raise UserError(f"A searched --network takes the place of --backbone {recipe.backbone}. Leave that out.")
    if recipe.val_fraction and (remedy := _for_the_same_split(found.search, recipe.val_fraction)):
        log.warning(
            "The search held out other samples than this run does, so on the same data it has seen this validation "
            f"split. For an honest score {remedy}."
        )
    draft.choose("the search used that shape", size=found.size, cells=found.cells, channels=found.channels)
    draft.choose("networks of cells were made for pictures of up to 32 pixels", size=small_side(train))
    draft.choose("DARTS was published so", cells=PUBLISHED_SHAPE.cells, channels=PUBLISHED_SHAPE.channels)
    draft.choose("that is usual for a network of cells", aux_weight=0.4, drop_path=0.1, clip=5.0)


def architecture_of(recipe: ClassifyRecipe) -> Architecture:
    """Read `--network`, and give it the recipe's shape."""
    shape = {"cells": recipe.cells, "channels": recipe.channels, "size": recipe.size, "parameters": None, "flops": None}
    return architecture.read(recipe.network).model_copy(update=shape)


def _for_the_same_split(search: dict[str, Any], val_fraction: float) -> str | None:
    """Say what the user must do, if anything. A split that an earlier release drew cannot be had again."""
    if not (held_out := search.get("val_fraction")):
        return None
    if not search.get("grouped"):
        return "search again, or give separate --val-data"
    return f"use its --val-fraction {held_out}" if held_out != val_fraction else None
