"""Each planted fault fails on the simulated device as it would on a real one, or shows in a replay."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.simulator import SilentFaultError, simulated
from treadle.engine.devices import kernels


def maps(device, *shape):
    return torch.rand(*shape or (2, 3, 7, 7), device=device).requires_grad_()


def last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def test_tensors_say_where_they_are():
    with simulated("cuda"):
        host, layer = torch.ones(2), nn.Linear(2, 2).to("cuda")
        layer(there := host.cuda()).sum().backward()
        moved = [there, there[:1], there * 2, there.new_ones(1), layer.weight.grad, copy.deepcopy(layer).bias]
        stayed = [host, there.cpu(), torch.zeros_like(there, device="cpu"), host.copy_(there), there.to(host)]
        assert [{tensor.device.type for tensor in own} for own in (moved, stayed)] == [{"cuda"}, {"cpu"}]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda there: there + torch.ones(2), "same device"),
        (lambda there: torch.cat([there, torch.ones(2)]), "same device"),
        (lambda there: torch.ones(2)[there.long()], "same device"),
        (lambda there: nn.Linear(2, 2)(there), "same device"),
        (lambda there: there.numpy(), "to numpy"),
    ],
)
def test_the_host_and_the_device_do_not_mix(fault, message):
    with simulated("cuda"), pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(2, device="cuda"))


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there.sum().item(),
        lambda there: there.tolist(),
        lambda there: there.cpu(),
        lambda there: bool(there[0]),
        lambda there: there[there > 0],
        lambda there: there.unique(),
        lambda there: there[torch.arange(2)],
        lambda there: there.new_tensor([1, 2]),
        lambda there: torch.tensor(1, device="cuda"),
        lambda there: torch.rand(2).to("cuda"),
    ],
)
def test_nothing_passes_to_or_from_the_host_in_a_capture(fault):
    with simulated("cuda"):
        fault(there := torch.ones(2, device="cuda"))
        with pytest.raises(RuntimeError, match="when stream is capturing"):
            captured(lambda: fault(there))


def test_a_capture_computes_nothing_and_a_replay_follows_only_what_is_on_the_device():
    with simulated("cuda"):
        total, on_device, on_host, number = torch.zeros(1, device="cuda"), torch.ones(1).cuda(), torch.tensor(10), 100
        graph, result = captured(lambda: total.add_(on_device + on_host + number) * 2)
        assert (total.item(), result.isnan().item()) == (0, True)
        on_device.fill_(2), on_host.fill_(20)
        number = 200
        graph.replay()
        assert (total.item(), result.item()) == (112, 224)


def test_a_replay_draws_from_the_devices_own_generator():
    with simulated("cuda"):
        graph, noise = captured(lambda: torch.rand(1, device="cuda"))

        def drawn(seed_with):
            seed_with(0)
            graph.replay()
            return noise.item()

        on_device, on_host = torch.cuda.default_generators[0].manual_seed, torch.default_generator.manual_seed
        assert drawn(on_device) == drawn(on_device) != drawn(on_host)


@pytest.mark.parametrize(
    "fault",
    [
        lambda: F.adaptive_avg_pool2d(maps("cuda"), 2),
        lambda: F.avg_pool3d(maps("cuda", 1, 1, 4, 4, 4), 2),
        lambda: F.max_pool3d(maps("cuda", 1, 1, 4, 4, 4), 2),
        lambda: F.cross_entropy(maps("cuda"), torch.zeros(2, 7, 7, dtype=torch.int64, device="cuda")),
    ],
)
def test_some_operators_refuse_deterministic_mode(fault):
    with simulated("cuda"):
        fault().sum().backward()
        with kernels(deterministic=True), pytest.raises(RuntimeError, match="deterministic implementation"):
            fault().sum().backward()


def test_padded_pooling_is_wrong_in_channels_last_before_torch_2_14():
    def pool():
        F.avg_pool2d(last(maps("cuda")), 3, 1, 1).sum().backward()

    with simulated("cuda", version="2.14.0"):
        pool()
    with simulated("cuda", version="2.13.0"), pytest.raises(SilentFaultError, match="ignores padding"):
        pool()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: maps("mps").double().exp(), "float64"),
        (lambda: F.fractional_max_pool2d(maps("mps"), 2, 3), "not currently implemented"),
        (lambda: F.grid_sample(maps("mps"), maps("mps", 2, 4, 4, 2), align_corners=False), "not currently implemented"),
        (lambda: F.adaptive_avg_pool2d(maps("mps"), 3), "divisible"),
        (lambda: (own := torch.zeros(2).long().to("mps")).scatter_reduce(0, own, own, "amax"), "macOS 15"),
        (lambda: nn.BatchNorm2d(3).to("mps")(last(maps("mps"))), "contiguous"),
        (lambda: F.avg_pool2d(last(maps("mps")), 2), "contiguous"),
    ],
)
def test_what_a_mac_lacks_or_gets_wrong(fault, message):
    with simulated("mps"), pytest.raises((RuntimeError, TypeError, SilentFaultError), match=message):
        fault().sum().backward()
