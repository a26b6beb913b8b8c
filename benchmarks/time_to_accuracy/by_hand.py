"""The loop of the hand-written peers: AdamW, a cosine schedule, and a budget of CPU seconds."""

import json
import math
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import timm
import torch
from torch import nn
from torchvision.ops import FeaturePyramidNetwork

settings = SimpleNamespace(**json.loads(sys.argv[1]))
random.seed(settings.seed)
torch.manual_seed(settings.seed)

BACKBONE = "resnet18.a1_in1k"
MEAN, STD = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
# These weights are eight times the usual size, so the backbone needs eight times the usual 0.3 of the rate.
LR, BACKBONE_RATE, WEIGHT_DECAY, WARM_UP, EVALUATIONS = 1e-3, 2.4, 0.05, 0.05, 4
LEVELS = ["4", "8", "16", "32"]
WIDTH = 64


class Pyramid(nn.Module):
    """The stem and the first stage are frozen, as is usual."""

    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.body = timm.create_model(BACKBONE, pretrained=True, features_only=True, out_indices=(1, 2, 3, 4))
        for early in (self.body.conv1, self.body.bn1, self.body.layer1):
            early.requires_grad_(False)
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), WIDTH, norm_layer=nn.BatchNorm2d)
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        maps = self.body(images.contiguous(memory_format=torch.channels_last))
        return self.fpn(dict(zip(LEVELS, maps, strict=True)))


def shuffled_batches(examples, batch_size):
    while True:
        random.shuffle(examples)
        for start in range(0, max(1, len(examples) - batch_size + 1), batch_size):
            yield examples[start : start + batch_size]


def train(model, pretrained, next_loss, score):
    """The schedule follows the clock, so the rate has decayed just as the budget ends. Scoring is outside it."""
    slow = set(pretrained.parameters())
    groups = [
        {"params": list(pretrained.parameters()), "peak": LR * BACKBONE_RATE},
        {"params": [weight for weight in model.parameters() if weight not in slow], "peak": LR},
    ]
    optimizer, done = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True), 0
    for evaluation in range(1, EVALUATIONS + 1):
        model.train()
        while done < evaluation / EVALUATIONS:
            began = time.process_time()
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * min(1, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2
            with torch.autocast("cpu", torch.bfloat16, enabled=settings.precision == "bf16"):
                loss = next_loss()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
            done += (time.process_time() - began) / settings.cpu_seconds
        model.eval()
        with torch.no_grad(), Path(settings.out, "scores.jsonl").open("a") as scores:
            print(json.dumps({"score": float(score())}), file=scores)
