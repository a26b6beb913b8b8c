"""Sending a run to Weights & Biases or MLflow."""

import json
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar, Protocol

from treadle import files
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.environment import environment_defaults
from treadle.messages import log, silenced
from treadle.run_folder import Record, read_history

SENT = "tracker.json"
PROJECT = "treadle"


class Service(Protocol):
    """Opening one starts the tracker run that belongs to `run_id`, or continues it."""

    environment: ClassVar[dict[str, str]]
    """The variables that its library should see while it is open, unless the user has set them."""

    def __init__(self, run: Path, run_id: str, settings: dict[str, Any]) -> None: ...

    def send(self, step: int, metrics: Record) -> None: ...

    def finish(self, best: Record, complete: bool) -> None: ...


class WeightsAndBiases:
    environment: ClassVar[dict[str, str]] = {"WANDB_ERROR_REPORTING": "false"}

    def __init__(self, run: Path, run_id: str, settings: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            id=run_id,
            name=run.resolve().name,
            resume="allow",
            dir=run,
            settings=wandb.Settings(console="off", quiet=True),
        )
        self._run.config.update(settings, allow_val_change=True)

    def send(self, step: int, metrics: Record) -> None:
        self._run.log(metrics, step=step, commit=True)

    def finish(self, best: Record, complete: bool) -> None:
        self._run.summary.update(best)
        self._run.finish(exit_code=0 if complete else 1)


class MLflow:
    environment: ClassVar[dict[str, str]] = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # By default it retries a server that is down for minutes.
    }

    def __init__(self, run: Path, run_id: str, settings: dict[str, Any]) -> None:
        import mlflow

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        with silenced("mlflow"):  # It tells at length of setting up its store.
            self._client = client = mlflow.MlflowClient()
            known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        earlier = client.search_runs([experiment], f"tags.treadle_run = '{run_id}'")
        tracked = (
            earlier[0]
            if earlier
            else client.create_run(experiment, tags={"treadle_run": run_id}, run_name=run.resolve().name)
        )
        self._id = tracked.info.run_id
        client.update_run(self._id, "RUNNING")
        # A parameter cannot change, so the new length of an extended run is a tag.
        first = tracked.data.params
        client.log_batch(
            self._id,
            params=[mlflow.entities.Param(k, str(v)) for k, v in settings.items() if k not in first],
            tags=[mlflow.entities.RunTag(k, str(v)) for k, v in settings.items() if first.get(k, str(v)) != str(v)],
        )
        self._step = 0

    def send(self, step: int, metrics: Record) -> None:
        from mlflow.entities import Metric

        self._step, now = step, time.time_ns() // 10**6
        entries = [Metric(re.sub(r"[^\w\-. /]", "_", name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, metrics=entries)

    def finish(self, best: Record, complete: bool) -> None:
        self.send(self._step, best)
        self._client.set_terminated(self._id, "FINISHED" if complete else "KILLED")


SERVICES: dict[str, type[Service]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


class LogToTracker(Extension):
    """Mirrors the history to a tracker, from a thread, so that a slow server does not slow the steps.

    After a failure it warns and falls silent; the next start sends what was missed. The last step sent is noted
    outside the checkpoint, because a kill does not take back what was sent.
    """

    state_key = "Track"

    def __init__(
        self, service: str, run: Path, run_id: str, settings: dict[str, Any], best: Callable[[], Record]
    ) -> None:
        self._name, self._run, self._run_id, self._settings, self._best = service, run, run_id, settings, best
        self._service: Service | None = None
        self._sent: dict[str, int] = {}
        self._key = f"{service}/{run_id}"
        self._complete = False
        self._while_open = ExitStack()

    def before_training(self, loop: Loop) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._attempt(self._open)
        for record in read_history(self._run):
            self._thread.submit(self._attempt, self._send, record)

    def after_step(self, loop: Loop) -> None:
        if loop.record:
            self._thread.submit(self._attempt, self._send, dict(loop.record))

    def after_training(self, loop: Loop) -> None:
        self._complete = True

    def close(self) -> None:
        with self._while_open:
            if self._service:
                self._thread.shutdown()
                self._attempt(self._finish)

    def _open(self) -> None:
        with suppress(FileNotFoundError, ValueError):
            self._sent = json.loads((self._run / SENT).read_bytes())
        service = SERVICES[self._name]
        self._while_open.enter_context(environment_defaults(**service.environment))
        self._service = service(self._run, self._run_id, self._settings)

    def _send(self, record: Record) -> None:
        step = int(record.pop("step"))
        if self._service and step > self._sent.get(self._key, 0):
            self._service.send(step, {name: value for name, value in record.items() if value is not None})
            self._sent[self._key] = step
            files.write(self._run / SENT, json.dumps(self._sent))

    def _finish(self) -> None:
        if self._service:
            best = {f"best/{name}": value for name, value in self._best().items() if value is not None}
            self._service.finish(best, self._complete)

    def _attempt(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._service = None
            remedy = f" Install it with: pip install {self._name}" if isinstance(error, ImportError) else ""
            log.warning(f"--tracker {self._name} failed, and training goes on without it: {error}.{remedy}")
