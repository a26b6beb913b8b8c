import copy
import pickle

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from treadle import UserError, jobs
from treadle.engine.optimizers import parameter_groups
from treadle.nn import catalog, timm_models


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


@pytest.mark.parametrize("name", ["test_vit", "eva02_tiny_patch14_224", "xcit_nano_12_p16_224"])
def test_a_plain_transformer_gives_a_pyramid(name):
    backbone = catalog.map_backbone(spec_of(name, (96, 64)), False)
    sizes = [(64, 96), (128, 32)] if catalog.fixed_map_side(name) is None else [(64, 96)]
    for height, width in sizes:
        shapes = [own.shape[2:] for own in backbone.encode(torch.rand(1, 3, height, width))]
        assert shapes == [(height // stride, width // stride) for stride in (4, 8, 16, 32)]


def test_maps_that_do_not_line_up_are_refused():
    catalog.map_backbone(spec_of("test_convnext", (255, 255)), False).verify()
    with pytest.raises(UserError, match="do not line up"):
        catalog.map_backbone(spec_of("inception_v3", (128, 128)), False, (8, 16, 32)).verify()


def test_every_older_alias_has_the_weights_of_its_current_name():
    for alias, current in timm.models.get_deprecated_models().items():
        model, config = timm_models.look_up(alias)
        assert model.architecture.startswith(current)
        assert bool(config.has_weights) == timm.is_model_pretrained(model.architecture)


def test_layer_decay_equals_timms():
    backbone = catalog.pooled_backbone(spec_of("test_vit"), False)
    groups = param_groups_layer_decay(backbone.body, 0.1, backbone.body.no_weight_decay(), layer_decay=0.5)
    scales, undecayed = backbone.lr_scales(0.5), backbone.undecayed()
    ours = parameter_groups(backbone.parameters(), 1, 0.1, scales=scales, undecayed=undecayed)
    assert {own: (group["lr"], group["weight_decay"]) for group in ours for own in group["params"]} == {
        own: (group["lr_scale"], group["weight_decay"]) for group in groups for own in group["params"]
    }


def test_a_backbone_cut_into_stages_still_knows_its_layers():
    backbone = catalog.map_backbone(spec_of("swin_tiny_patch4_window7_224", (224, 224)), False)
    named, scales = dict(backbone.named_parameters()), backbone.lr_scales(0.9)
    assert scales[named["patch_embed.proj.weight"]] < scales[named["layers_2.blocks.3.mlp.fc1.weight"]] < 1
    undecayed = backbone.undecayed()
    assert {name for name, own in named.items() if own in undecayed} == {n for n in named if "bias_table" in n}
