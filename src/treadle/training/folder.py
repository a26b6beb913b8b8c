"""Taking a run folder: holding it, losing nothing that is in it, and listing the run's samples there."""

import codecs
import csv
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from treadle import files, run_folder
from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.engine.checkpoints import Checkpoints
from treadle.errors import UserError
from treadle.inference.onnx.runtime import is_exported, path_of_weights
from treadle.run_folder import BEST, GROUPS, LAST, SKIPPED, SPLIT, is_run

SECONDS_FOR_A_FILE_TO_APPEAR = 10


@contextmanager
def claimed(run: Path, shared: bool) -> Iterator[None]:
    """Hold the folder for this run.

    Only the first process uses it, but a scheduler may put that one on another machine next time, where an
    unshared folder would start the run again from nothing.
    """
    with ExitStack() as stack:
        distributed.run_on_main(lambda: stack.enter_context(files.exclusive(run)))
        if shared and distributed.world_size() > 1:
            _require_shared(run)
        yield


def _require_shared(run: Path) -> None:
    name = distributed.run_on_main(lambda: f".shared-{uuid.uuid4().hex}")
    distributed.run_on_main(lambda: files.write(run / name, ""))
    deadline = time.monotonic() + SECONDS_FOR_A_FILE_TO_APPEAR  # Network file systems lag.
    while not (seen := (run / name).exists()) and time.monotonic() < deadline:
        time.sleep(0.1)
    blind = [rank for rank, sees in enumerate(distributed.all_gather(seen)) if not sees]
    distributed.run_on_main((run / name).unlink)
    if blind:
        raise UserError(
            f"Process {blind[0]} does not see the first process's --out {run}. "
            "All machines must share the run folder: put it on a network file system."
        )


def require_nothing_to_lose(run: Path, job_files: Sequence[str]) -> None:
    """Refuse a folder in which a run would replace someone else's files, or a model that it cannot continue."""
    checkpoints = Checkpoints(run)
    if checkpoints.newest_first() or checkpoints.none_expected():
        return
    if not is_run(run):
        for path in _files(run, job_files):
            files.require_own(path, lambda _: False)
    elif models := [run / name for name in (BEST, LAST) if (run / name).exists()]:
        raise UserError(
            f"The run in {run} has lost its checkpoints, and starting again would replace its model. To go on from "
            f"that model, give --weights {models[0]} and another --out. To start afresh, give --overwrite."
        )


def begin(run: Path, job_files: Sequence[str]) -> None:
    """Make the folder that of a new run: an earlier run's files go, and all others stay."""
    Checkpoints(run).expect_none()
    # Checkpoints first, so that a kill cannot leave a run that would resume without its other files.
    for path in [*_files(run, job_files)[::-1], *exports_in(run)]:
        with files.writing(path):
            path.unlink()


def exports_in(run: Path) -> list[Path]:
    """List the `.onnx` files that `export` made of the run's models, under their usual names."""
    graphs = [path for model in (BEST, LAST) for path in run.glob(f"{Path(model).stem}.*onnx") if is_exported(path)]
    return [path for graph in graphs for path in (graph, path_of_weights(graph)) if path.exists()]


def _files(run: Path, job_files: Sequence[str]) -> list[Path]:
    return [path for pattern in (*job_files, *run_folder.WRITTEN) for path in run.glob(pattern) if not path.is_dir()]


def write_lists(run: Path, splits: Splits[Any], skips: Skips) -> None:
    """List the held-out split and the skipped files, where there are any."""
    sides = (("train", splits.train), ("val", splits.val))
    rows = ((name, side) for side, samples in sides for name in samples.without_skipped(skips).names())
    _write_table(run / SPLIT, ("path", "split"), rows if splits.held_out else None)
    _write_table(run / SKIPPED, ("path", "reason"), [(str(path), why) for path, why in skips.rows()] or None)


def write_groups(run: Path, samples: Samples[Any]) -> None:
    """List the samples that belong with others, group by group. A resumed run divides its data by this."""
    groups = samples.groups
    rows = np.flatnonzero(np.isin(groups, groups[groups != samples.digests]))
    listed = samples[rows[np.argsort(groups[rows], kind="stable")]]
    cells = zip(listed.names(), listed.groups.tolist(), listed.digests.tolist(), strict=True)
    numbered = ((name, f"{group:#018x}", f"{digest:#018x}") for name, group, digest in cells)
    _write_table(run / GROUPS, ("path", "group", "digest"), numbered)


def _write_table(path: Path, header: Sequence[str], rows: Iterable[tuple[str, ...]] | None) -> None:
    if rows is None:
        with files.writing(path):
            path.unlink(missing_ok=True)
        return
    with files.replacing(path) as file:
        table = csv.writer(codecs.getwriter("utf-8")(file, "surrogateescape"))
        table.writerow(header)
        table.writerows((files.spreadsheet_text(name, is_path=True), *rest) for name, *rest in rows)
