"""Detectors of the transformers library, held to the contract with tiny random checkpoints."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from torchvision.ops import box_convert

import treadle
from tests.jobs.detect import datasets, tiny_detectors
from tests.support import CrashAt, history, same, untimed, weights
from treadle.errors import UserError
from treadle.jobs.detect.job import JOB
from treadle.jobs.detect.pretrained import checkpoints, library
from treadle.jobs.detect.pretrained.blueprint import Blueprint
from treadle.nn import hub

pytestmark = pytest.mark.xdist_group("pretrained detectors")
every_family = pytest.mark.parametrize("family", tiny_detectors.CONFIGS)
PROCESSORS = {"detr": "DetrImageProcessor", "rf_detr": "RfDetrImageProcessor"}
BRIEF = {"size": 64, "batch_size": 2, "steps": 4, "epoch_steps": 4, "save_every": 2, "device": "cpu", "out": "run"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A dataset of red, green and blue boxes, and a checkpoint of each family, which knows only red and blue."""
    folder = tmp_path_factory.mktemp("pretrained")
    datasets.voc(folder / "data", datasets.scenes())
    for family in tiny_detectors.CONFIGS:
        tiny_detectors.save(family, folder / family)
    return folder


def train(home, family="detr", **options):
    return treadle.train("detect", home / "data", **{"network": home / family} | BRIEF | options)


def edited(home, **entries):
    folder = Path(shutil.copytree(home / "detr", "edited"))
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | entries))
    return folder


def untrained(folder, classes):
    checkpoint = checkpoints.look_up(str(folder))
    spec = JOB.spec_type(
        backbone=checkpoint.blueprint.family.title,
        network=str(folder),
        classes=classes,
        preprocessing={"size": (64, 64), "mean": checkpoint.mean, "std": checkpoint.std},
        strides=checkpoint.blueprint.strides,
        max_detections=300,
        transformers_model=checkpoint.blueprint,
    )
    return JOB.network(spec, pretrained=True)


@every_family
def test_boxes_before_training_are_the_librarys(home, family):
    """DETR's hold for any part of its classes. The others choose their queries by the classes that they keep."""
    rows = [4, 1, 3, 0] if family == "detr" else [4, 1, 3, 0, 2]
    classes = tuple(["cat", "red", "traffic_light", "blue", "airplane"][row] for row in rows)
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    processor = getattr(transformers, PROCESSORS.get(family, "RTDetrImageProcessor"))(do_resize=False)
    model = transformers.AutoModelForObjectDetection.from_pretrained(home / family, use_kernels=False)
    with torch.no_grad():
        outputs = model(**processor(Image.fromarray(pixels), return_tensors="pt"))
        ours = untrained(home / family, classes).eval().detect(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0.01, target_sizes=[(64, 64)])
    found = torch.cat([ours.boxes[0] / 64, torch.tensor(rows)[ours.labels[0], None], ours.scores[0, :, None]], 1)
    wanted = torch.cat([theirs["boxes"] / 64, theirs["labels"][:, None], theirs["scores"][:, None]], 1)
    wanted = wanted[torch.isin(theirs["labels"], torch.tensor(rows))]
    assert len(wanted)
    assert (wanted[:, None] - found).abs().amax(2).amin(1).max() < 1e-4


@pytest.mark.parametrize(("height", "width"), [(32, 64), (64, 45)])
def test_detr_is_told_of_padding_and_its_boxes_and_loss_are_the_librarys(home, height, width):
    images, mask = torch.full((1, 3, 64, 64), 128 / 255), torch.zeros(1, 64, 64)
    images[..., :height, :width], mask[:, :height, :width] = torch.rand(3, height, width), 1
    network = untrained(home / "detr", ("cat",)).eval()
    model = transformers.AutoModelForObjectDetection.from_pretrained(home / "detr", use_kernels=False)
    target = {"boxes": torch.tensor([[0.5, 0.5, 1, 1]]), "class_labels": torch.tensor([0])}
    extent = torch.tensor([width, height] * 2)
    with torch.no_grad():
        theirs = model(network.backbone.normalise(images), mask, labels=[target])
        loss = network(images, torch.tensor([[[0.0, 0, width, height]]]), torch.tensor([[0]]))
        found, blank = network.detect(images), network.detect(torch.full_like(images, 0.5))
    wanted = box_convert(theirs.pred_boxes[0], "cxcywh", "xyxy") * extent
    assert (wanted[:, None] - found.boxes[0]).abs().amax(2).amin(1).max() < 1e-3
    assert float(loss) == pytest.approx(float(theirs.loss), rel=1e-4)
    assert blank.boxes.isfinite().all()


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.slow] * ("rt_" in name)) for name in tiny_detectors.CONFIGS]
)
@pytest.mark.slow
def test_it_resumes_bit_identically_and_its_model_stands_alone(home, family, said):
    folder = shutil.copytree(home / family, "checkpoint")
    with pytest.raises(ZeroDivisionError):
        train(home, network=folder, out="broken", extensions=[CrashAt(3)])
    resumed, whole = train(home, network=folder, out="broken"), train(home, network=folder)
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))
    assert "starting from its weights: blue, red." in said.text
    assert "New to the checkpoint: green." in said.text
    assert "multiply-adds" in said.text
    assert (whole.folder / "report.html").exists()

    shutil.rmtree(folder)
    assert treadle.load(whole.model, device="cpu").evaluate(home / "data").metrics == whole.metrics


