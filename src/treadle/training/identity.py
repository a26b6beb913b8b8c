"""Knowing whether a command continues the run in its folder, and naming the difference where it does not."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from treadle import files
from treadle.config.operation import Operation
from treadle.config.options import flag
from treadle.config.recipe import BaseRecipe, Recipe
from treadle.data.holding_out import HoldOut
from treadle.data.sources.cache import fingerprint
from treadle.data.splits import Splits
from treadle.engine.checkpoints import Checkpoints
from treadle.errors import UserError, require_known_format
from treadle.inference.model_file import unpack_digests
from treadle.jobkit.job import B
from treadle.messages import some
from treadle.run_folder import BEST, IDENTITY, LAST, MANIFEST, read_groups
from treadle.training.migrations import SeededHoldOut, UngroupedHoldOut, migrate_run

FORMAT_VERSION = 3
LENGTH = ("epochs", "steps")


@dataclass(frozen=True)
class Identity:
    """What defines a run. `automatic` lists the options that the user left to Treadle.

    `minutes` is the budget that its length was fitted to, if any, and `overrides` names the caller's functions.
    A run that `decays_tokens` began before a model's `no_weight_decay` was honoured, and goes on as it began.
    `meanings` explains its metrics, for the report. A run that is `ungrouped` began before related samples were kept
    together, and one with a `seeded_split` when the seed still decided which are held out. `inherited` has the packed
    digests of the files that trained its parents, and `teacher` the digest of that model.
    """

    job: str
    recipe: dict[str, Any]
    automatic: list[str]
    dataset: str
    spec: dict[str, Any]
    sizes: dict[str, int]
    minutes: float | None
    overrides: dict[str, str] = field(default_factory=dict)
    decays_tokens: bool = False
    meanings: dict[str, str | None] = field(default_factory=dict)
    seeded_split: bool = False
    ungrouped: bool = False
    inherited: str = ""
    teacher: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def read(cls, run: Path) -> Self | None:
        """Read the identity of the run in a folder; None where it holds nothing worth keeping."""
        if not (Checkpoints(run).newest_first() or (run / BEST).exists() or (run / LAST).exists()):
            return None
        try:
            stored = json.loads((run / IDENTITY).read_bytes())
            require_known_format(version := stored.pop("format_version"), FORMAT_VERSION, run / IDENTITY)
            return cls(**migrate_run(stored, version))
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(
                f"{run} holds a model or checkpoints, but no readable {IDENTITY}. Restore it, or choose another --out."
            ) from None

    def write(self, run: Path) -> None:
        files.write(run / IDENTITY, json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2))

    def hold_out(self, run: Path) -> HoldOut:
        if self.seeded_split:
            return SeededHoldOut(seed=self.recipe["seed"])
        return (UngroupedHoldOut if self.ungrouped else HoldOut)(unpack_digests(self.inherited), read_groups(run))

    def require_overrides(self, names: dict[str, str], run: Path) -> None:
        for role in sorted({*names, *self.overrides}):
            if (before := self.overrides.get(role)) != (now := names.get(role)):
                raise UserError(
                    f"The run in {run} has another {role}: it was {_show(before)} and is now {_show(now)}. "
                    "Give the same one to continue it, or choose another --out."
                )

    def require_teacher(self, digest: str, run: Path) -> None:
        if digest != self.teacher:
            raise UserError(
                f"The run in {run} began with another --teacher. Give that one to continue it, or choose another --out."
            )

    def continued(self, job: str, asked: B) -> B:
        """Return the recipe to go on with: the stored one, at the length and with the operation now asked for."""
        if job != self.job:
            raise UserError(f"{asked.out} holds a {self.job} run, not a {job} one. Choose another --out.")
        stored = type(asked).parse(self.recipe)
        automatic = (*self.automatic, "minutes")
        before, now = defining_options(stored) | {"minutes": self.minutes}, defining_options(asked)
        differences = [
            f"{flag(name)} was {_show(before[name])} and is now {_show(value)}"
            for name, value in now.items()
            if name not in LENGTH
            and value != before[name]
            and (name not in automatic or not asked.is_default(name))
            and not (name in asked.locations and value and before[name])
        ]
        recipe = stored.model_copy(
            update={name: getattr(asked, name) for name in (*Operation.model_fields, *asked.locations)}
        )
        if isinstance(recipe, Recipe) and isinstance(asked, Recipe) and (asked.epochs or asked.steps):
            extended = recipe.replace(epochs=asked.epochs, steps=asked.steps)
            if extended.length < recipe.length:
                differences.append(
                    f"the length was {_length(recipe)} and is now {_length(extended)}, but can only grow"
                )
            recipe = extended
        if differences:
            raise UserError(
                f"The run in {asked.out} has another recipe: {'; '.join(differences)}. "
                "Undo that to continue it, or choose another --out."
            )
        return recipe


def changed_dataset(run: Path, splits: Splits[Any]) -> UserError:
    return UserError(
        f"The dataset has changed since the run in {run} began{_changes(run, splits)}. "
        "Undo that to continue it, or choose another --out."
    )


def defining_options(recipe: BaseRecipe) -> dict[str, Any]:
    """Return the options that decide the weights."""
    return recipe.plain(without=Operation.model_fields)


def dataset_fingerprint(splits: Splits[Any]) -> str:
    return fingerprint(_manifest(splits))


def write_manifest(run: Path, splits: Splits[Any]) -> None:
    with files.replacing(run / MANIFEST) as file:
        file.writelines(f"{line}\n".encode() for line in _manifest(splits))


def _manifest(splits: Splits[Any]) -> Iterator[str]:
    for split, samples in (("train", splits.train), ("val", splits.val), ("unlabelled", splits.unlabelled)):
        for name, kind, digest in zip(samples.names(), samples.kinds, samples.digests, strict=True):
            label = samples.annotations[kind].label
            yield json.dumps({"path": name, "split": split, "label": label, "digest": f"{digest:016x}"})


def _changes(run: Path, splits: Splits[Any]) -> str:
    with suppress(OSError, ValueError, KeyError):
        before, now = (
            {(entry["path"], entry["label"], entry["digest"]) for entry in map(json.loads, lines)}
            for lines in ((run / MANIFEST).read_bytes().splitlines(), _manifest(splits))
        )
        gone, new = ({path for path, *_ in entries} for entries in (before - now, now - before))
        kinds = {"added": new - gone, "removed": gone - new, "changed": gone & new}
        changes = [f"{kind} {some(sorted(paths), 3)}" for kind, paths in kinds.items() if paths]
        return ": " + ("; ".join(changes) or "its classes or splits differ")
    return ""


def _length(recipe: Recipe) -> str:
    return f"--steps {recipe.steps}" if recipe.steps else f"--epochs {recipe.epochs}"


def _show(value: object) -> str:
    return "not set" if value is None else str(value)
