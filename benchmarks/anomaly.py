"""`anomaly` against anomalib, and how often its threshold really raises a false alarm.

    python benchmarks/anomaly.py race DATA PYTHON    # PYTHON has anomalib, in an environment of its own
    python benchmarks/anomaly.py alarms FOLDER... [--train 40] [--splits 30]

In the race, each contender is a whole process that learns from the same pictures and scores the same others.
"""

import argparse
import json
import logging
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
from safetensors.torch import save_file

import treadle
from treadle.data.formats.folders import images_under
from treadle.jobs.anomaly.model import PatchBank
from treadle.nn import timm_models

WEIGHTS = {
    "PatchCore": ("resnet18", "resnet18.a1_in1k"),
    "AnomalyDINO": ("vit_small_patch14_dinov2", "facebook/dinov2-small"),
}


def timed(*command):
    """The last line that a command prints, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return printed.strip().rpartition("\n")[2], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def race(arguments, scratch):
    run = scratch / "run"
    train = ["train", "anomaly", arguments.data, "--out", run, "--cache-dir", scratch / "cache"]
    _, seconds = timed(sys.executable, "-m", "treadle", *train)
    print(f"Treadle: auroc {json.loads((run / 'metrics.json').read_text())['auroc']:.3f} in {seconds:.0f} CPU s")
    for method, (architecture, name) in WEIGHTS.items():
        save_file(
            timm.create_model(architecture, **timm_models.weight_source(name)).state_dict(), scratch / "w.safetensors"
        )
        peer = [Path(__file__).with_name("anomalib_peer.py"), method, scratch / "w.safetensors", arguments.data, run]
        auroc, seconds = timed(arguments.python, *peer)
        print(f"{method}: auroc {float(auroc):.3f} in {seconds:.0f} CPU s")


def remember_patches():
    """Every split sees the same pictures, so the backbone need describe each only once."""
    known, describe = {}, PatchBank.patches

    def patches(network, images):
        if (key := hash(images.numpy().tobytes())) not in known:
            known[key] = describe(network, images)
        return known[key]

    PatchBank.patches = patches


def alarms(arguments, scratch):
    logging.getLogger("treadle").setLevel(logging.ERROR)
    remember_patches()
    paths, rates = [path for folder in arguments.folders for path in images_under(folder)], []
    for split in range(arguments.splits):
        order = np.random.default_rng(split).permutation(len(paths))
        (data := scratch / f"data-{split}").mkdir()
        for row in order[: arguments.train]:
            (data / f"{row}{paths[row].suffix}").symlink_to(paths[row].resolve())
        run = treadle.train("anomaly", data, size=arguments.size, out=scratch / "run", overwrite=True)
        found = treadle.load(run).predict([paths[row] for row in order[arguments.train :]])
        rates.append(np.mean([one.anomalous for one in found]))
    print(f"false alarms over {len(rates)} splits: mean {np.mean(rates):.3f}, {min(rates):.3f} to {max(rates):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    (racing := commands.add_parser("race")).set_defaults(command=race)
    racing.add_argument("data", type=Path)
    racing.add_argument("python")
    (counting := commands.add_parser("alarms")).set_defaults(command=alarms)
    counting.add_argument("folders", type=Path, nargs="+")
    for name, usual in {"--train": 40, "--splits": 30, "--size": 224}.items():
        counting.add_argument(name, type=int, default=usual)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.command(arguments, Path(folder))
