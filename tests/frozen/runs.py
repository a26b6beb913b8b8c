"""Stopped runs of every job, each packed with its dataset and with the record that its own release ended it on."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import treadle
from tests.support import COLOURS, InterruptAt, history

PERIOD = 31
SIDE = 32
# It stops inside an epoch and after an evaluation, so that running sums and a best model are both in its state.
STOP = 4
BRIEF = {"steps": 6, "epoch_steps": 3, "batch_size": 4, "val_fraction": 0.34, "device": "cpu", "precision": "fp32"}
SMALL = BRIEF | {"backbone": "test_resnet", "pretrained": False, "size": SIDE, "lr": 0.01}
TRANSFORMER = SMALL | {"backbone": "test_vit"}
CELLS = BRIEF | {"cells": 3, "channels": 2, "size": 8}
SEARCH = CELLS | {"space": "nas-bench-201"}
RUNS = {
    "classify": ("classify", SMALL | {"ema": 0.5, "patience": 9, "mixup": 0.4, "cutmix": 1, "cutout": 4}),
    "classify-cells": ("classify", CELLS | {"network": "architecture.json", "aux_weight": 0, "drop_path": 0.3}),
    "classify-frozen": ("classify", TRANSFORMER | {"tune_backbone": "none"}),
    "classify-layer-decay": ("classify", TRANSFORMER | {"layer_decay": 0.8}),
    "classify-grouped": ("classify", SMALL | {"group_by": r"(\d)\.png"}),
    "multitask": ("multitask", SMALL | {"optimizer": "sgd"}),
    "classify-test-split": ("classify", SMALL | {"val_fraction": None, "exclude": "audit.csv"}),
    "multitask-grouped": ("multitask", SMALL | {"group_by": "côté"}),
    "detect-half-labelled": ("detect", SMALL | {"size": 64}),
    "face": ("face", SMALL | {"embedding_size": 8, "margin_warmup": 1}),
    "video": ("video", SMALL | {"frames": 2}),
    "segment": ("segment", SMALL | {"optimizer": "nag"}),
    "segment-frozen": ("segment", TRANSFORMER | {"network": "light", "tune_backbone": "none"}),
    "segment-joined": ("segment", TRANSFORMER | {"network": "joined", "tune_backbone": "none"}),
    "detect": ("detect", SMALL | {"size": 64}),
    "detect-tiles": ("detect", SMALL | {"tile": SIDE}),
    "instance": ("instance", SMALL | {"max_detections": 4}),
    "pose": ("pose", SMALL | {"max_detections": 4}),
    "rotated": ("rotated", SMALL | {"size": 64, "turns": True}),
    "track": ("track", SMALL | {"size": 95}),
    "search-darts": ("search", SEARCH),
    "search-second-order": ("search", SEARCH | {"second_order": True}),
    "search-sng": ("search", SEARCH | {"method": "sng", "candidates": 16}),
}


def scene(rng, colour):
    """A picture of a coloured square, and the square's x, y, width and height."""
    x, y, side = *rng.integers(2, 12, 2).tolist(), int(rng.integers(10, 18))
    picture = Image.fromarray(rng.integers(4, size=(4, 4, 3), dtype=np.uint8) * 40).resize((SIDE, SIDE), 0)
    picture.paste(colour, (x, y, x + side, y + side))
    return picture, (x, y, side, side)


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def write_data(task, root):
    rng, rows = np.random.default_rng(0), ["image,colour,side"]
    for number, (name, colour) in enumerate([*COLOURS.items()] * 6):
        picture, (x, y, side, _) = scene(rng, colour)
        if task in ("video", "track"):
            clip = root / name / str(number) if task == "video" else root / str(number) / "img"
            for frame in range(3):
                save(picture.rotate(0, translate=(frame, 0)), clip / f"{frame + 1}.png")
            if task == "track":
                boxes = "".join(f"{x + frame},{y},{side},{side}\n" for frame in range(3))
                (clip.parent / "groundtruth_rect.txt").write_text(boxes)
        elif task == "segment":
            save(picture, root / f"images/{number}.png")
            mask = (np.asarray(picture) == colour).all(axis=2) * (1 + number % 3)
            save(Image.fromarray(mask.astype(np.uint8)), root / f"masks/{number}.png")
        elif task in ("detect", "instance", "pose", "rotated"):
            save(picture, root / f"{number}.png")
            box, corners = [x + side / 2, y + side / 2, side, side], [x, y, x + side, y, x + side, y + side]
            row = np.divide({"detect": box, "pose": box + corners}.get(task, corners), SIDE)
            (root / f"{number}.txt").write_text(" ".join(map(str, [number % 3, *row])))
            if task == "pose":
                (root / "data.yaml").write_text("nc: 3\nkpt_shape: [3, 2]\n")
        elif task == "anomaly":
            save(picture, root / f"{number}.png")
        elif task == "multitask":
            save(picture, root / f"{number}.png")
            rows.append(f"{number}.png,{name},{side + 0.5}")
            (root / "labels.csv").write_text("\n".join(rows))
        else:
            save(picture, root / (f"{name}{number % 2}" if task == "face" else name) / f"{number}.png")


def make_awkward(name, root):
    """Give some datasets what release 0.2.0 took in another way than later ones do."""
    if name == "classify-test-split":
        for path in sorted(root.rglob("*.png")):
            deep = Image.fromarray(33_000 + np.asarray(Image.open(path).convert("L").resize((48, 32)), np.uint16))
            save(deep, root / ("train" if int(path.stem) < 12 else "test") / path.relative_to(root))
        for colour in COLOURS:
            shutil.rmtree(root / colour)
        Path("audit.csv").write_text("path,problem,score\ndata/test/blue/12.png,wrong label,1\n")
    elif name == "multitask-grouped":
        (root / "labels.csv").write_text((root / "labels.csv").read_text().replace("side", "côté"), "cp1252")
    elif name == "detect-half-labelled":
        for number in range(0, 18, 2):
            (root / f"{number}.txt").unlink()


def make_compressible(state):
    """Have each tensor repeat its first values. Names, shapes and all else stay as the release wrote them."""
    if isinstance(state, torch.Tensor) and state.numel() > PERIOD:
        state.copy_(state.flatten()[torch.arange(state.numel()) % PERIOD].view(state.shape))
    elif isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            make_compressible(part)


def freeze(name, release):
    """Work in the current folder, which is empty."""
    task, options = RUNS[name]
    write_data(task, Path("data"))
    make_awkward(name, Path("data"))
    if options.get("network") == "architecture.json":
        shutil.copy(release / "architecture.json", ".")
    with suppress(treadle.Interrupted):
        treadle.train(task, "data", **options, out="run", extensions=[InterruptAt(STOP)])
    (checkpoint,) = Path("run/checkpoints").glob("*.pt")
    make_compressible(state := torch.load(checkpoint, weights_only=True))
    torch.save(state, checkpoint)
    for frozen in Path("run/checkpoints").glob("*.safetensors"):
        make_compressible(tensors := load_file(frozen))
        save_file(tensors, frozen)
    for model in Path("run").glob("*.safetensors"):  # A resumed run writes them again, from its checkpoint.
        model.unlink()
    shutil.rmtree("run/tensorboard")
    shutil.copytree("run", "continued")
    last = history(treadle.train(task, "data", **options, out="continued"))[-1]
    shutil.rmtree("continued")
    Path("case.json").write_text(json.dumps({"task": task, "options": options, "last_record": last}))
    shutil.make_archive(str(release / "stopped" / name), "xztar", owner="root", group="root")
