"""Writes options.md from the typed options: `make docs`."""

from collections import defaultdict
from itertools import product
from pathlib import Path

from treadle.cli.flags import choices, shown_default
from treadle.config.inference import EvalOptions, ExportOptions, PredictOptions
from treadle.config.options import flag
from treadle.config.pages import LabelOptions, ServeOptions
from treadle.config.recipe import Recipe
from treadle.jobs import registry
from treadle.jobs.face.recipe import CompareOptions

INTRODUCTION = """# Options

`make docs` writes this page from the options' definitions. In YAML and Python, `--batch-size` is `batch_size`. An
option that is on or off also has a `--no-` form. `check` and `audit` take the options of `train`, with `--config FILE`,
and `serve` takes those of `predict` that bear on one picture.
"""
OF_JOBS = {"train": Recipe, "eval": EvalOptions, "predict": PredictOptions}
OTHERS = {"export": ExportOptions, "label": LabelOptions, "serve": ServeOptions, "compare": CompareOptions}


def row(name, field):
    values = ", ".join(f"`{choice}`" for choice in choices(field))
    meaning = f"{values}. {field.description}" if values else field.description
    cells = f"`{flag(name)}`", shown_default(field), meaning
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def rows(kind):
    return {name: row(name, field) for name, field in kind.model_fields.items()}


def table(heading, own, note=()):
    return [f"### {heading}", "", "| Option | Default | Meaning |", "|---|---|---|", *own, "", *note]


def exceptions(names):
    """Say which of the shared options a job that takes no steps has."""
    for task in registry.TRAINABLE:
        kept = [f"`{flag(name)}`" for name in names if name in registry.options_of(task).train.model_fields]
        if len(kept) < len(names):
            yield from (f"Of these, {task} has {', '.join(kept) or 'none'}.", "")


def commands():
    """Describe an option under the first command that has it, and only name it under the others."""
    described = rows(Recipe)
    for title, names in Recipe.groups().items():
        yield from table(f"train: {title.lower()}", map(described.get, names), exceptions(names))
    for command, kind in (OF_JOBS | OTHERS).items():
        alike = [f"`{flag(name)}`" for name, own in rows(kind).items() if own == described.get(name)]
        note = [f"As for `train`: {', '.join(alike)}.", ""] if alike else []
        if new := [own for name, own in rows(kind).items() if own != described.get(name)]:
            yield from table(command, new, note)


def jobs():
    """Describe an option once, under all the jobs and commands that have it alike."""
    owners, sections = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for task, (command, shared) in product(registry.NAMES, OF_JOBS.items()):
        for own in rows(getattr(registry.options_of(task), command)).values():
            if own not in rows(shared).values():
                owners[own][command].append(task)
    for own, by_command in owners.items():
        by_jobs = defaultdict(list)
        for command, tasks in by_command.items():
            by_jobs[", ".join(tasks)].append(command)
        for tasks, names in by_jobs.items():
            sections[f"{tasks}: {', '.join(names)}"].append(own)
    for heading, own in sections.items():
        yield from table(heading, own)


def page():
    return "\n".join([INTRODUCTION, "## Every job", "", *commands(), "## Some jobs", "", *jobs()])


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
