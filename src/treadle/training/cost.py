"""What a model costs to deploy."""

import copy
import math
from contextlib import suppress
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from treadle.jobkit.job import AnyJob
from treadle.jobkit.spec import Spec
from treadle.nn.network import Network


def describe_cost(job: AnyJob, spec: Spec, network: Network) -> str:
    """The weights, their size in the model file, and the arithmetic for one input of the size that it trained at."""
    weights, size = (
        sum(parameter.numel() for parameter in network.parameters()),
        sum(tensor.nbytes for tensor in network.state_dict().values()),
    )
    parts = [f"{_rounded(weights)} weights", f"{size / 1e6:,.1f} MB"]
    with suppress(Exception):  # A job from outside need not be exportable, and its run is over and saved.
        size_shown = "{}x{}".format(*spec.preprocessing.size)
        parts.append(f"{_rounded(multiply_adds(job, spec, network))} multiply-adds for one input at {size_shown}")
    return ", ".join(parts)


def multiply_adds(job: AnyJob, spec: Spec, network: Network) -> int:
    """Those of the job's last graph, which is the one that runs for every input."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    for backbone in network.backbones():
        backbone.memo = None
    graph = job.graphs(network, spec)[-1]
    # Torch counts attention only in its GPU forms.
    attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    with FlopCounterMode(display=False, custom_mapping=attention) as counter:
        graph.compute(*(torch.full((1, *shape), 0.5) for shape in graph.inputs.values()))
    return counter.get_total_flops() // 2


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


def _rounded(number: int) -> str:
    thousands = min(3, int(math.log10(max(1, number))) // 3)
    return f"{number / 1000**thousands:.3g}{('', ' thousand', ' million', ' billion')[thousands]}"
