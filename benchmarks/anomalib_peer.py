"""One of anomalib's methods with its default settings, on the split of a Treadle run. anomaly.py starts it.

It calls the models directly, which spares anomalib the time of its trainer, its metrics and its pictures.
"""

import json
import sys
from functools import partial
from pathlib import Path

import timm
import torch
from anomalib.models import AnomalyDINO, Patchcore
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.v2.functional import to_dtype, to_image

method, weights, data, run = sys.argv[1:]
create_model = timm.create_model
timm.create_model = lambda *given, **named: create_model(
    *given, **named | {"pretrained_cfg_overlay": {"file": weights}}
)
module = {"PatchCore": partial(Patchcore, "resnet18"), "AnomalyDINO": AnomalyDINO}[method]()
entries = list(map(json.loads, Path(run, "manifest.jsonl").read_text().splitlines()))
train, val = ([entry for entry in entries if entry["split"] == split] for split in ("train", "val"))


def batches(entries):
    pictures = (to_image(Image.open(Path(data, entry["path"])).convert("RGB")) for entry in entries)
    return torch.stack([module.pre_processor.transform(to_dtype(own, scale=True)) for own in pictures]).split(8)


with torch.no_grad():
    module.model.train()
    for batch in batches(train):
        module.model(batch)
    module.fit()
    module.model.eval()
    scores = torch.cat([module.model(batch).pred_score.flatten() for batch in batches(val)])
print(roc_auc_score([entry["label"] != train[0]["label"] for entry in val], scores))
