from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torchvision.models.detection.image_list import ImageList

import treadle
from tests.jobs.detect import datasets
from tests.jobs.segment.test_job import SIZES, write_scenes
from tests.support import train
from treadle import UserError
from treadle.inference.onnx.writing import write_onnx
from treadle.jobkit.graphs import Graph
from treadle.jobkit.objects.selection import LEAST_SCORE


def torchvisions_own(network, images):
    maps, heads = network.pyramid(images), network.heads
    images = ImageList(images, [images.shape[2:]] * len(images))
    if network.spec.network == "ssd":
        return heads.postprocess_detections(heads.head(maps), heads.anchor_generator(images, maps), images.image_sizes)
    heads.rpn._post_nms_top_n["testing"] = network.spec.max_detections
    heads.roi_heads.score_thresh = LEAST_SCORE
    named = dict(zip(map(str, network.spec.strides), maps, strict=True))
    return heads.roi_heads(named, heads.rpn(images, named)[0], images.image_sizes)[0]


@pytest.mark.parametrize("network", ["onestage", "fasterrcnn", "ssd"])
@pytest.mark.slow
def test_a_detectors_graph_gives_the_final_boxes_at_a_size_that_is_not_square(network):
    datasets.voc(Path("data"), made := datasets.scenes())
    options = {"size": "96x64", "batch_size": 2, "steps": 6, "eval_every": 0, "max_detections": 40}
    model, picture = treadle.load(train("data", "detect", network=network, **options)), made[0][2].resize((96, 64))
    images = np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255
    boxes, labels, scores = onnxruntime.InferenceSession(*model.export()).run(None, {"images": images})
    (ours,) = model.predict(picture, threshold=0)
    assert boxes[0, :5].clip(0, (96, 64) * 2) == pytest.approx(np.array(ours.boxes[:5]), abs=0.01)
    assert scores[0, :5] == pytest.approx(ours.scores[:5], abs=1e-4)
    assert [model.classes[label] for label in labels[0, :5]] == ours.labels[:5]
    if network != "onestage":
        (theirs,) = torchvisions_own(model.network, torch.from_numpy(images))
        assert boxes[0, :5] == pytest.approx(theirs["boxes"][:5].numpy(), abs=0.01)
        assert scores[0, :5] == pytest.approx(theirs["scores"][:5].numpy(), abs=1e-4)


@pytest.mark.parametrize("network", ["unet", "deeplabv3plus"])
@pytest.mark.slow
def test_a_segmenters_graph_takes_any_size_and_has_its_layers_fused(network):
    write_scenes(Path("scenes"), SIZES * 2)
    (path,) = treadle.load(train("scenes", "segment", network=network, steps=1, eval_every=0)).export()
    (probabilities,) = onnxruntime.InferenceSession(path).run(None, {"images": np.ones((1, 3, 50, 70), np.float32)})
    assert probabilities.sum(1) == pytest.approx(np.ones((1, 50, 70)), abs=1e-5)
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(path).graph.node}


def test_a_graph_that_disagrees_is_not_written():
    network = torch.nn.Linear(2, 2)
    graph = Graph(lambda x: network(x) + torch.onnx.is_in_onnx_export(), {"x": (2,)}, ("y",))
    with pytest.raises(UserError, match="differ from PyTorch's"):
        write_onnx(network, [graph], {}, Path("a.onnx"))
    assert not Path("a.onnx").exists()
