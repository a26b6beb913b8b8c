"""A pretrained detector from the hub or a folder, as a model file with the classes that it was published with."""

from pathlib import Path

from treadle.data.listing import stamp
from treadle.data.sources.cache import Cache, fingerprint
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit.spec import Preprocessing
from treadle.jobs.detect.job import JOB, DetectSpec
from treadle.jobs.detect.pretrained import checkpoints
from treadle.jobs.detect.pretrained.blueprint import DETR

# DETR was trained on shorter sides from 480 to 800, and takes seconds on a CPU at the largest.
DETR_SIDE = 640
# A softmax is sure of itself where a sigmoid is not.
THRESHOLDS = {True: 0.8, False: 0.5}


def as_model_file(name: str) -> Path:
    """Convert a checkpoint once, and return its file in the cache."""
    checkpoint = checkpoints.look_up(name)
    blueprint, family = checkpoint.blueprint, checkpoint.blueprint.family
    classes, side = blueprint.known_classes(), min(checkpoint.side, DETR_SIDE) if family is DETR else checkpoint.side
    spec = DetectSpec(
        backbone=family.title,
        timm_model=None,
        network=name,
        classes=classes,
        preprocessing=Preprocessing(size=(side, side), mean=checkpoint.mean, std=checkpoint.std),
        strides=blueprint.strides,
        max_detections=blueprint.queries,
        stretches=family is not DETR,
        thresholds=dict.fromkeys(classes, THRESHOLDS[family.has_softmax]),
        transformers_model=blueprint,
    )
    key = fingerprint([spec, stamp(Path(name, checkpoints.WEIGHTS))])
    with Cache(None, 0).entry(f"detector-{key}.safetensors") as path:
        if not path.exists():
            metadata = ModelMetadata(JOB.name, spec.model_dump(mode="json"), {}, [])
            model_file.save(path, JOB.network(spec, pretrained=True).state_dict(), metadata)
    return path
