"""The entry point for SageMaker's script mode: `sys.exit(treadle.sagemaker.main())`."""

import json
import os
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from treadle import files
from treadle.cli.main import exit_status
from treadle.config.recipe_file import with_config
from treadle.data.toy import digits
from treadle.engine import distributed
from treadle.engine.launch import Machines
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError
from treadle.jobs import registry
from treadle.run_folder import BEST, LAST, METRICS, RECIPE
from treadle.training.train import train

ALIASES = {"learning_rate": "lr", "wd": "weight_decay"}
TRAIN_CHANNELS = ("train", "training")
VALIDATION_CHANNELS = ("validation", "val", "valid", "test")
USUAL_PORT = "29500"


class MetricLines(Extension):
    """Prints each logged step as `name=value;` pairs, for a training job's metric definitions to match."""

    state_key = "MetricLines"

    def after_step(self, loop: Loop) -> None:
        if loop.record and distributed.is_main():
            print(" ".join(f"{name}={value:.8g};" for name, value in loop.record.items()), flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Train as the hyperparameters and SageMaker's environment say, and return the exit status."""

    def reporting_failure() -> None:
        try:
            _train(hyperparameters(sys.argv[1:] if arguments is None else arguments))
        except Exception as error:
            # Only the first 1,024 characters are shown, so the cause comes before any traceback.
            reason = str(error) if isinstance(error, UserError) else f"{error!r}\n{traceback.format_exc()}"
            files.write(Path(os.environ.get("SM_OUTPUT_DIR", "/opt/ml/output")) / "failure", reason)
            raise

    return exit_status(reporting_failure)


def hyperparameters(arguments: Sequence[str]) -> dict[str, str]:
    if len(arguments) % 2 or not all(key.startswith("-") for key in arguments[::2]):
        raise UserError(f"Hyperparameters come as --key value, and these do not: {' '.join(arguments)}")
    options = {}
    for key, value in zip(arguments[::2], arguments[1::2], strict=True):
        name = key.lstrip("-").replace("-", "_")
        if name == "no_pretrained":
            name, value = "pretrained", {"true": "false", "false": "true"}.get(value.lower(), value)
        if value not in ("", "None"):
            options[ALIASES.get(name, name)] = value
    return options


def _train(options: dict[str, str]) -> None:
    if "task" not in options:
        raise UserError(f"Set the hyperparameter task to one of {', '.join(registry.NAMES)}.")
    job = registry.job_named(options.pop("task"))
    data = _data(options.pop("data", ""))
    model = Path(os.environ.get("SM_MODEL_DIR", "/opt/ml/model"))
    checkpoints = model.parent / "checkpoints"
    out = options.get("out") or (checkpoints if checkpoints.is_dir() else model)
    settings = with_config(job.name, options) | {"out": out}
    settings.setdefault("processes", max(1, int(os.environ.get("SM_NUM_GPUS", 0))))
    if validation := _channel(VALIDATION_CHANNELS):
        settings["val_data"] = validation / options.get("val_data", "")
    recipe, machines = job.options.train.parse(settings), _machines()
    # The toolkit does not pass SIGTERM on, so a job that is stopped gets no chance to copy anything afterwards.
    publish = partial(_publish, model)
    train(job, data, recipe, [MetricLines()], machines, publish=publish)
    if machines.index == 0 and distributed.is_main():  # A run that had finished already has saved nothing.
        for name in (BEST, LAST, METRICS):
            publish(recipe.out / name)


def _publish(model: Path, saved: Path) -> None:
    """Copy one of the run's files to the model folder, with the recipe."""
    if saved.parent.resolve() != model.resolve():
        for path in (saved.with_name(RECIPE), saved):
            files.write(model / path.name, path.read_bytes())


def _data(within_channel: str) -> Path:
    if within_channel == digits.NAME:
        return Path(digits.NAME)
    if (channel := _channel(TRAIN_CHANNELS)) is None:
        raise UserError(
            f"The job has no channel called train. Add one, or set the hyperparameter data to {digits.NAME}."
        )
    return channel / within_channel


def _channel(names: Sequence[str]) -> Path | None:
    paths = (os.environ.get(f"SM_CHANNEL_{name.upper()}") for name in names)
    return next((Path(path) for path in paths if path), None)


def _machines() -> Machines:
    hosts = sorted(json.loads(os.environ.get("SM_HOSTS", "[]")))
    if len(hosts) < 2:
        return Machines()
    if interface := os.environ.get("SM_NETWORK_INTERFACE_NAME"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    address = f"{hosts[0]}:{os.environ.get('MASTER_PORT', USUAL_PORT)}"
    return Machines(len(hosts), hosts.index(os.environ["SM_CURRENT_HOST"]), address, separate_disks=True)
