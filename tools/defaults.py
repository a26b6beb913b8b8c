"""Writes docs/defaults.md from what each job decides on made-up data: `make docs`."""

import logging
from pathlib import Path

from tools.made_up import decided
from treadle.jobs import registry

SHARED = ("accumulate", "compile", "epoch_steps", "precision", "warmup")
PLAIN = {"cache_features": "off", "head_lr_factor": "1", "layer_decay": "1", "weight_decay": "0.05"}
COUNTS = {"track": 50, "video": 200}
INTRODUCTION = """# Defaults

```sh
treadle check detect cells    # shows what a run on your data would choose, and why
```

Each table shows what a job chooses for 1,000 pictures of 640x480 in four classes, whose objects are about a third as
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


def table(name):
    drafts = [decided(name, COUNTS.get(name, 1000), device=device) for device in ("cpu", "cuda")]
    recipes = [draft.recipe.plain() for draft in drafts]
    yield from (f"## {name}", "", "| Option | On a CPU | On CUDA |", "|---|---|---|")
    for option in dict.fromkeys(option for draft in drafts for option in draft.reasons if option not in SHARED):
        cpu, cuda = (shown(recipe[option]) for recipe in recipes)
        if {str(cpu), str(cuda)} != {PLAIN.get(option, "0")}:
            yield f"| `--{option.replace('_', '-')}` | {cpu} | {'the same' if cuda == cpu else cuda} |"
    yield ""


def page():
    return "\n".join([INTRODUCTION, *(line for name in registry.NAMES for line in table(name))])


if __name__ == "__main__":
    logging.disable(logging.INFO)
    (Path(__file__).parent.parent / "docs/defaults.md").write_text(page(), encoding="utf-8")
