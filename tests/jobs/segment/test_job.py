from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics
from torch.optim.optimizer import register_optimizer_step_pre_hook

import treadle
from tests.data.support import new_context
from tests.support import COLOURS, train, weights
from treadle import UserError
from treadle.jobkit.prediction import Compute
from treadle.jobs.segment import predictor
from treadle.jobs.segment.evaluation import mask_scores, pixel_counts
from treadle.jobs.segment.recipe import SegmentEvalOptions
from treadle.jobs.segment.spec import SegmenterSpec

SIZES = [(70, 50), (45, 80), (64, 64)]


def write_scenes(root, sizes, seed=0):
    rng = np.random.default_rng(seed)
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for index, size in enumerate(sizes):
        blocks = Image.fromarray(rng.integers(3, size=(size[1] // 16, size[0] // 16), dtype=np.uint8))
        ids = np.array(blocks.resize(size, Image.Resampling.NEAREST))
        pixels = rng.normal(np.array([*COLOURS.values()])[ids], 10).clip(0, 255).astype(np.uint8)
        ids[:3] = 255
        Image.fromarray(pixels).save(root / f"images/{index}.png")
        Image.fromarray(ids).save(root / f"masks/{index}.png")
    return root


@pytest.fixture
def scenes(tmp_path):
    write_scenes(tmp_path / "scenes/train", SIZES * 3)
    write_scenes(tmp_path / "scenes/val", SIZES, seed=1)
    return tmp_path / "scenes"


@given(seed=st.integers(0, 1000), pixels=st.integers(1, 200))
def test_metrics_equal_scikit_learns(seed, pixels):
    labels, guesses = np.random.default_rng(seed).integers([[4], [5]], size=(2, pixels))
    scores = mask_scores(pixel_counts(torch.tensor(guesses), torch.tensor(labels), 6), "abcdef")
    expected = [metrics.jaccard_score(labels, guesses, average="macro"), metrics.accuracy_score(labels, guesses)]
    assert list(scores.metrics.values()) == pytest.approx(expected)
    ious = [figures["iou"] for figures in scores.per_class.values()]
    assert ious == pytest.approx(metrics.jaccard_score(labels, guesses, average=None))


@pytest.mark.parametrize("inference", [{}, {"flip": True, "scales": [0.75, 1.25]}, {"tile": 32}])
def test_rescoring_the_written_masks_gives_the_reported_metrics(scenes, inference):
    model = treadle.load(train(scenes, "segment", steps=20, base_size=40))
    model.predict(scenes / "val/images", out="out", **inference)
    truth, guess = (
        np.concatenate([np.asarray(Image.open(folder / f"{i}.png")).ravel() for i in range(3)])
        for folder in (scenes / "val/masks", Path("out"))
    )
    reported = model.evaluate(scenes, **inference).metrics
    assert reported["miou"] == pytest.approx(
        metrics.jaccard_score(truth[truth != 255], guess[truth != 255], average="macro")
    )
    assert reported["miou"] > 0.6
    assert [Image.open(f"out/{i}.overlay.jpg").size for i in range(3)] == SIZES


@pytest.mark.parametrize(
    "options",
    [
        {"network": "fpn", "loss": "focal", "aux_weight": 0},
        {"network": "pspnet", "loss": "dice"},
        {"network": "deeplabv3", "class_weights": "1,2,3"},
        {"network": "deeplabv3plus"},
        {"network": "deeplabv3plus", "output_stride": 8, "class_weights": "none"},
        {"network": "unet", "output_stride": 16, "backbone": "test_efficientnet"},
        {"network": "unet", "backbone": "test_convnext"},
        {"network": "fpn", "backbone": "swin_tiny_patch4_window7_224", "size": 64, "precision": "fp32"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_every_network_trains_all_of_its_weights_and_reloads(scenes, options):
    def check_gradients(optimizer, *_):
        assert all(p.grad is not None for group in optimizer.param_groups for p in group["params"])

    with register_optimizer_step_pre_hook(check_gradients):
        run = train(scenes, "segment", steps=2, batch_size=2, **options)
    assert treadle.load(run).evaluate(scenes).metrics == run.metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "fpn", "output_stride": 8}, "takes an --output-stride of 32"),
        ({"size": 50}, "multiples of 32"),
        ({"class_weights": [1, 2]}, "has 2 numbers"),
        ({"backbone": "inception_v3", "size": 128}, "do not line up"),
    ],
)
def test_mistakes_name_their_remedy(scenes, options, message):
    with pytest.raises(UserError, match=message):
        train(scenes, "segment", **options)


def test_predicting_into_the_inputs_folder_overwrites_none(scenes):
    folder = scenes / "val/images"
    model, before = treadle.load(train(scenes, "segment", steps=1)), {p: p.read_bytes() for p in folder.iterdir()}
    model.predict(folder, out=folder)
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(folder.glob("*.png"))) == 6


def test_large_scenes_train_in_pieces_at_their_own_scale(tmp_path, said):
    write_scenes(tmp_path / "aerial/train", [(400, 300)])
    write_scenes(tmp_path / "aerial/val", [(300, 200)], seed=1)
    assert train("aerial", "segment", base_size="native", turns=True, steps=40).metrics["miou"] > 0.8
    assert "1 train and 1 validation" in said.text


def test_a_classifiers_backbone_starts_a_segmenter(photos, scenes):
    first = weights(train(photos, backbone="test_convnext", out="first"), "best")
    second = weights(train(scenes, "segment", weights="first", backbone=None, lr=0, steps=1))
    assert torch.equal(
        first["backbone.stages.1.blocks.0.conv_dw.weight"], second["backbone.stages_1.blocks.0.conv_dw.weight"]
    )


@given(width=st.integers(1, 150), height=st.integers(1, 150), tile=st.integers(32, 64), flip=st.booleans())
def test_tiles_cover_an_image_once_and_bound_what_the_network_sees(width, height, tile, flip):
    preprocessing = {"size": (32, 32), "mean": (0,), "std": (1,)}
    spec = SegmenterSpec(
        backbone="test_resnet", network="unet", classes=["a", "b", "c"], preprocessing=preprocessing, output_stride=32,
        auxiliary=False, base_size=None, mask_values=[(0,), (1,), (2,)], ignored_values=(),
    )  # fmt: skip
    ids = np.random.default_rng(0).integers(3, size=(height, width))

    def colour_is_class(images):
        assert max(images.shape[2:]) <= 64
        return [images]

    tiled = predictor.MaskPredictor(spec, SegmentEvalOptions(tile=tile, flip=flip, eval_batch_size=1), new_context())
    assert (
        tiled.mask(Compute({"": colour_is_class}), Image.fromarray(np.eye(3, dtype=np.uint8)[ids] * 255)) == ids
    ).all()


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@given(width=st.integers(1, 90), height=st.integers(1, 90), base_size=st.integers(8, 64))
def test_probabilities_are_enlarged_as_torch_would(kind, width, height, base_size):
    spec = SegmenterSpec(
        backbone="", network="unet", classes=["a", "b"], preprocessing={"size": (32, 32), "mean": (), "std": ()},
        output_stride=32, auxiliary=False, base_size=base_size, mask_values=[(0,), (1,)], ignored_values=(),
    )  # fmt: skip
    cells = [max(1, round(side * (base_size / min(width, height)))) for side in (height, width)]
    noise = np.random.default_rng(0).random((1, 2, cells[0] + 32, cells[1] + 32), np.float32)
    masker = predictor.MaskPredictor(spec, SegmentEvalOptions(tile=10**5, eval_batch_size=1), new_context())
    ((_, _, ours),) = masker.strips(Compute({"": lambda _: [kind(noise)]}), [Image.new("RGB", (width, height))])
    seen = torch.from_numpy(noise[..., : cells[0], : cells[1]])
    np.testing.assert_allclose(
        ours, torch.nn.functional.interpolate(seen, (height, width), mode="bilinear")[0], atol=1e-3
    )
