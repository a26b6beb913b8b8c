import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.support import ROOT
from treadle import UserError
from treadle.config.recipe_file import with_config
from treadle.jobs.search.supernet import Decisions
from treadle.nn.cells import architecture
from treadle.nn.cells.architecture import Architecture, Costs
from treadle.nn.cells.spaces import DARTS, SPACES
from treadle.nn.cells.stack import CellStack, StackShape, every_operation

PUBLISHED = with_config("classify", {"config": ROOT / "examples/recipes/darts-cifar10-retrain.yaml"})["network"]


def random_cells(space, seed):
    decisions = Decisions(space)
    return decisions.cells(np.random.default_rng(seed).integers(decisions.sizes))


def test_the_published_cell_has_its_published_size():
    cells = architecture.read(PUBLISHED).to_cells()
    stack = CellStack(DARTS, cells, StackShape(20, 36))
    parameters = sum(p.numel() for p in stack.parameters()) + (stack.width + 1) * 10
    assert parameters == Costs(DARTS, StackShape(20, 36), (32, 32), 10)(cells).parameters
    assert round(parameters / 1e6, 1) == 3.3


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("seed", range(3))
def test_costs_equal_torchs_count_at_an_odd_size(space, seed):
    cells, shape = random_cells(space, seed), StackShape(5, 6)
    stack = CellStack(space, cells, shape).eval()
    head = torch.nn.Linear(stack.width, 7)
    with FlopCounterMode(display=False) as counter:
        head(stack(torch.zeros(1, 3, 10, 13))[0])
    parameters = sum(p.numel() for p in [*stack.parameters(), *head.parameters()])
    assert Costs(space, shape, (13, 10), 7)(cells) == (parameters, counter.get_total_flops() // 2)


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_a_path_equals_its_one_hot_mixture_and_runs_only_its_own_operations(space):
    supernet = CellStack(space, every_operation(space, space.operations), StackShape(4, 4), affine=False).eval()
    path, images = random_cells(space, 2), torch.randn(2, 3, 8, 8)
    mixtures = {
        kind: torch.tensor(
            [[(name, source) in cell.nodes[node] for name in space.operations] for node, source in space.edges()]
        )
        for kind, cell in path.items()
    }
    torch.testing.assert_close(supernet(images, path=path), supernet(images, mixtures=mixtures))
    supernet(images, path=path)[0].sum().backward()
    used = {name for name, parameter in supernet.named_parameters() if parameter.grad is not None}
    assert any(".edges." in name for name in used)
    assert used <= dict(CellStack(space, path, StackShape(4, 4), affine=False).named_parameters()).keys()


def test_drop_path_is_unbiased():
    stack = CellStack(DARTS, architecture.read(PUBLISHED).to_cells(), StackShape(3, 2)).eval()
    cell, inputs = stack.cells[1], [torch.rand(1, 6, 4, 4), torch.rand(1, 8, 4, 4)]
    torch.manual_seed(0)
    dropped = cell([x.expand(4000, -1, -1, -1) for x in inputs], None, None, torch.tensor(0.3))
    assert not torch.equal(dropped[0], dropped[1])
    torch.testing.assert_close(dropped.mean(0), cell(inputs, None, None, None)[0], atol=0.03, rtol=0.05)


def test_every_spelling_of_an_architecture_reads_alike():
    expected = architecture.read(PUBLISHED)
    Path("genotype.txt").write_text("DARTS_V2 = " + PUBLISHED.replace("[2, 3, 4, 5]", "range(2, 6)"), "utf-8-sig")
    Path("architecture.json").write_text(expected.to_json())
    assert [architecture.read(source) for source in ("genotype.txt", "architecture.json", ".")] == [expected] * 3
    assert Architecture.of(DARTS, expected.to_cells()) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normal": [[["sep_conv_3x4", 0]]]}, r"normal\[0\]\[0\] has no operation sep_conv_3x4. Did you mean"),
        ({"normal": [[["skip_connect", 0], ["skip_connect", 2]]]}, r"normal\[0\]\[1\] takes input 2"),
        ({"reduce": [[["skip_connect", "first"]]]}, r"reduce\[0\]\[0\]\[1\]: .*integer"),
        ({"reduce": []}, "reduce_concat should name nodes"),
        ({"normal_concat": [9]}, "normal_concat should name nodes"),
        ({"cels": 3}, "cels: Extra"),
        ({"format_version": 2}, "Upgrade"),
    ],
)
def test_a_bad_file_names_the_entry(change, message):
    Path("a.json").write_text(json.dumps(json.loads(architecture.read(PUBLISHED).to_json()) | change))
    with pytest.raises(UserError, match=f"a.json.*{message}"):
        architecture.read("a.json")


@pytest.mark.parametrize(
    "text", ["Genotype(normal=open('sprung', 'w'))", "open('sprung', 'w'); Genotype(normal=[])", "Genotype(normal=["]
)
def test_a_genotype_is_never_run(text):
    with pytest.raises(UserError, match="not a valid architecture"):
        architecture.read(text)
    assert not Path("sprung").exists()