@every_family
def test_a_batch_without_objects_reaches_the_same_weights_and_a_broken_one_is_only_skipped(home, family):
    network, reached = untrained(home / family, ("red", "green")).train(), []
    images, boxes = torch.rand(2, 3, 64, 64), torch.tensor([[[8.0, 8, 40, 30]]] * 2)
    for label in (1, -1):
        network.zero_grad()
        (loss := network(images, boxes, torch.full((2, 1), label))).backward()
        assert loss.isfinite()
        reached.append([name for name, own in network.named_parameters() if own.grad is not None])
    assert reached[0] == reached[1]
    with torch.autocast("cpu", torch.bfloat16):
        assert network(images, boxes, torch.ones(2, 1, dtype=torch.int64)).isfinite()
    assert network(images * torch.nan, boxes, torch.ones(2, 1, dtype=torch.int64)).isnan()


@pytest.mark.slow
@every_family
def test_it_exports(home, family):
    train(home, family, steps=1, eval_every=0)
    assert treadle.load("run/last.safetensors", device="cpu").export("model.onnx")


def test_a_threshold_drops_only_the_boxes_below_it(home):
    model, picture = treadle.load(train(home, steps=1), device="cpu"), next((home / "data").rglob("*.*g"))
    (every,) = model.predict(picture, threshold=0)
    scores = np.unique(every.scores)
    threshold = float(scores[len(scores) // 2 - 1 :][:2].mean())
    (likely,) = model.predict(picture, threshold=threshold)
    assert 0 < len(likely.boxes) < len(every.boxes)
    assert np.array_equal(likely.xyxy, every.xyxy[np.array(every.scores) > threshold])


def test_it_takes_tiles_and_the_options_of_predict(home):
    model = treadle.load(train(home, "rt_detr", steps=1, tile=32), device="cpu")
    picture, options = Image.effect_noise((200, 90), 60), {"threshold": 0, "classes": "red", "size": 96}
    (tiled,), (whole,) = (model.predict(picture, tile=tile, **options) for tile in (64, 0))
    assert len(tiled.boxes) > len(whole.boxes) > 0
    assert set(tiled.labels) == {"red"}
    with pytest.raises(UserError, match="multiples of 32"):
        model.predict(picture, size=80)


@pytest.mark.slow
def test_it_trains_on_two_processes(home):
    run = train(home, "rf_detr", processes=2)
    assert treadle.load(run.model, device="cpu").evaluate(home / "data").metrics == run.metrics


@pytest.mark.slow
def test_the_loss_falls_and_a_frozen_backbone_stays(home):
    still = {"scale": (1, 1), "flip": "none", "color": 0, "precision": "fp32"}
    run = train(home, "rt_detr", **still, steps=32, epoch_steps=8, eval_every=0, lr=1e-3, tune_backbone="none", ema=0.5)
    losses = [record["train/loss"] for record in history(run) if "train/loss" in record]
    assert losses[-1] < 0.8 * losses[0]
    before, after = untrained(home / "rt_detr", ("red",)).backbone.state_dict(prefix="backbone."), weights(run)
    assert same(before, {name: after[name] for name in before})


def test_the_recipe_is_the_published_one_unless_asked_otherwise(home):
    run = train(home, "rf_detr", batch_size=4, steps=1, eval_every=0, clip=0.5)
    recipe = json.loads((run.folder / "run.json").read_text())["recipe"]
    wanted = {"lr": 3.7e-5, "head_lr_factor": 1.361, "layer_decay": 0.8, "ema": 0.993, "weight_decay": 1e-4}
    assert recipe | wanted | {"clip": 0.5} == recipe
    backbone = treadle.load("run/last.safetensors").network.backbone
    scales = backbone.lr_scales(0.5)
    layers = [backbone.embeddings, *backbone.encoder.layer]
    assert [{scales[own] for own in layer.parameters()} for layer in layers] == [{0.125}, {0.25}, {0.5}, {1}]


def test_an_earlier_run_gives_its_weights_but_not_in_place_of_the_network(home, said):
    first = train(home, steps=1, out="first")
    assert same(weights(train(home, weights=first.model, lr=0, steps=1)), weights(first))
    with pytest.raises(UserError, match="DETR is a whole detector"):
        train(home, weights=first.model, network="onestage", out="other")


def test_names_in_the_gaps_of_cocos_ids_were_never_trained(home):
    labels = [str(row) for row in range(91)]
    labels[1], labels[26], labels[90] = "person", "hat", "toothbrush"
    blueprint = Blueprint(config=checkpoints.look_up(str(home / "d_fine")).blueprint.config, labels=labels)
    assert blueprint.rows(["hat", "Person"]) == [None, 1]


def test_a_hubs_files_are_asked_for_by_name_and_no_code_is(home, monkeypatch):
    asked = set()
    folder = edited(home, auto_map={"AutoConfig": "own.Config"}, attn_implementation="someone/kernel")

    def download(repository, file, revision):
        asked.add((repository, revision, file))
        if not (folder / file).exists():
            raise hub.NoSuchFileError
        return folder / file

    monkeypatch.setattr("treadle.nn.hub.hf_hub_download", download)
    run = train(home, network="hf-hub:someone/detector@v1", steps=1)
    files = ("config.json", "preprocessor_config.json", "model.safetensors")
    assert asked == {("someone/detector", "v1", file) for file in files}
    assert "someone/kernel" not in (run.folder / "run.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "fastercnn"}, "Did you mean fasterrcnn"),
        ({"network": "facebook/detr-resnet-50"}, "Did you mean hf-hub:facebook/detr-resnet-50"),
        ({"network": "hf-hub:facebook/detr-resnet-50"}, "Cannot read the config.json"),
        ({"backbone": "test_resnet"}, "Leave out --backbone"),
        ({"family": "rf_detr", "size": "64x96"}, "a square, with sides that are multiples of 16"),
        ({"family": "d_fine", "size": 80}, "multiples of 32"),
    ],
)
def test_options_that_cannot_work_are_named(home, options, message):
    with pytest.raises(UserError, match=message):
        train(home, **options)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"model_type": "yolos"}, "type yolos, and not one of RF-DETR, D-FINE, RT-DETR, DETR"),
        ({"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}}, "its backbone is none"),
        ({"num_queries": "many"}, "cannot be used"),
        ({"decoder_ffn_dim": 16}, "do not fit"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_named(home, entries, message):
    with pytest.raises(UserError, match=message):
        train(home, network=edited(home, **entries))


def test_weights_that_the_checkpoint_lacks_are_named(home, said):
    untrained(edited(home, decoder_layers=3), ("red",))
    assert "starting afresh: model.decoder.layers.2." in said.text


def test_pickled_weights_are_not_read(home):
    file = edited(home) / "model.safetensors"
    torch.save(safetensors.torch.load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    with pytest.raises(UserError, match="save_pretrained"):
        train(home, network=file.parent)


def test_an_old_library_is_named(home, monkeypatch):
    monkeypatch.setattr(library, "OLDEST", "999")
    with pytest.raises(UserError, match="pip install 'transformers>=999'"):
        train(home)


@pytest.mark.parametrize(
    ("kind", "width", "hidden", "layers", "rate"),
    [
        ("d_fine", 1024, 256, 3, 2e-4),
        ("d_fine", 1536, 256, 4, 2.5e-5),
        ("d_fine", 2048, 256, 6, 1.25e-5),
        ("d_fine", 2048, 384, 6, 2.5e-6),
        ("rt_detr_v2", 512, 256, 3, 1e-4),
        ("rt_detr_v2", 512, 256, 4, 5e-5),
        ("rt_detr_v2", 2048, 256, 6, 1e-5),
        ("rt_detr_v2", 2048, 384, 6, 1e-6),
    ],
)
def test_a_backbones_rate_is_that_of_its_size(kind, width, hidden, layers, rate):
    sizes = {"encoder_in_channels": [width], "encoder_hidden_dim": hidden, "decoder_layers": layers}
    config = {"model_type": kind, "backbone_config": {"model_type": "resnet"}, **sizes}
    assert Blueprint(config=config, labels=()).published.backbone_lr == rate


def test_rf_detr_sees_stretched_pictures_and_slows_its_decoder(home):
    model = treadle.load(train(home, family="rf_detr", steps=1))
    seen = []
    model.network.backbone.normalise.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.predict(Image.new("RGB", (200, 50), "white"))
    assert (seen[0] == 1).all()
    scales = model.network.lr_scales(1)
    assert {scales[parameter] for parameter in model.network.heads.model.decoder.layers.parameters()} == {0.7}
