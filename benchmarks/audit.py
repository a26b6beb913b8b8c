"""The audit beside cleanlab and perceptual hashing, on datasets with planted faults.

python benchmarks/audit.py labels DATA [--crops] [--seeds 10]
python benchmarks/audit.py copies DATA [--crops] [--seeds 3]
python benchmarks/audit.py objects TASK DATA MODEL [--out FOLDER]
python benchmarks/audit.py scale [--samples 100000]
"""

import argparse
import resource
import tempfile
import time
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import imagehash
import numpy as np
import planted
import torch
import torch.nn.functional as F
from cleanlab.rank import get_label_quality_scores
from measure import spread
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors

import treadle
from treadle.data.related.alignment import SIDE
from treadle.data.related.thumbnails import Thumbnails
from treadle.inspection import audit
from treadle.inspection.descriptions import Described
from treadle.jobkit.doubts import Column
from treadle.jobkit.objects import doubts

# The default of cleanlab's Datalab: a near duplicate is closer than this share of the usual nearest neighbour.
DATALAB_SHARE = 0.13
HASH_BITS = (6, 10, 14)


def audited(data):
    """What the audit concluded, and the paths and the features that it had."""
    with (
        mock.patch.object(audit, "Page", wraps=audit.Page) as page,
        mock.patch.object(audit, "examine", wraps=audit.examine) as examine,
    ):
        treadle.audit("classify", data, out=f"{data}-audit")
    findings, features = page.call_args.args[0], examine.call_args.args[0].features.numpy()
    return findings, [findings.path(row) for row in range(len(features))], features


def wrong_labels(data, out, seed):
    truth = planted.with_wrong_labels(data, out, seed)
    findings, paths, features = audited(out)
    labels = np.unique_inverse([Path(path).parent.name for path in paths]).inverse_indices
    rankings = {"Treadle": [doubt.row for doubt in findings.suspects]}
    for strength in (0.01, 1):
        model = LogisticRegression(C=strength, max_iter=1000)
        quality = get_label_quality_scores(labels, cross_val_predict(model, features, labels, method="predict_proba"))
        rankings[f"cleanlab, C={strength}"] = quality.argsort()
    for name, rows in rankings.items():
        for times in (1, 2):
            first = [paths[row] for row in rows[: times * len(truth)]]
            yield f"wrong labels among {times} times as many suspects: {name}", np.isin(list(truth), first).mean()
    right = [doubt.suggested == truth[paths[doubt.row]] for doubt in findings.suspects if paths[doubt.row] in truth]
    yield "suspects for each wrong label: Treadle", len(findings.suspects) / len(truth)
    yield "suggestions that are right: Treadle", np.mean(right)


def near_copies(data, out, seed):
    copies, odd = planted.with_copies(data, out, seed)
    findings, paths, features = audited(out)
    contenders = {"Treadle": findings.copies.pairs, "cleanlab's rule": by_features(features), **by_hashes(paths)}
    for name, rows in contenders.items():
        pairs = {frozenset((paths[first], paths[second])) for first, second in rows}
        missed = [change for copy, (original, change) in copies.items() if {copy, original} not in pairs]
        yield f"copies found: {name}", 1 - len(missed) / len(copies)
        # A copy stands for its original, so that a pair which the dataset came with counts once.
        sources = {frozenset(copies.get(path, [path])[0] for path in pair) for pair in pairs if not pair <= set(odd)}
        yield f"pairs that were not planted: {name}", sum(len(pair) == 2 for pair in sources)
        if name == "Treadle":
            print(f"Seed {seed}: of {len(copies)} copies Treadle missed {dict(Counter(missed))}.")
    strays = {paths[doubt.row] for doubt in findings.outliers}
    yield "odd pictures found: Treadle", len(strays & set(odd)) / len(odd)
    yield "other outliers: Treadle", len(strays - set(odd))


def by_features(features):
    distances, rows = NearestNeighbors(n_neighbors=10, metric="cosine").fit(features).kneighbors()
    first, rank = np.nonzero(distances < DATALAB_SHARE * np.median(distances[:, 0]))
    return np.stack([first, rows[first, rank]], 1)


