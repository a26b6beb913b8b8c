"""A stored model, ready to predict and be scored."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, cast

from typing_extensions import TypeVar

from treadle.config.inference import ExportOptions, PredictOptions
from treadle.config.operation import Data, split_data
from treadle.data.context import DataContext
from treadle.data.sources.cache import Cache
from treadle.data.sources.images import Size
from treadle.engine.signals import stopping_on_signal
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.inputs import PredictionInputs, Source
from treadle.inference.model_file import Stored
from treadle.inference.onnx import runtime
from treadle.inference.outputs.folder import plain
from treadle.inference.outputs.recording import record_predictions
from treadle.inference.predicting import predictions
from treadle.inference.prediction_types import AnyPrediction
from treadle.inference.tracking import following
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.prediction import Compute, Input, Prediction, Predictor, eval_batch_size
from treadle.jobs import registry
from treadle.jobs.face.predictor import Comparison, compare
from treadle.jobs.face.recipe import CompareOptions
from treadle.messages import count, some
from treadle.torch_types import Device

if TYPE_CHECKING:
    from treadle.engine.evaluation import Scores
    from treadle.inference.with_torch import WithTorch
    from treadle.jobkit.job import AnyJob
    from treadle.nn.network import Network
else:  # They need torch.
    AnyJob = Network = Scores = WithTorch = Any

P = TypeVar("P", bound=Prediction, covariant=True, default=AnyPrediction)


class Model(Generic[P]):
    """A trained network with its classes and preprocessing. `network` is the `nn.Module`, in evaluation mode.

    For an `.onnx` file, `network` only passes its inputs on to ONNX Runtime.
    """

    def __init__(self, path: Path, job: str | AnyJob | None = None, device: str = "auto") -> None:
        if model_file.is_published(path):
            from treadle.inference.published import as_model_file  # It imports torch.

            path = as_model_file(path.as_posix())
        self._stored = stored = Stored(path)
        self.path, self._job, self._device = stored.path, job or self.task, device
        named = isinstance(self._job, str)
        if isinstance(job, str):
            registry.options_of(job)  # A misspelt name gets a message of its own.
        if self.task != getattr(self._job, "name", self._job) or (named and self.task not in registry.NAMES):
            raise UserError(f"{self.path} is a model of the job {self.task}. Pass that job as load(model, job=...).")
        self._compute: Compute | None = None
        self._reader: AnyJob | type[Predictor[Any]]
        if stored.session and named:  # Importing torch would take far longer than a prediction.
            self._reader = predictor = registry.predictor_of(self.task)
            self._spec, self._options = stored.spec(predictor.spec_type), registry.options_of(self.task)
            self._compute = runtime.compute_with(runtime.open_parts(stored.path, stored.session, predictor.parts))
            self._predictor: type[Predictor[Any]] | None = predictor
        else:
            self._reader, self._spec = self._with_torch.job, self._with_torch.spec
            self._options, self._predictor = self._with_torch.options, self._with_torch.job.predictor

    @cached_property
    def _with_torch(self) -> WithTorch:
        from treadle.inference.with_torch import WithTorch

        return WithTorch(self._stored, registry.job_named(self._job) if isinstance(self._job, str) else self._job)

    @property
    def network(self) -> Network:
        return self._with_torch.network

    @property
    def task(self) -> str:
        return self._stored.metadata.job

    @property
    def classes(self) -> tuple[str, ...]:
        return self._spec.classes

    @property
    def takes_clips(self) -> bool:
        return self._reader.takes_clips

    @property
    def input_size(self) -> Size:
        """The width and height at which the network was trained. `predict` takes pictures of any size."""
        return self._spec.preprocessing.size

    def __repr__(self) -> str:
        classes = f", {count(len(self.classes), 'class')} ({some(self.classes)})" if self.classes else ""
        spec, (width, height) = self._spec, self.input_size
        network = f"{spec.network} on {spec.backbone}"
        return f"<treadle.Model {self.task}: {network} at {width}x{height}{classes}, from {self.path}>"

    def predict(self, *inputs: Source | Iterable[Source], **options: Any) -> list[P]:
        """Make one prediction per picture, frame of a video, or clip, in order.

        Inputs are files, folders, files' bytes, Pillow images, arrays with their channels last, tensors with their
        channels first, cameras' numbers, streams' addresses, or lists of them. A tensor may be a batch.

        A damaged file is skipped with a warning if it was found in a folder, and is an error if it was named.
        """
        return [prediction for prediction, _ in self._stream(inputs, options, lazily=False)]

    def iter_predict(self, *inputs: Source | Iterable[Source], **options: Any) -> Iterator[P]:
        """Predict lazily.

        Like `predict`, but each prediction is made when it is asked for, so a video, a camera, a stream or a generator
        may go on for any time. A generator is read one item ahead, or `eval_batch_size` items if that is given.
        """
        with closing(self._stream(inputs, options)) as made:
            yield from (prediction for prediction, _ in made)

    def stream(self, inputs: Iterable[Any], given: dict[str, Any]) -> Iterator[tuple[P, dict[str, Any]]]:
        """Predict like `iter_predict`, with each prediction's JSON form. A signal ends frames as their end would."""
        with closing(self._stream(inputs, given, hears_signals=True)) as made:
            yield from ((prediction, line or plain(prediction)) for prediction, line in made)

    def _stream(
        self, inputs: Iterable[Any], given: dict[str, Any], lazily: bool = True, hears_signals: bool = False
    ) -> Generator[tuple[P, dict[str, Any] | None]]:
        """Yield each prediction, perhaps with its JSON form.

        The JSON form takes time, so it is there only where it was written.
        """
        options = self._stored.parse(self._options.predict, {"device": self._device, **given}, self._predictor)
        device, at_once = self._choose_device(options.device), (options.eval_batch_size or 1) * lazily
        options = options.resolve(eval_batch_size=eval_batch_size(self.input_size, device))
        context = DataContext(Cache(None, 0), device, options.max_pixels, options.workers)
        if self._reader.takes_clips and options.every > 1:
            problem = f"--every thins the frames for a model of pictures, and {self.task} takes whole clips."
            raise UserError(f"{problem} Leave it out.")
        reader = self._reader
        found = PredictionInputs(inputs, reader.inputs_in, reader.takes_clips, options.out, at_once, options.tracks)
        made = self._predictions(found, options, context)
        lines = record_predictions(made, found, self._spec, options) if options.out else ((one, None) for one in made)
        with stopping_on_signal(found.stop) if hears_signals and found.may_have_frames else nullcontext():
            yield from cast(Iterator[tuple[P, dict[str, Any] | None]], lines)
        found.account_for(context.skips)

    def _predictions(self, found: PredictionInputs, options: Any, context: DataContext) -> Iterator[Prediction]:
        if not options.tracks:
            return predictions(partial(self._predict, options, context), self._spec, found, options, context)
        spec = cast(DetectorSpec, self._spec)
        predict = partial(self._predict, following.with_weak_boxes(spec, options), context)
        return following.track(predictions(predict, spec, found, options, context), spec, options)

    def _choose_device(self, name: str) -> Device:
        if self._compute:
            return cast(Device, name)  # Torch takes a name wherever it takes a device.
        from treadle.engine.devices import choose_device

        return choose_device(name)

    def _predict(self, options: PredictOptions, context: DataContext, inputs: Sequence[Input]) -> Iterator[Prediction]:
        if self._compute and self._predictor:
            return self._predictor(self._spec, options, context).predict(self._compute, inputs)
        return self._with_torch.predict(inputs, options, context)

    def compare(self, first: Source, second: Source, **options: Any) -> Comparison:
        """Return whether two pictures show one identity, for a model that gives embeddings."""
        parsed = CompareOptions.parse({"device": self._device, **options})
        predictions = self.predict(first, second, **parsed.model_dump(exclude={"threshold"}))
        return compare(predictions, parsed, self.path, self.task, self._stored.metadata.metrics)

    def evaluate(self, data: Data, **options: Any) -> Scores:
        """Score the model on a dataset's validation data, or on another `split`."""
        first, more = split_data(data)
        return self._with_torch.evaluate(first, {"device": self._device, **options, **more})

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        int8: bool = False,
        fp16: bool = False,
        data: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        **reading: str,
    ) -> list[Path]:
        """Write the model as ONNX, by default beside its own file, and return the files.

        With `data`, which `int8` needs, it logs the size, speed and score of both. `reading` says how to read that.
        """
        given = {"out": out, "int8": int8, "fp16": fp16, "data": data, "overwrite": overwrite, **reading}
        options = ExportOptions.parse(given)
        options = options.resolve(out=self.path.with_suffix(".int8" * options.int8 + ".fp16" * options.fp16 + ".onnx"))
        if self._stored.session:
            raise UserError(f"{self.path} is an export already. Give the .safetensors file that it was made from.")
        paths, trial = self._with_torch.export(options, reading)
        if trial:
            trial.compare(trial.measure(self, [self.path]), trial.measure(Model(paths[0], self._job), paths))
        return paths

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by path. Other processes read the file themselves."""
        return Model, (self.path, self._job, self._device)
