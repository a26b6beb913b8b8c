import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, box_iou

from tests.jobs.track.test_job import write_sequence
from treadle.config.recipe import Draft
from treadle.data.holding_out import HoldOut
from treadle.jobkit import division
from treadle.jobkit.datasets import RunData
from treadle.jobkit.foundation import Budget
from treadle.jobkit.spec import Preprocessing
from treadle.jobs.track.evaluation import sequence_scores
from treadle.jobs.track.job import JOB
from treadle.jobs.track.model import SiamRPN, TrackerSpec, anchor_targets, anchors_of, shifts_to
from treadle.jobs.track.pairs import crop_square
from treadle.jobs.track.predictor import move_box

INPUTS = Preprocessing(size=(255, 255), mean=(0.5,) * 3, std=(0.25,) * 3)
SPEC = TrackerSpec(backbone="test_resnet", network="siamrpn", classes=(), preprocessing=INPUTS, frozen=True)


def iou(first, second, form):
    return box_iou(*(box_convert(torch.as_tensor(boxes), form, "xyxy") for boxes in (first, second)))


@given(seed=st.integers(0, 1000))
def test_scores_follow_otbs_definitions(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(10, 60, (30, 4)).astype(float)
    boxes = truth + rng.integers(-9, 30, (30, 4)) * (rng.random((30, 1)) < 0.8)
    overlaps = iou(boxes, truth, "xywh").diagonal()[3:].tolist()
    distances = np.linalg.norm((boxes - truth)[3:, :2] + (boxes - truth)[3:, 2:] / 2, axis=1)
    truth[:3] = np.nan
    assert sequence_scores(boxes, truth) == pytest.approx(
        {
            "success": np.mean([overlap > step / 20 for overlap in overlaps for step in range(21)]),
            "precision": np.mean(distances <= 20),
            "frames": 27,
        }
    )


@given(seed=st.integers(0, 1000))
def test_anchors_are_chosen_by_overlap_within_their_limits(seed):
    generator, anchors = torch.manual_seed(seed), anchors_of(SPEC)
    boxes = torch.rand(4, 4, generator=generator) * 100 + torch.tensor([-50, -50, 12, 12])
    present = torch.tensor([True, True, True, False])
    positive, negative = anchor_targets(anchors, boxes, present, torch.rand(4, len(anchors), generator=generator))
    for own, chosen, refused in zip(iou(boxes[:3], anchors, "cxcywh"), positive, negative, strict=False):
        assert min(16, max(1, (own > 0.6).sum())) <= chosen.sum() <= 16
        assert own[chosen].min() > min(0.6, own.max()) - 1e-5
        assert own[refused].max() < 0.3 + 1e-5
    assert (positive[3].sum(), negative.sum(1).tolist()) == (0, [48] * 4)


def test_shifts_lead_back_to_their_boxes():
    network, boxes = SiamRPN(SPEC, pretrained=False), torch.tensor([[3.0, -20, 40, 70]])
    torch.testing.assert_close(network.boxes(shifts_to(boxes, network.anchors)), boxes.expand(1, 5 * 17 * 17, 4))


def test_the_correlation_peaks_where_the_template_was_cut():
    torch.manual_seed(0)
    network, search, seen = SiamRPN(SPEC, pretrained=False).eval(), torch.rand(1, 3, 255, 255), []
    network.tower.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network(search[:, :, 64 - 24 :, 64 + 40 :][:, :, :127, :127], torch.tensor([[60.0, 60]]), search)
    assert network.anchors[seen[0][0, 2 + 121].argmax(), :2].tolist() == [40, -24]


def test_boxes_stay_on_their_target_after_augmentation(context, tmp_path):
    write_sequence(tmp_path / "data/a")
    options = {"backbone": "test_resnet", "flip": "both", "color": 0, "patch_pairs": 0, "val_fraction": 0}
    splits, recipe = division.divide(
        RunData.read(JOB, tmp_path / "data", JOB.options.train.parse(options), context), HoldOut()
    )
    JOB.decide(draft := Draft(recipe), splits, Budget.usual(context.device))
    plan = JOB.plan(draft.recipe, splits, context)
    batch = plan.prepare(plan.draw(0, slice(8)))
    for search, template, box, shape in zip(
        *(batch[k] for k in ("searches", "templates", "boxes", "shapes")), strict=True
    ):
        (low, high), (first, last) = ((own[0] > 0.6).nonzero().flip(1).aminmax(dim=0) for own in (search, template))
        torch.testing.assert_close(torch.cat([(low + high + 1) / 2 - 127.5, high + 1 - low]), box, atol=2.5, rtol=0)
        torch.testing.assert_close((last + 1.0 - first), shape, atol=2.5, rtol=0)


def test_a_crop_is_grey_past_the_image():
    pixels = crop_square(Image.new("RGB", (8, 8), "white"), np.array([0.0, 4]), 8, 8)
    assert pixels[4, :, 0].tolist() == [128] * 4 + [255] * 4


def test_the_window_and_the_penalty_outweigh_a_slightly_better_score():
    box, scores = np.array([50.0, 50, 20, 20]), np.array([0.8, 0.9, 0.9])
    proposals = np.array([[1.0, 0, 22, 22], [30, 0, 20, 20], [2, 0, 60, 15]])
    rate = 0.3 * 0.8 * np.exp(-0.16 * 0.1)
    assert move_box(box, scores, proposals, np.array([1, 0.2, 1])) == pytest.approx(
        [51, 50, 20 + 2 * rate, 20 + 2 * rate]
    )
