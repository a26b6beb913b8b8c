"""Parsing a command line, and turning its outcome into an exit status."""

import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.metadata import version
from typing import Any, TextIO, cast

import treadle
from treadle.cli import commands, pages
from treadle.cli.flags import Parser
from treadle.config.inference import DoctorOptions, ExportOptions
from treadle.config.options import Options, flag, suggestion
from treadle.config.pages import LABELLED_JOBS, LabelOptions, ServeOptions
from treadle.data.sources.addresses import without_secrets
from treadle.engine.signals import exit_on_second_signal
from treadle.environment import collect_rarely, keep_freed_memory, short_spins
from treadle.errors import Interrupted, UserError
from treadle.files import GuardedStream
from treadle.jobs import registry
from treadle.jobs.face.recipe import CompareOptions
from treadle.messages import escape_controls
from treadle.run_folder import REPORT

USER_ERROR = 2
WITHOUT_TRAINING = ("eval", "predict", "compare", "export", "serve", "label")
MODEL = "a .safetensors or .onnx file, a run folder for its best model, or a pretrained detector as hf-hub:OWNER/NAME"
DATA = "a folder or file whose layout is recognised, or digits for the built-in dataset; several are joined"


def require_command(arguments: Sequence[str]) -> None:
    """Refuse a command line in the style of Ultralytics.

    Ultralytics puts the task first, and has another name for `eval`.
    """
    match arguments:
        case ["val", *_]:
            raise UserError("There is no command val. Did you mean treadle eval MODEL DATA?")
        case [task, *_] if task in registry.TRAINABLE:
            raise UserError(f"The command comes first, as in: treadle train {task} DATA. See treadle --help.")


def require_understood(parser: Parser, options: Mapping[str, Any], unknown: Sequence[str]) -> None:
    """Refuse words that mean nothing here. `unknown` are the words that `parser` could not place."""
    placed = [options.get("model", ""), *options.get("inputs", ())]
    placed += data if isinstance(data := options.get("data", ""), list) else [data]
    named = [word for word in placed if re.match(r"\w+=", word) and not os.path.lexists(word)]
    for word in [*unknown, *named]:
        name = word.partition("=")[0]
        if word.startswith("-"):
            problem = f"There is no option {name}."
        elif "=" in word:
            problem = f"Unexpected argument {word}: options are written as --name VALUE."
        else:
            problem = f"Unexpected argument {word}."
        raise UserError(problem + suggestion(name, _flags(parser, options.get("model"))))


def _flags(parser: Parser, model: str | None) -> list[str]:
    """List the flags to suggest from.

    `eval` and `predict` take the flags of every job, and a model only those of its own.
    """
    if model and parser.command in ("eval", "predict"):
        fields = {name: getattr(registry.options_of(name), parser.command).model_fields for name in registry.NAMES}
        with suppress(UserError):
            others = set().union(*fields.values()) - fields[treadle.load(model).task].keys()
            foreign = {flag(prefix + name) for name in others for prefix in ("", "no_")}
            return [offered for offered in parser.flags() if offered not in foreign]
    return parser.flags()


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(arguments))


