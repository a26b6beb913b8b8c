"""A stored model with its whole job: it predicts, is scored and is exported."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import torch

from treadle.config.inference import EvalOptions, ExportOptions, PredictOptions
from treadle.config.recipe import BaseRecipe
from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.engine.devices import INFERENCE_REMEDY, as_user_errors
from treadle.engine.evaluation import Scores
from treadle.engine.launch import run_distributed
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.model_file import Stored
from treadle.inference.onnx import runtime
from treadle.inference.onnx.comparison import Trial
from treadle.inference.rebuilding import rebuild
from treadle.inference.scored_samples import ScoredSamples
from treadle.jobkit import datasets
from treadle.jobkit.exam import Exam
from treadle.jobkit.graphs import Exported
from treadle.jobkit.job import AnyJob, BaseJob
from treadle.jobkit.prediction import Input, Prediction, eval_batch_size
from treadle.messages import log
from treadle.nn.network import Network, place
from treadle.sharing import with_local_paths


class WithTorch:
    _placed: tuple[object, ...] = ()

    def __init__(self, stored: Stored, job: AnyJob) -> None:
        self.stored, self.job, self.spec, self.options = stored, job, stored.spec(job.spec_type), job.options
        if stored.session:
            _require_runnable_graphs(job)
            sessions = runtime.open_parts(stored.path, stored.session, job.predictor.parts if job.predictor else ("",))
            self.network = cast(Network, Exported(runtime.compute_with(sessions)))
        else:
            build = partial(job.network, self.spec, pretrained=False)
            self.network = rebuild(stored.path, self.spec.preprocessing.size, build).eval().requires_grad_(False)

    def predict(self, inputs: Sequence[Input], options: PredictOptions, context: DataContext) -> Iterator[Prediction]:
        with as_user_errors(INFERENCE_REMEDY):
            self._place(context.device)
            yield from self.job.predict(self.network, self.spec, inputs, options, context)

    def evaluate(self, data: Path, given: dict[str, Any]) -> Scores:
        options = self.stored.parse(self.options.eval, given, self.job.predictor)
        return run_distributed(partial(self._score, data, options), options.device, options.processes)

    def export(self, options: ExportOptions, reading: Mapping[str, str]) -> tuple[list[Path], Trial | None]:
        """Write the files. Return them, and how to compare them with the original if there is data for that."""
        runtime.require_packages("Export", "onnx", "onnxruntime", "onnxscript")
        from treadle.inference.onnx import export, quantisation

        job, metadata = self.job, self.stored.metadata
        scoring = self.options.eval.parse({**reading, "device": "cpu", "eval_batch_size": 1})
        context = datasets.context_for(scoring, torch.device("cpu"))
        samples: Samples[Any] = Samples.of([])
        if options.data:  # Read first, so that a mistake in it costs no export.
            _require_runnable_graphs(job)
            known = self._recipe(scoring), metadata.held_out
            samples = quantisation.choose_calibration_samples(
                datasets.for_calibration(job, options.data, *known, context)
            )

        calibrating = partial(job.evaluation, self.spec, samples, scoring, context)
        paths = export.export(job, self.spec, self.network, metadata, options, calibrating)
        if not options.data:
            return paths, None
        picture = None if job.takes_clips else self.spec.preprocessing.decoder(context.max_pixels)(samples[0].path)
        return paths, Trial(options.data, reading, picture, *next(iter(job.metrics(self.spec).items())))

    def _place(self, device: torch.device) -> None:
        """Move the network to the device.

        Only if something changed, since walking the layers takes a tenth of the time of a small prediction.
        """

        def state() -> tuple[object, ...]:
            return self.network, device, *(parameter.device for parameter in islice(self.network.parameters(), 1))

        if self._placed != state():
            place(self.network, device)
            self._placed = state()

    def _recipe(self, options: EvalOptions) -> BaseRecipe:
        """Return the recipe of the model's run, with the files that `options` name in place of its own."""
        recipe = self.options.train.parse(with_local_paths(self.stored.metadata.recipe, self.stored.path.parent))
        return recipe.replace(**{name: path for name in recipe.locations if (path := vars(options).get(name))})

    def _score(self, data: Path, options: EvalOptions, device: torch.device) -> Scores:
        context = datasets.context_for(options, device)
        chosen = self.samples_to_score(data, options, context)
        scores = self.score(chosen.samples, self.seen_among(chosen), options, context)
        if context.skips:
            log.warning(f"{context.skips}.")
        return scores

    def samples_to_score(self, data: Path, options: EvalOptions, context: DataContext) -> ScoredSamples:
        sources, held_out = [data, *options.more_data], self.stored.metadata.held_out
        return ScoredSamples(self.job, sources, self._recipe(options), held_out, options.split, context)

    def seen_among(self, chosen: ScoredSamples) -> Flags:
        return chosen.seen(model_file.training_files(self.stored.path, self.stored.metadata))

    def score(self, samples: Samples[Any], seen: Flags, options: EvalOptions, context: DataContext) -> Scores:
        options = options.resolve(eval_batch_size=eval_batch_size(self.spec.preprocessing.size, context.device))
        with as_user_errors(INFERENCE_REMEDY):
            self._place(context.device)
            return Exam(self.job, self.spec, samples, seen, options, context).scores(self.network)

    def __reduce__(self) -> tuple[Any, ...]:
        return WithTorch, (self.stored, self.job)


def _require_runnable_graphs(job: AnyJob) -> None:
    if job.predictor is None and type(job).graphs is not BaseJob.graphs:
        raise UserError(f"The job {job.name} exports graphs of its own, which Treadle does not know how to run.")
