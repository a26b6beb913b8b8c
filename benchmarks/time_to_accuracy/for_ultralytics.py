"""What Ultralytics needs before its clock starts: the data in its layout, a network, weights, and no network access.

It gets the timm weights that the other peers start from, as a ResNet-18 backbone. The rest starts from nothing, so this
is not its best: its own checkpoints were trained on COCO, neck and heads included.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import objects
import timm
import torch
import yaml
from torchvision.models import ResNet18_Weights

from treadle.data.structures import outlines, rectangles, tracing
from treadle.data.structures.boxes import classes_in


class Task(NamedTuple):
    name: str
    column: str
    head: list


TASKS = {
    "classify": Task("classify", "metrics/accuracy_top1", ["Classify", ["nc"]]),
    "detect": Task("detect", "metrics/mAP50-95(B)", ["Detect", ["nc"]]),
    "instance": Task("segment", "metrics/mAP50-95(M)", ["Segment", ["nc", 32, 64]]),
    "pose": Task("pose", "metrics/mAP50-95(P)", ["Pose", ["nc", "kpt_shape"]]),
    "rotated": Task("obb", "metrics/mAP50-95(B)", ["OBB", ["nc", 1]]),
}
RESNET = [512, "resnet18", "DEFAULT", True, 2]


def network(task):
    """For objects, a two-way pyramid of its own blocks, as wide as its smallest model's."""
    if task.name == "classify":
        return {"nc": 1, "backbone": [[-1, 1, "TorchVision", RESNET]], "head": [[-1, 1, *task.head]]}
    backbone = [[-1, 1, "TorchVision", [*RESNET, True]]]
    backbone += [[0, 1, "Index", [width, place]] for width, place in ((128, 6), (256, 7), (512, 8))]
    layers, levels = [*backbone, [-1, 1, "SPPF", [256, 5]]], {32: 4, 16: 2, 8: 1}
    for stride, rising in ((16, True), (8, True), (16, False), (32, False)):
        resize = ["nn.Upsample", [None, 2, "nearest"]] if rising else ["Conv", [stride * 4, 3, 2]]
        layers += [[-1, 1, *resize], [[-1, levels[stride]], 1, "Concat", [1]], [-1, 1, "C3k2", [stride * 8, False]]]
        levels[stride] = len(layers) - 1
    head = [*layers[len(backbone) :], [[levels[8], levels[16], levels[32]], 1, *task.head]]
    return {"nc": 1, "kpt_shape": [1, 3], "backbone": backbone, "head": head}


def save_weights(torch_home):
    """Where torchvision looks for its own. Ultralytics does not normalise pixels, so the stem is made to."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).requires_grad_(False)
    mean, std = (torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    model.conv1.weight /= std
    model.bn1.running_mean += (model.conv1.weight * mean).sum((1, 2, 3))
    (folder := torch_home / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), folder / Path(ResNet18_Weights.DEFAULT.url).name)


def rows(job, target, classes):
    for place, box in enumerate(target.boxes):
        first, last = target.corners()[place].reshape(2, 2)
        points = np.array([(first + last) / 2, last - first])
        if job == "rotated":
            points = rectangles.read(target.outlines)[place]
        elif target.outlines:
            rings = tracing.polygons(outlines.pixels(target.regions()[place]))
            if not rings:
                continue
            points = tracing.join_rings(rings)
        values = (points / target.frame).clip(0, 1).ravel().tolist()
        if target.skeleton:
            values += (target.keypoints()[place] / (*target.frame, 1)).clip(0, (1, 1, 2)).ravel().tolist()
        if not box.crowd:
            yield " ".join(map(str, [classes.index(box.label), *values])) + "\n"


def save_objects(job, source, root):
    splits = dict(zip(("train", "val"), objects.read(job, source), strict=True))
    classes, skeleton = classes_in(*splits.values()), splits["train"][0].target.skeleton
    for split, samples in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number, sample in enumerate(samples):
            objects.picture(sample).save(root / f"images/{split}/{number}.jpg", quality=95)
            (root / f"labels/{split}/{number}.txt").write_text("".join(rows(job, sample.target, classes)))
    config = {"path": str(root), "train": "images/train", "val": "images/val", "names": list(classes)}
    if skeleton:
        config["kpt_shape"] = [len(skeleton.names), 3]
        config |= {"flip_idx": list(skeleton.flip)} if skeleton.flip else {}
    (root / "data.yaml").write_text(yaml.safe_dump(config))
    return root / "data.yaml"


def prepare(job, source, folder):
    """The dataset, the network's file and the environment. The data is copied, since Ultralytics writes beside it."""
    data = shutil.copytree(source, folder / "data") if job == "classify" else save_objects(job, source, folder / "data")
    (model := folder / "network.yaml").write_text(yaml.safe_dump(network(TASKS[job])))
    save_weights(folder / "torch")
    (settings := folder / "Ultralytics").mkdir()
    # It fetches a font for its plots unless one is there. It sends no analytics when offline.
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):
        (settings / font).touch()
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    return data, model, offline | {"YOLO_CONFIG_DIR": str(folder), "TORCH_HOME": str(folder / "torch")}
