"""Images a second of `treadle train classify`, against the bare step on a batch that is already on the device.

The two take turns in one process, so a machine whose speed drifts treats them alike. Treadle's time is the wall
clock between turns, with loading, augmentation and logging. On a GPU the bare step is captured too.
"""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from synthetic import write_jpegs

import treadle
from treadle.engine.devices import autocast, choose_device, fastest_precision


def bare_step(backbone, size, batch_size, device):
    model = timm.create_model(backbone, num_classes=10).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=device.type == "cuda")
    images = torch.randn(batch_size, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(10, (batch_size,), device=device)
    precision = fastest_precision(device)

    def step():
        optimizer.zero_grad()
        with autocast(device, precision):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    if device.type != "cuda":
        return step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return lambda alive=step: graph.replay()  # The graph does not own the tensors that it uses.


class TakeTurns(treadle.Extension):
    def __init__(self, make_step, steps, device):
        self.make_step, self.steps, self.device, self.seconds = make_step, steps, device, []

    def now(self):
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    def before_training(self, loop):
        self.step = self.make_step()
        self.resumed = self.now()

    def after_step(self, loop):
        paused = self.now()
        for _ in range(self.steps):
            self.step()
        ours, self.resumed = paused - self.resumed, self.now()
        self.seconds.append((ours, self.resumed - paused))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--cache-limit", default="1GB", help="0 measures streaming")
    options = vars(parser.parse_args())
    turns, device = options.pop("turns"), choose_device()
    steps = 5 if device.type == "cpu" else 200
    logging.getLogger("treadle").setLevel(logging.WARNING)

    shape = [options[name] for name in ("backbone", "size", "batch_size")]
    timer = TakeTurns(lambda: bare_step(*shape, device), steps, device).when(treadle.every(steps=steps))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options |= {"pretrained": False, "compile": "off", "eval_every": 0, "save_every": 10**9, "save_seconds": 1e9}
        options |= {"steps": steps * (turns + 1), "out": folder / "run", "cache_dir": folder / "cache"}
        treadle.train("classify", write_jpegs(folder / "data", 2000), extensions=[timer], **options)

    seconds = timer.seconds[1:]  # The first turn warms both up.
    ours, bare = (steps * options["batch_size"] / statistics.median(times) for times in zip(*seconds, strict=True))
    low, middle, high = statistics.quantiles([bare / ours for ours, bare in seconds])
    print(f"{device}, {fastest_precision(device)}: Treadle {ours:.0f} images/s, bare step {bare:.0f}")
    print(f"share of the bare step: median {middle:.1%}, quartiles {low:.1%} to {high:.1%}, over {turns} turns")


if __name__ == "__main__":
    main()
