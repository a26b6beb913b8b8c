import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from treadle.jobkit.spec import Preprocessing
from treadle.jobs.video import encoders
from treadle.jobs.video.batches import augment
from treadle.jobs.video.encoders import inflate, take_channels
from treadle.jobs.video.model import VideoClassifier
from treadle.jobs.video.spec import VideoSpec


def spec_of(size=32, **changes):
    usual = {"backbone": "test_resnet", "network": "tsn", "classes": ("a", "b"), "streams": ("rgb",), "fusion": None}
    inputs = Preprocessing(size=(size, size), mean=(0.5,) * 3, std=(0.25,) * 3)
    sampling = {"segments": 1, "frames": 1, "frame_stride": 1}
    return VideoSpec(**usual | sampling | changes, preprocessing=inputs, dropout=0)


def lively(name):
    """With statistics and scales that are not the initial ones, under which whole branches give zero."""
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=0, zero_init_last=False)
    network(torch.randn(4, 3, 32, 32))
    return network.eval().double()


@pytest.mark.parametrize("name", ["test_resnet", "resnet10t"])
def test_an_inflated_network_on_a_still_clip_gives_the_flat_features(name):
    network, image = lively(name), torch.randn(1, 3, 32, 32).double()
    expected = network.forward_features(image)
    inflate(network, name)
    features = network.eval().double().forward_features(image[:, :, None].expand(-1, -1, 48, -1, -1))
    torch.testing.assert_close(features[:, :, 6], expected, rtol=1e-5, atol=1e-6)
    assert not torch.allclose(features[:, :, 0], expected, rtol=1e-3)


@pytest.mark.parametrize("channels", [2, 5, 12])
def test_stacked_channels_of_one_grey_picture_give_the_same_features(channels):
    network, grey = lively("test_resnet"), torch.randn(1, 1, 32, 32).double()
    expected = network(grey.expand(-1, 3, -1, -1))
    take_channels(network, channels)
    torch.testing.assert_close(network(grey.expand(-1, channels, -1, -1)), expected)


@pytest.mark.parametrize(("name", "size"), [("c3d", 16), ("mc3_18", 16), ("s3d", 64), ("swin3d_t", 32)])
def test_networks_without_a_backbone_take_joint_streams(name, size):
    spec = spec_of(size, backbone=name, network=name, frames=8, streams=("rgb", "flow"), fusion="joint")
    assert VideoClassifier(spec, pretrained=False)(torch.rand(2, 1, 8, 5, size, size)).shape == (2, 1, 2)


def test_torchvisions_networks_start_from_their_kinetics_weights(monkeypatch):
    planted, asked = torchvision.models.get_model("mc3_18").state_dict(), []
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda url, **_: asked.append(url) or planted
    )
    encoder = encoders.create(spec_of(backbone="mc3_18", network="mc3_18"), 3, pretrained=True)
    assert asked == [torchvision.models.video.MC3_18_Weights.KINETICS400_V1.url]
    assert torch.equal(encoder.stem[0].weight, planted["stem.0.weight"])


@given(length=st.integers(1, 90), segments=st.integers(1, 9), frames=st.integers(1, 9), place=st.floats(0, 0.999))
def test_sampled_frames_stay_in_the_clip_and_in_order(length, segments, frames, place):
    (numbers,) = spec_of(segments=segments, frames=frames, frame_stride=2).sampled([length], place)
    assert 0 <= numbers.min() <= numbers.max() < length
    assert (np.diff(numbers, axis=0) >= 0).all()
    assert length < 2 * frames or (np.diff(numbers, axis=1) == 2).all()


def test_tsn_is_evaluated_on_each_segments_middle_frame():
    assert spec_of(segments=3).sampled([15], 0.5).ravel().tolist() == [2, 7, 12]


def test_streams_are_warped_together_and_a_mirror_negates_flow():
    pixels = torch.zeros(1, 2, 1, 4, 4, 5, dtype=torch.uint8)
    pixels[..., :2, :] = 255
    colours = torch.eye(3, 4)[None] / 2
    batch = {"pixels": pixels, "maps": torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]]), "colours": colours, "labels": None}
    clips = augment(spec_of(4, streams=("rgb", "flow")), batch)["clips"]
    expected = torch.tensor([[0, 0, 0.5, 0.5]] * 3 + [[1, 1, 0, 0], [0, 0, 1, 1]])
    torch.testing.assert_close(clips, expected[:, None].expand(1, 2, 1, 5, 4, 4))


def test_reversing_a_clip_changes_only_the_sign_of_its_trend():
    torch.manual_seed(0)
    network = VideoClassifier(spec_of(network="motion", segments=4), pretrained=False).eval()
    clip = torch.rand(1, 4, 1, 3, 32, 32)
    (still, change, trend), backward = (network.backbone_features(own).chunk(3, 1) for own in (clip, clip.flip(1)))
    torch.testing.assert_close(backward, (still, change, -trend))
    assert trend.any()
