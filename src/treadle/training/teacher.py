"""Learning from a stored model: `--teacher`."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.config.recipe import BaseRecipe, TaughtRecipe
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import Precision, autocast
from treadle.engine.workarounds import workarounds
from treadle.errors import UserError, did_you_mean
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.inference.onnx import runtime
from treadle.inference.rebuilding import rebuild
from treadle.jobkit.job import AnyJob, Plan
from treadle.jobkit.spec import Spec
from treadle.jobkit.teaching import Distillation, TaughtJob
from treadle.messages import log, some
from treadle.nn.network import Network, place


@dataclass(frozen=True)
class Teacher:
    """A model of the run's own job. Its `digest` is part of the run's identity, so the file may move."""

    job: TaughtJob[Any, Any, Any]
    path: Path
    spec: Spec
    digest: str

    @classmethod
    def of(cls, job: AnyJob, recipe: BaseRecipe) -> Self | None:
        if not (isinstance(job, TaughtJob) and isinstance(recipe, TaughtRecipe) and recipe.teacher):
            return None
        path = model_file.locate(recipe.teacher)
        if path.suffix.lower() == runtime.SUFFIX or (metadata := ModelMetadata.read(path)) is None:
            raise UserError(f"--teacher {path} cannot teach. Give the folder of a run, or its .safetensors file.")
        if metadata.job != job.name:
            raise UserError(f"--teacher {path} is a model of the job {metadata.job}. Give one of {job.name}.")
        if path.resolve().parent == recipe.out.resolve():
            raise UserError(f"{recipe.out} holds the teacher. Choose another --out for its student.")
        with model_file.reading(path), path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(job, path, job.spec_type.model_validate(metadata.spec), digest)

    def require_classes(self, classes: tuple[str, ...]) -> None:
        if unknown := [name for name in classes if name not in self.spec.classes]:
            raise UserError(
                f"--teacher {self.path} does not know {some(unknown)}. Train it on the classes of this dataset."
                + did_you_mean(unknown[0], self.spec.classes)
            )

    def teaching(self, plan: Plan[Any, Any], train: Samples[Any], device: torch.device) -> Plan[Any, Any]:
        """Return the plan in which the teacher sees every augmented batch. Its recipe's precision must be resolved."""
        build = partial(self.job.network, self.spec, pretrained=False)
        network = rebuild(self.path, self.spec.preprocessing.size, build).eval().requires_grad_(False)
        place(network, device)
        size = self.job.teacher_size(self.spec, plan.spec, train)
        rows = torch.tensor([self.spec.classes.index(name) for name in plan.spec.classes], device=device)
        log.info(f"Learning from {self.spec.backbone}, which sees each picture at {size[0]}x{size[1]}.")

        def augment(drawn: Batch) -> Batch:
            batch = plan.augment(drawn) if plan.augment else drawn
            logits = _outputs(network, batch["images"], size, plan.recipe.precision).index_select(1, rows)
            logits = self.job.at_targets(logits, batch)
            labels = logits.max(1, keepdim=True).indices
            return self.job.with_teacher_labels(batch, labels) | {"teacher_logits": logits}

        return replace(plan, augment=augment, objective=Distillation(self.job, plan.objective))


def _outputs(network: Network, images: Tensor, size: Size, precision: Precision) -> Tensor:
    with torch.no_grad(), workarounds(images.device):
        resized = F.interpolate(images, size[::-1], mode="bilinear")
        with autocast(images.device, precision):
            return network(resized)
