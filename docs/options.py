"""Writes options.md from the typed options: `make docs`."""

from pathlib import Path

from treadle.cli.flags import choices, shown_default
from treadle.config.inference import EvalOptions, ExportOptions, PredictOptions
from treadle.config.options import flag
from treadle.config.recipe import Recipe
from treadle.jobs import registry
from treadle.jobs.face.recipe import CompareOptions

INTRODUCTION = """# Options

`make docs` writes this page from the options' definitions. In YAML and Python, `--batch-size` is `batch_size`. An
option that is on or off also has a `--no-` form. `check` takes the options of `train`, and both take `--config FILE`.
"""


def row(name, field):
    values = ", ".join(f"`{choice}`" for choice in choices(field))
    meaning = f"{values}. {field.description}" if values else field.description
    return (
        "| "
        + " | ".join(cell.replace("|", "\\|") for cell in (f"`{flag(name)}`", shown_default(field), meaning))
        + " |"
    )


def table(heading, kind, names, shared=None):
    """The options in `names`, less those that the `shared` options describe alike."""
    known = [row(*entry) for entry in shared.model_fields.items()] if shared else []
    rows = [own for name in names if (own := row(name, kind.model_fields[name])) not in known]
    return [heading, "", "| Option | Default | Meaning |", "|---|---|---|", *rows, ""] if rows else []


def page():
    lines = [INTRODUCTION, "## Every job", ""]
    for title, names in Recipe.groups().items():
        lines += table(f"### train: {title.lower()}", Recipe, names)
    for command, kind in {"eval": EvalOptions, "predict": PredictOptions, "export": ExportOptions}.items():
        lines += table(f"### {command}", kind, kind.model_fields)
    for task in registry.NAMES:
        own = registry.options_of(task)
        lines += [f"## {task}", ""]
        for command, shared in {"train": Recipe, "eval": EvalOptions, "predict": PredictOptions}.items():
            lines += table(f"### {task}: {command}", kind := getattr(own, command), kind.model_fields, shared)
    return "\n".join(lines + table("## compare", CompareOptions, CompareOptions.model_fields))


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
