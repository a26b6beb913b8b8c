"""Where backbones come from, and how they are fine-tuned."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

import treadle
from tests.support import CrashAt, history, same, train, weights
from treadle.engine import optimizers
from treadle.jobs import registry
from treadle.nn import timm_models
from treadle.training.conclusion import multiply_adds


def published(folder, name, **arguments):
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments)
    Path(folder).mkdir(parents=True)
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def recipe_of(run):
    return yaml.safe_load((run.folder / "recipe.yaml").read_text())


@pytest.mark.parametrize("name", ["folder", "local-dir:folder", "hf-hub:owner/model"])
def test_a_backbone_from_elsewhere_is_part_of_the_saved_model(photos, monkeypatch, name):
    model = published("folder", "test_vit", depth=2)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: f"folder/{filename}")
    run = train(photos, backbone=name, pretrained=True, tune_backbone="none")
    assert torch.equal(weights(run)["backbone.blocks.1.mlp.fc1.weight"], model.blocks[1].mlp.fc1.weight)
    shutil.rmtree("folder")
    assert treadle.load(run).evaluate(photos).metrics == pytest.approx(run.metrics)


def test_a_folder_of_another_librarys_model_is_named(photos):
    Path("other").mkdir()
    Path("other/config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(treadle.UserError, match="names no timm model"):
        train(photos, backbone="other")


def test_facebooks_weights_give_in_timm_what_their_own_layers_do():
    torch.manual_seed(0)
    layer, width = "encoder.layer.0.", 12
    linear = {f"attention.attention.{role}": (width, width) for role in ("query", "key", "value")}
    linear |= {"attention.output.dense": (width, width), "mlp.fc1": (48, width), "mlp.fc2": (width, 48)}
    sizes = {layer + name: shape for name, shape in (linear | {"norm1": (width,), "norm2": (width,)}).items()}
    sizes |= {"layernorm": (width,), "embeddings.patch_embeddings.projection": (width, 3, 14, 14)}
    own = {
        f"{name}.{part}": torch.randn(shape[:end]) / 4
        for name, shape in sizes.items()
        for part, end in (("weight", 4), ("bias", 1))
    }
    own |= {f"{layer}layer_scale{number}.lambda1": torch.randn(width) for number in (1, 2)}
    own |= {
        f"embeddings.{name}": torch.randn(1, n, width)
        for name, n in (("cls_token", 1), ("mask_token", 1), ("position_embeddings", 5))
    }

    def of(name):
        return own[f"{name}.weight"], own[f"{name}.bias"]

    images = torch.randn(1, 3, 28, 28)
    x = F.conv2d(images, *of("embeddings.patch_embeddings.projection"), 14).flatten(2).mT
    x = torch.cat([own["embeddings.cls_token"], x], 1) + own["embeddings.position_embeddings"]
    normed = F.layer_norm(x, [width], *of(f"{layer}norm1"), 1e-6)
    heads = (F.linear(normed, *of(layer + name)).unflatten(2, (6, 2)).transpose(1, 2) for name in list(linear)[:3])
    attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    x = x + own[f"{layer}layer_scale1.lambda1"] * F.linear(attended, *of(f"{layer}attention.output.dense"))
    hidden = F.gelu(F.linear(F.layer_norm(x, [width], *of(f"{layer}norm2"), 1e-6), *of(f"{layer}mlp.fc1")))
    x = x + own[f"{layer}layer_scale2.lambda1"] * F.linear(hidden, *of(f"{layer}mlp.fc2"))

    model = timm.create_model("vit_small_patch14_dinov2", img_size=28, depth=1, embed_dim=width)
    model.load_state_dict(timm_models.for_timm(own))
    torch.testing.assert_close(
        model(images), F.layer_norm(x, [width], *of("layernorm"), 1e-6)[:, 0], atol=1e-4, rtol=1e-4
    )


def test_a_transformer_starts_from_its_fitted_head_and_decays_by_layer(photos, said):
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    run = train(photos, backbone="test_vit", weights="vit.safetensors", log_every=1)
    assert "pos_embed" not in said.text
    assert history(run)[0]["train/top1"] == 1
    assert recipe_of(run)["layer_decay"] == 0.8


def test_the_rate_follows_the_backbones_own_norms():
    rates = {}
    for name in ("test_resnet", "test_convnext"):
        save_file(timm.create_model(name).state_dict(), "start.safetensors")
        options = {"backbone": name, "weights": "start.safetensors", "steps": 1, "eval_every": 0, "out": name}
        rates[name] = recipe_of(treadle.train("segment", "digits", **options, batch_size=4, device="cpu"))
    assert [(own["lr"], own["head_lr_factor"]) for own in rates.values()] == [(5e-4, 3), (5e-5, 30)]


def test_maps_from_large_kernels_learn_as_fast_as_those_from_usual_ones():
    def moved(growth, **options):
        start = {name: own * growth if own.ndim == 4 else own for name, own in fresh.items()}
        save_file(start, "start.safetensors")
        options |= {"weights": "start.safetensors", "steps": 6, "size": 64, "eval_every": 0}
        run = train("digits", "detect", out=f"run{growth}{len(options)}", **options)
        before, after = start["layer2.0.conv1.weight"], weights(run)["backbone.layer2.0.conv1.weight"]
        recipe = recipe_of(run)
        return float((after - before).norm() / before.norm()), recipe["lr"], recipe["head_lr_factor"]

    torch.manual_seed(0)
    fresh = timm.create_model("test_resnet").state_dict()
    (usual, rate, factor), (grown, faster_rate, lower_factor) = moved(1), moved(8)
    assert grown == pytest.approx(usual, rel=0.3)
    assert faster_rate * lower_factor == pytest.approx(rate * factor, rel=0.01)
    assert moved(8, lr=rate)[0] < usual / 5


def test_a_transformer_that_an_older_release_stopped_keeps_its_groups(photos, monkeypatch):
    def as_released(parameters, lr, decay, head, factor, *_):
        return optimizers.parameter_groups(parameters, lr, decay, head, factor)

    with monkeypatch.context() as patch:
        patch.setattr("treadle.jobkit.job.parameter_groups", as_released)
        whole = train(photos, backbone="test_vit", out="whole")
        with pytest.raises(ZeroDivisionError):
            train(photos, backbone="test_vit", save_every=2, extensions=[CrashAt(3)])
    stored = json.loads(Path("run/run.json").read_text()) | {"format_version": 1}
    del stored["decays_tokens"], stored["overrides"], stored["recipe"]["layer_decay"], stored["recipe"]["tune_backbone"]
    Path("run/run.json").write_text(json.dumps(stored))
    assert same(weights(train(photos, backbone="test_vit")), weights(whole))
    assert not same(weights(train(photos, backbone="test_vit", out="new")), weights(whole))


@pytest.mark.parametrize(("name", "published_cost"), [("resnet18", 1.81e9), ("vit_tiny_patch16_224", 1.25e9)])
def test_the_cost_is_the_published_one(name, published_cost):
    job, inputs = registry.job_named("classify"), {"size": (224, 224), "mean": (0,) * 3, "std": (1,) * 3}
    spec = job.spec_type(backbone=name, network="linear", classes=("a", "b"), preprocessing=inputs)
    assert multiply_adds(job, spec, job.network(spec, pretrained=False)) == pytest.approx(published_cost, rel=0.01)
