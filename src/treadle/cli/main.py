"""Parsing a command line, and turning its outcome into an exit status."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from treadle import tasks
from treadle.cli import commands
from treadle.cli.flags import Parser
from treadle.errors import Interrupted, UserError, did_you_mean
from treadle.tasks.options import flag
from treadle.tasks.recipe import CompareOptions

USER_ERROR = 2
MODEL = "a .safetensors file, or a run folder for its best model"
DATA = "a folder or file whose layout is recognised, or digits for the built-in dataset"


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(arguments))


def exit_status(command: Callable[[], object]) -> int:
    try:
        command()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
    except BrokenPipeError:  # As in `treadle predict ... | head`. Python would fail again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _run(arguments: Sequence[str] | None) -> None:
    parsed, unknown = _parser().parse_known_args(arguments)
    options = vars(parsed)
    command, names = options.pop("command"), options.pop("names")
    if unknown:
        word = unknown[0].partition("=")[0]
        problem = f"There is no option {word}." if word.startswith("-") else f"Unexpected argument {word}."
        raise UserError(problem + did_you_mean(word, map(flag, names)))
    command(**options)


def _parser() -> Parser:
    parser = Parser(prog="treadle", description="Train vision models from a folder.")
    parser.add_argument("--version", action="version", version=f"treadle {version('treadle')}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    jobs = {name: tasks.options_of(name) for name in tasks.NAMES}

    train = subcommands.add_parser("train", help="train a model, or continue a run")
    per_task = train.add_subparsers(required=True, metavar="TASK", dest="task")
    for name, job in jobs.items():
        parent = per_task if name in tasks.TRAINABLE else subcommands
        task = parent.add_parser(name, help=job.summary, usage="%(prog)s DATA [options]")
        task.add_argument("data", metavar="DATA", help=DATA)
        task.add_argument("--config", metavar="FILE", help="a YAML file of options, which flags override")
        task.add_options(job.train)
        task.set_defaults(command=commands.train, task=name, names=[*job.train.model_fields, "config"])

    score = subcommands.add_parser("eval", help="score a model on a dataset", usage="%(prog)s MODEL DATA [options]")
    score.add_argument("model", metavar="MODEL", help=MODEL)
    score.add_argument("data", metavar="DATA", help=DATA)
    predict = subcommands.add_parser("predict", help="run a model on files", usage="%(prog)s MODEL INPUT... [options]")
    predict.add_argument("model", metavar="MODEL", help=MODEL)
    predict.add_argument("inputs", metavar="INPUT", nargs="+", help="files, or folders of them")
    compare = subcommands.add_parser(
        "compare", help="whether two pictures show one identity", usage="%(prog)s MODEL A B [options]"
    )
    compare.add_argument("model", metavar="MODEL", help=MODEL)
    compare.add_argument("pictures", metavar="PICTURE", nargs=2, help="two aligned crops")
    for subparser, command, kinds in (
        (score, commands.evaluate, [job.eval for job in jobs.values()]),
        (predict, commands.predict, [job.predict for job in jobs.values()]),
        (compare, commands.compare, [CompareOptions]),
    ):
        subparser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
        subparser.add_options(*kinds)
        subparser.set_defaults(command=command, names=["json", *(n for kind in kinds for n in kind.model_fields)])
    return parser
