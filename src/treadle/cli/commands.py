"""What each command does with its arguments, and what it prints."""

import os
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import treadle
from treadle.files import to_json


def train(task: str, data: str, **options: Any) -> None:
    treadle.train(task, data, **options)


def evaluate(model: str, data: str, json: bool = False, **options: Any) -> None:
    scores = treadle.load(model).evaluate(data, **options)
    if int(os.environ.get("RANK", 0)):  # Under torchrun every process runs this command.
        return
    if json:
        print(to_json(scores.metrics))
        return
    if scores.per_class:
        columns = next(iter(scores.per_class.values()))
        table = Table(Column("class", overflow="fold"), *(Column(c, justify="right") for c in columns), box=None)
        for name, figures in scores.per_class.items():
            table.add_row(Text(name), *map(_number, figures.values()))
        Console().print(table, "")
    print("  ".join(f"{name} {_number(value)}" for name, value in scores.metrics.items()))


def predict(model: str, inputs: list[str], json: bool = False, **options: Any) -> None:
    for prediction, plain in treadle.load(model).stream(inputs, options):
        print(to_json(plain) if json else f"{prediction.path}  {prediction}")


def compare(model: str, pictures: list[str], json: bool = False, **options: Any) -> None:
    result = treadle.load(model).compare(*pictures, **options)
    verdict = "same" if result.same else "different"
    print(
        to_json(vars(result))
        if json
        else f"{verdict}: similarity {result.similarity:.3f}, threshold {result.threshold:.3f}"
    )


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4f}"
