"""What a run with a pretrained detector checks, says and stores before it starts."""

from typing import Any

from treadle.data.listing import Samples
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.errors import UserError
from treadle.jobs.detect.pretrained import checkpoints
from treadle.jobs.detect.pretrained.blueprint import Blueprint
from treadle.jobs.detect.pretrained.checkpoints import Checkpoint
from treadle.jobs.detect.recipe import DetectRecipe
from treadle.messages import log, some

MOST_CLASSES_SHOWN = 80


def require_checkpoint(recipe: DetectRecipe, train: Samples[Objects]) -> Checkpoint:
    """Look up `--network`. A recipe names such a detector's backbone by its family, which has to match."""
    checkpoint = checkpoints.look_up(recipe.network)
    blueprint, title = checkpoint.blueprint, checkpoint.blueprint.family.title
    if recipe.backbone != title:
        raise UserError(
            f"--network {recipe.network} is a whole {title}, and cannot take the backbone {recipe.backbone}. "
            f"Leave out {'--weights' if recipe.weights else '--backbone'}."
        )
    if (most := int(ObjectTable.of(train).counts.max())) > blueprint.queries:
        log.warning(f"An image has {most} objects, and this {title} finds at most {blueprint.queries} at a time.")
    return checkpoint


def spec_fields(recipe: DetectRecipe, shared: dict[str, Any]) -> dict[str, Any]:
    """The fields that every detector has, with those that the checkpoint decides."""
    checkpoint = checkpoints.look_up(recipe.network)
    if recipe.pretrained and not recipe.weights:
        _say_what_is_kept(checkpoint.blueprint, shared["classes"])
    inputs = shared["preprocessing"].model_copy(update={"mean": checkpoint.mean, "std": checkpoint.std})
    from_checkpoint = {
        "transformers_model": checkpoint.blueprint,
        "strides": checkpoint.blueprint.strides,
        "timm_model": None,
    }
    return shared | from_checkpoint | {"preprocessing": inputs}


def _say_what_is_kept(blueprint: Blueprint, classes: tuple[str, ...]) -> None:
    kept = [name for name, row in zip(classes, blueprint.rows(classes), strict=False) if row is not None]
    new = [name for name in classes if name not in kept]
    for what, names in (
        ("Known to the checkpoint, and starting from its weights", kept),
        ("New to the checkpoint", new),
    ):
        if names:
            log.info(f"{what}: {some(names, MOST_CLASSES_SHOWN)}.")