def by_hashes(paths):
    """Each picture's mirror image is hashed too."""
    plain, mirrored = (
        np.array([imagehash.phash(change(Image.open(path))).hash.ravel() for path in paths])
        for change in (Image.Image.copy, ImageOps.mirror)
    )
    pairs = np.array(list(combinations(range(len(paths)), 2)))
    bits = np.minimum(*((plain[pairs[:, 0]] != own[pairs[:, 1]]).sum(1) for own in (plain, mirrored)))
    return {f"pHash within {most} bits": pairs[bits <= most] for most in HASH_BITS}


def faults(trial, data, crops, seeds):
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        data = planted.write_crops(data, Path(folder, "crops")) if crops else data
        for seed in range(seeds):
            for name, value in trial(data, Path(folder, str(seed)), seed):
                results[name].append(value)
    for name, values in sorted(results.items()):
        print(f"{name}: mean {np.mean(values):.3f}, median {spread(values, '.3g')}")


def objects(task, data, model, out):
    """Each object that the model has not trained on is spoilt in turn, and judged by the same predictions."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(audit, "Page", wraps=audit.Page) as page,
        mock.patch.object(doubts, "doubts", wraps=doubts.doubts) as judge,
    ):
        treadle.audit(task, data, model=model, out=out or folder)
    splits, rng = page.call_args.args[0].collection.splits, np.random.default_rng(0)
    caught, untouched = defaultdict(list), Counter()
    for row, truth, found, classes in (call.args for call in judge.call_args_list if splits[call.args[0]] != "train"):
        before = Counter((own.problem, own.label) for own in doubts.doubts(row, truth, found, classes))
        untouched.update(problem for problem, _ in before.elements())
        for number in range(len(truth.boxes)):
            for problem, spoilt in planted.with_one_fault(truth, number, classes, rng):
                after = Counter((own.problem, own.label) for own in doubts.doubts(row, spoilt, found, classes))
                caught[problem].append(problem in dict(list(after - before)))
    for problem, own in caught.items():
        print(f"{problem}: {np.mean(own):.0%} of {len(own):,} found, and {untouched[problem]:,} with nothing planted")


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def scale(samples):
    """Made-up features and thumbnails in 100 classes. Every picture has a copy, and so is compared in detail."""
    torch.manual_seed(0)
    labels = torch.randint(100, (samples // 2,))
    features = (torch.randn(100, 384)[labels] + torch.randn(len(labels), 384)).repeat(2, 1)
    blotches = (128 + 30 * torch.randn(len(labels), 1, 16, 16)).split(1000)
    thumbnails = torch.cat([F.interpolate(own, SIDE, mode="bicubic").clamp(0, 255).byte() for own in blotches])
    collection = SimpleNamespace(samples=SimpleNamespace(digests=np.arange(len(features))))
    both = torch.cat([thumbnails, thumbnails.flip(-1)])
    described = Described(
        collection, features + 0.1 * torch.randn_like(features), Thumbnails(both.numpy(), np.arange(len(both))), None
    )
    began, before = time.process_time(), peak_gigabytes()
    found = audit.examine(described, [Column.of_classes("", list(map(str, labels.repeat(2).tolist())))])
    print(
        f"{len(features):,} pictures, {len(found.copies.groups()):,} groups of copies: "
        f"{time.process_time() - began:.0f} CPU s on {torch.get_num_threads()} threads, "
        f"{peak_gigabytes():.1f} GB at most, and {before:.1f} GB before it began"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, trial, seeds in ("labels", wrong_labels, 10), ("copies", near_copies, 3):
        (command := commands.add_parser(name)).set_defaults(run=faults, trial=trial)
        command.add_argument("data", type=Path, help="folders of SPLIT/CLASS/FILE")
        command.add_argument("--crops", action="store_true", help="DATA is a COCO dataset, whose objects are cut out")
        command.add_argument("--seeds", type=int, default=seeds)
    (command := commands.add_parser("objects")).set_defaults(run=objects)
    for name in ("task", "data", "model"):
        command.add_argument(name)
    command.add_argument("--out", help="keep the audit's page here")
    (command := commands.add_parser("scale")).set_defaults(run=scale)
    command.add_argument("--samples", type=int, default=100_000)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
