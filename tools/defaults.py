"""Writes docs/defaults.md from what each job decides on made-up data: `make docs`."""

import logging
from collections import defaultdict
from pathlib import Path

from tools.made_up import decided
from treadle.config.options import flag
from treadle.jobs import registry

SHARED = ("accumulate", "compile", "epoch_steps", "precision", "warmup")
PLAIN = {"cache_features": "off", "head_lr_factor": "1", "layer_decay": "1", "weight_decay": "0.05"}
COUNTS = {"track": 50, "video": 200}
INTRODUCTION = """# Defaults

```sh
treadle check detect cells    # shows what a run on your data would choose, and why
```

The table shows what a job chooses for 1,000 pictures of 640x480 in four classes, whose objects are about a third as
wide. Video has 200 clips and track 50 sequences, of 16 frames each. Frozen features are taken to do well, and a mirror
to change no class. Options that are off are left out. `make docs` writes this page by running the code that
decides.

An option that you give changes itself and what has to follow from it, as the rate follows `--batch-size`. Only
`--backbone`, `--network`, `--weights`, `--teacher` and `--no-pretrained` select the [backbone](backbones.md).
"""


def shown(value):
    if isinstance(value, list):
        return " ".join(map(shown, value))
    return f"{value:g}" if isinstance(value, float) else value


def choices(name, device):
    draft = decided(name, COUNTS.get(name, 1000), device=device)
    recipe = draft.recipe.plain()
    return {option: str(shown(value)) for option, value in recipe.items()}, draft.reasons


def line(name):
    """List what a job chooses on a CPU, and what it chooses differently on CUDA."""
    (cpu, reasons), (cuda, more) = (choices(name, device) for device in ("cpu", "cuda"))
    chosen = [option for option in reasons | more if option not in SHARED]
    on_cpu = {option: cpu[option] for option in chosen if cpu[option] != PLAIN.get(option, "0")}
    on_cuda = {option: cuda[option] for option in chosen if cuda[option] != cpu[option]}
    return " | ".join(
        ", ".join(f"`{flag(option)} {value}`" for option, value in own.items()) for own in (on_cpu, on_cuda)
    )


def page():
    alike = defaultdict(list)
    for name in registry.NAMES:
        alike[line(name)].append(name)
    rows = [f"| {', '.join(names)} | {cells} |" for cells, names in alike.items()]
    return "\n".join([INTRODUCTION, "| Job | On a CPU | What differs on CUDA |", "|---|---|---|", *rows, ""])


if __name__ == "__main__":
    logging.disable(logging.INFO)
    (Path(__file__).parent.parent / "docs/defaults.md").write_text(page(), encoding="utf-8")
