import copy
import pickle

import pytest
import timm
import torch
from torch import nn

from treadle import jobs
from treadle.nn import catalog


def spec_of(name, size=(64, 64)):
    inputs = jobs.Preprocessing(size=size, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    return jobs.Spec(backbone=name, network="", classes=(), preprocessing=inputs)


def normalised(images):
    return (images - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / torch.tensor([0.2, 0.3, 0.4])[:, None, None]


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_pooled_features_are_timms_under_timms_names(name):
    backbone, images = catalog.pooled_backbone(spec_of(name), pretrained=False).eval(), torch.rand(2, 3, 64, 64)
    reference = timm.create_model(name, num_classes=0, **{"img_size": 64} if "vit" in name else {}).eval()
    reference.load_state_dict(backbone.state_dict())
    assert dict(backbone.named_parameters()).keys() == dict(reference.named_parameters()).keys()
    for own in (backbone, copy.deepcopy(backbone), pickle.loads(pickle.dumps(backbone))):
        torch.testing.assert_close(own.encode(images), reference(normalised(images)))
    assert backbone.width() == backbone.num_features == reference.num_features


@pytest.mark.parametrize("strides", [(4, 8, 16), (8, 16, 32), (2, 4, 8, 16, 32)])
def test_maps_come_at_the_strides_asked_for(strides):
    backbone = catalog.map_backbone(spec_of("test_resnet"), False, strides)
    shapes = [tuple(own.shape[1:]) for own in backbone.encode(torch.rand(2, 3, 64, 96))]
    assert shapes == [(width, 64 // own, 96 // own) for width, own in zip(backbone.channels, strides, strict=True)]


def test_a_frozen_backbone_keeps_its_statistics_in_training():
    network = jobs.Pooled(spec_of("test_resnet"), 3, pretrained=False)
    network.backbone.freeze()
    before = copy.deepcopy(network.backbone.state_dict())
    network.train()(torch.rand(4, 3, 64, 64)).sum().backward()
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.backbone.state_dict().items())
    assert [name for name, own in network.named_parameters() if own.grad is not None] == ["head.weight", "head.bias"]


def test_a_layer_that_a_subclass_replaces_is_the_one_that_runs():
    network = jobs.Pooled(spec_of("test_resnet"), 3, pretrained=False).double()
    network.backbone.global_pool = nn.Identity()
    assert network.backbone(network.normalise(torch.rand(2, 3, 64, 64).double())).shape[2:] == (2, 2)
