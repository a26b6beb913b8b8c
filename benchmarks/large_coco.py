"""The CPU time and memory of a first and a second start on COCO files of 10,000 to 100,000 images.

A start is all that comes before the network is built: listing, checking and decoding, and the plan. Each runs in a
process of its own, after a start on a tiny dataset has loaded the libraries. That is the baseline.
"""

import argparse
import gc
import io
import json
import logging
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

SIZE, OBJECTS, CORNERS, CLASSES = (64, 48), 7, 22, 80


def write(folder, images):
    """As many objects and corners as COCO's own images have, on pictures that are quick to write."""
    rng, picture = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(256, size=(*SIZE[::-1], 3), dtype=np.uint8)).save(picture, "JPEG", quality=20)
    (folder / "images").mkdir(parents=True)
    with (folder / "instances.json").open("w") as file:
        listed = [{"id": n, "file_name": f"{n:012}.jpg", "width": SIZE[0], "height": SIZE[1]} for n in range(images)]
        categories = [{"id": n, "name": f"class {n}"} for n in range(CLASSES)]
        file.write(json.dumps({"images": listed, "categories": categories})[:-1] + ', "annotations": [')
        for image in range(images):
            (folder / f"images/{image:012}.jpg").write_bytes(picture.getvalue() + image.to_bytes(4))
            boxes = rng.uniform(4, 22, (OBJECTS, 4)).round(2).tolist()
            outlines = rng.uniform(10, 44, (OBJECTS, 1, 2 * CORNERS)).round(2).tolist()
            entries = [
                {"id": (n := image * OBJECTS + own), "image_id": image, "category_id": n % CLASSES, "bbox": box}
                | {"area": round(box[2] * box[3], 4), "iscrowd": 0, "segmentation": outline}
                for own, (box, outline) in enumerate(zip(boxes, outlines, strict=True))
            ]
            file.write(", " * bool(image) + json.dumps(entries)[1:-1])
        file.write("]}")
    return folder


def megabytes(field):
    """Linux's figures. Writing 5 to clear_refs resets the high-water mark."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def start(task, tiny, data, cache):
    import torch

    from treadle.environment import keep_freed_memory
    from treadle.jobs import registry
    from treadle.training.preparation import prepare
    from treadle.training.probing import WeightlessProbes

    keep_freed_memory()  # As the command does.
    logging.getLogger("treadle").setLevel(logging.ERROR)
    job, device = registry.job_named(task), torch.device("cpu")
    recipe = job.options.train.parse({"backbone": "test_resnet", "pretrained": False, "size": 64, "cache_dir": cache})
    prepare(job, Path(tiny), recipe, device, WeightlessProbes)
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), cpu_seconds()
    prepared = prepare(job, Path(data), recipe, device, WeightlessProbes)
    seconds = cpu_seconds() - began
    gc.collect()
    print(json.dumps([seconds, megabytes("VmHWM") - before, megabytes("VmRSS") - before, len(prepared.splits.train)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 30_000, 100_000])
    parser.add_argument("--task", default="detect", choices=["detect", "segment"])
    parser.add_argument("--start", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start:
        return start(options.task, *options.start)
    print("| Images | File, MB | Start | CPU seconds | Peak, MB | Afterwards, MB |\n|---|---|---|---|---|---|")
    for images in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            tiny, data = write(Path(scratch, "tiny"), 50), write(Path(scratch, "data"), images)
            size = (data / "instances.json").stat().st_size / 1e6
            command = [sys.executable, __file__, "--task", options.task, "--start", tiny, data, Path(scratch, "cache")]
            for which in ("first", "second"):
                seconds, peak, held, _ = json.loads(subprocess.check_output(command))
                print(f"| {images:,} | {size:.0f} | {which} | {seconds:.1f} | {peak:.0f} | {held:.0f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
