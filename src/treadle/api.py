"""What both the command and Python users call. Type checkers see the options through `typed_api.pyi`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle.config.operation import Data, split_data
from treadle.config.recipe import BaseRecipe
from treadle.config.recipe_file import with_config
from treadle.engine.objective import Criterion
from treadle.engine.parts import Extension
from treadle.inspection import audit as auditing
from treadle.inspection import check as checking
from treadle.jobkit.job import AnyJob
from treadle.jobkit.pipeline import Transform
from treadle.jobs import registry
from treadle.training import train as training
from treadle.training.overrides import Overrides


def train(
    task: str | AnyJob,
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Any,
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """
    return training.train(*_understood(task, data, options), extensions, overrides=Overrides(criterion, transform))


def check(task: str | AnyJob, data: Data, **options: Any) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""
    return checking.check(*_understood(task, data, options))


def audit(
    task: str | AnyJob, data: Data, *, model: str | os.PathLike[str] | None = None, **options: Any
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """
    return auditing.audit(*_understood(task, data, options), None if model is None else Path(model).expanduser())


def search(
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    transform: Transform | None = None,
    **options: Any,
) -> training.Run:
    """Search for a network, and write it to `architecture.json` in the run's folder. Otherwise like `train`."""
    return train(registry.SEARCH, data, extensions=extensions, transform=transform, **options)


def _understood(task: str | AnyJob, data: Data, options: dict[str, Any]) -> tuple[AnyJob, Path, BaseRecipe]:
    job = registry.job_named(task) if isinstance(task, str) else task
    first, more = split_data(data)
    return job, first, job.options.train.parse(with_config(job.name, options | more))