def exit_status(command: Callable[[], int | None]) -> int:
    keep_freed_memory()
    collect_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows has a code page with few letters.
    output = cast(TextIO, GuardedStream(sys.stdout, _printing))
    try:
        with short_spins(), exit_on_second_signal(), redirect_stdout(output):
            status = command()
            output.flush()
            return status or 0
    except UserError as error:
        with suppress(OSError):
            # An address in the wrong place is quoted like any other word.
            message = " ".join(map(without_secrets, str(error).split(" ")))
            print(f"Error: {escape_controls(message)}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
    except BrokenPipeError:  # As in `treadle predict ... | head`.
        return 1
    finally:
        for stream in (sys.stdout, sys.stderr):
            _drop_unwritable(stream)


@contextmanager
def _printing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(
            f"Cannot write the output: {error.strerror}. Free some space, or send it somewhere else."
        ) from error


def _drop_unwritable(stream: TextIO) -> None:
    """Discard a stream that can no longer be written.

    Or Python would fail on it again as it exits, and change the exit status.
    """
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _doctor(**options: Any) -> int:
    from treadle.cli.doctor import doctor  # It imports torch.

    return doctor(**options)


def _run(arguments: Sequence[str] | None) -> int | None:
    words = sys.argv[1:] if arguments is None else list(arguments)
    require_command(words)
    parsed, unknown = _parser(words[0] if words else None).parse_known_args(words)
    options = vars(parsed)
    command, parser = options.pop("command"), options.pop("parser")
    require_understood(parser, options, unknown)
    return command(**options)


def _parser(chosen: str | None = None) -> Parser:
    """Build the parser. The many options of training are left out where the `chosen` command has no use for them."""
    parser = Parser(prog="treadle", description="Train vision models from a folder.")
    parser.add_argument("--version", action="version", version=f"treadle {version('treadle')}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, usage: str, parent: Any = subcommands, **defaults: Any) -> Parser:
        added = parent.add_parser(name, help=summary, usage=f"%(prog)s {usage}".strip() + " [options]")
        added.set_defaults(**defaults, parser=added)
        return added

    def on_data(job: str, parent: Any, command: Callable[..., None]) -> Parser:
        options = registry.options_of(job)
        added = add(job, options.summary, "DATA...", parent, command=command, job=job)
        added.add_argument("data", metavar="DATA", nargs="+", help=DATA)
        added.add_argument("--config", metavar="FILE", help="a YAML file of options, which flags override")
        if chosen not in WITHOUT_TRAINING:
            added.add_options(options.train)
        return added

    def on_model(name: str, summary: str, usage: str, command: Callable[..., None], *kinds: type[Options]) -> Parser:
        added = add(name, summary, f"MODEL {usage}".strip(), command=command)
        added.add_argument("model", metavar="MODEL", help=MODEL)
        for kind in kinds:
            added.add_options(kind)
        return added

    checks, audits, trainings = (
        subcommands.add_parser(name, help=summary).add_subparsers(required=True, metavar="TASK")
        for name, summary in (
            ("check", "inspect a dataset without training"),
            ("audit", "find near copies, wrong labels and odd pictures"),
            ("train", "train a model, or continue"),
        )
    )
    for job in registry.NAMES:
        on_data(job, trainings if job in registry.TRAINABLE else subcommands, commands.train)
        on_data(job, checks, commands.check).add_json()
        audit = on_data(job, audits, commands.audit)
        audit.add_argument("--model", metavar="RUN", help="a trained model, which can doubt boxes and masks too")
        audit.add_json()
    labellings = subcommands.add_parser("label", help="label pictures in a browser, with a model's help")
    tasks = labellings.add_subparsers(required=True, metavar="TASK")
    for job in LABELLED_JOBS:
        label = add(job, registry.options_of(job).summary, "FOLDER", tasks, command=pages.label, job=job)
        label.add_argument("folder", metavar="FOLDER", help="pictures without labels, with some, or a whole dataset")
        label.add_options(LabelOptions)
        label.add_json()
    jobs = {name: registry.options_of(name) for name in registry.NAMES}
    evaluating, predicting = ({name: getattr(job, use) for name, job in jobs.items()} for use in ("eval", "predict"))
    serve = on_model("serve", "answer posted pictures over HTTP", "", pages.serve, ServeOptions)
    serve.add_options_of_jobs(predicting, without=pages.NOT_SERVED)
    score = on_model("eval", "score a model, or compare several", "[MODEL...] DATA...", commands.evaluate)
    score.add_options_of_jobs(evaluating)
    score.add_argument("data", metavar="DATA", nargs="+", help=DATA)
    predict = on_model("predict", "run a model on files", "INPUT...", commands.predict)
    predict.add_options_of_jobs(predicting)
    predict.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="pictures, videos, folders of them, a camera's number, or a stream's address",
    )
    compare = on_model("compare", "whether two pictures show one identity", "A B", commands.compare, CompareOptions)
    compare.add_argument("pictures", metavar="PICTURE", nargs=2, help="two aligned crops")
    for printing in (score, predict, compare):
        printing.add_json()
    on_model("export", "write a model as ONNX", "", commands.export, ExportOptions)
    report = add("report", "write a run's HTML page, or compare several", "RUN...", command=commands.report)
    report.add_argument("runs", metavar="RUN", nargs="+", help="run folders")
    report.add_argument("--out", metavar="FILE", help=f"by default RUN/{REPORT}, or {commands.COMPARISON} for several")
    report.add_argument("--overwrite", action="store_true", help="replace a file that Treadle did not write")
    doctor = add("doctor", "show versions and devices, and try each job on this machine", "", command=_doctor)
    doctor.add_options(DoctorOptions)
    doctor.add_json()
    return parser
