"""A run from `--weights` keeps what its parent knew of the classes that remain."""

from pathlib import Path

import pytest
import torch

from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.jobs import registry
from treadle.training.weights import load_into

INPUTS = {"size": (64, 64), "mean": (0, 0, 0), "std": (1, 1, 1)}
OBJECTS = {"strides": (8, 16, 32), "max_detections": 5}
SEGMENT = {"output_stride": 32, "auxiliary": False, "base_size": None, "ignored_values": ()}
CASES = {
    "classify-linear": {},
    "segment-light": SEGMENT,
    "detect-onestage": OBJECTS,
    "detect-fasterrcnn": OBJECTS,
    "detect-ssd": OBJECTS,
    "instance-onestage": OBJECTS,
    "pose-onestage": OBJECTS | {"skeleton": {"names": ("nose", "tail", "ear")}},
    "rotated-onestage": OBJECTS,
}


def built(case, classes):
    task, network = case.split("-")
    job, fields = registry.job_named(task), {"mask_values": [(n,) for n in range(len(classes))]} | CASES[case]
    spec = job.spec_type(backbone="test_resnet", network=network, classes=classes, preprocessing=INPUTS, **fields)
    return spec, job.network(spec, pretrained=False).eval().requires_grad_(False)


def class_outputs(case, network):
    """Logits with the classes last."""
    images = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    if case.endswith("onestage"):
        return network.propose(network.pyramid(images)).logits
    if case.endswith("ssd"):
        return network.heads.head(network.pyramid(images))["cls_logits"][..., 1:]
    if case.endswith("fasterrcnn"):
        logits, shifts = network.heads.roi_heads.box_predictor(images.flatten()[None, :1024])
        return torch.cat([logits, shifts.view(-1, 4).T])[:, 1:]
    return network(images).movedim(1, -1)


@pytest.mark.parametrize("case", CASES)
def test_the_classes_that_remain_give_the_same_outputs(case):
    (old_spec, old), (spec, new) = built(case, ("ant", "cat", "dog")), built(case, ("bee", "Cat", "cow", "dog"))
    for parameter in old.head_parameters():
        parameter.normal_(0, 0.1)
    metadata = ModelMetadata(case.split("-")[0], old_spec.model_dump(mode="json"), {}, [])
    model_file.save(Path("old.safetensors"), old.state_dict(), metadata)
    assert not load_into(new, spec, Path("old.safetensors"))
    before, after = class_outputs(case, old), class_outputs(case, new)
    torch.testing.assert_close(after[..., [1, 3]], before[..., [1, 2]])
    assert not torch.allclose(after[..., 0], before[..., 0])
    if case.startswith("pose"):
        assert torch.equal(new.regions.draw.weight, old.regions.draw.weight)
