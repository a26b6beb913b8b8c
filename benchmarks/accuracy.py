"""The score and the whole time of `treadle train JOB DATA [OPTIONS]` from an empty cache, for several seeds.

A bare ResNet-18 step is timed before and after each run, so that times from different machines can be compared.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import timm
import torch
import torch.nn.functional as F
from measure import seconds

from treadle.engine.devices import autocast, fastest_precision

REFERENCE_IMAGES_PER_SECOND = 150


def images_per_second(precision, steps=8):
    """Of a bare ResNet-18 step on the CPU, at 96 px and batch 64."""
    model = timm.create_model("resnet18", num_classes=10).to(memory_format=torch.channels_last)
    images, labels = torch.rand(64, 3, 96, 96).to(memory_format=torch.channels_last), torch.randint(10, (64,))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        optimizer.zero_grad()
        with autocast(images.device, precision):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    step()
    return len(images) / statistics.mean(seconds(step) for _ in range(steps))


def train(arguments, seed, lines):
    with tempfile.TemporaryDirectory() as folder:
        places = ["--out", f"{folder}/run", "--cache-dir", f"{folder}/cache"]
        command = [sys.executable, "-m", "treadle", "train", *arguments, "--seed", str(seed), *places]
        lines += subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    own, arguments = parser.parse_known_args()
    precision = fastest_precision(torch.device("cpu"))
    for seed in own.seeds:
        lines, before = [], images_per_second(precision)
        took = seconds(partial(train, arguments, seed, lines))
        after = images_per_second(precision)
        scaled = took * (before + after) / 2 / REFERENCE_IMAGES_PER_SECOND
        print(f"seed {seed}: {took:.0f} s at {before:.0f} to {after:.0f} images a second, or {scaled:.0f} s scaled")
        print(*[line for line in lines if "val/" in line or line.startswith("Best")][-2:], sep="\n", flush=True)


if __name__ == "__main__":
    main()
