from itertools import product

import pytest
import torch

from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.cost import measured
from evo_nas.spaces.nasbench_macro import NasBenchMacro
from evo_nas.spaces.space import Need, Task

SPACE = NasBenchMacro()
(CIFAR,) = SPACE.layouts(Task((3, 32, 32), 10), Need(50_000, {}))


# The counts are those of Su et al.'s table.
@pytest.mark.parametrize(
    ("genotype", "params", "macs"),
    [
        ("00000000", 387_882, 7_713_280),
        ("21210100", 736_938, 44_878_336),
        ("22212202", 1_985_514, 85_164_544),
    ],
)
def test_costs_are_the_benchmarks(genotype, params, macs):
    cost = SPACE.cost(CIFAR, genotype)
    assert cost[:2] == (params, macs) == measured((3, 32, 32), SPACE.network, CIFAR, genotype)[:2]


def test_an_identity_in_either_place_is_one_network():
    assert SPACE.canonical([2, 1, 2, 0, 1, 2, 0, 2]) == (2, 1, 2, 1, 0, 2, 2, 0)
    assert len({*map(SPACE.canonical, product(range(3), repeat=8))}) == 3**4 * 7**2


def test_children_that_start_alike_are_scored_as_each_alone():
    (layout,) = SPACE.layouts(Task((3, 8, 8), 3), Need(1, {}), channels=2)
    supernet, images = SPACE.network(layout), torch.rand(6, 3, 8, 8)
    children = ["21210100", "01210100", "21210200", "21210100", "21110100"]
    together = supernet.classify_each(supernet.standardise(images), children)
    for child, logits in zip(children, together, strict=True):
        assert torch.equal(logits, supernet(images, child))


def test_the_file_holds_the_benchmarks_string():
    content = Architecture(SPACE, "01202101", CIFAR).to_json()
    assert content["genotype"] == Architecture.from_json(content).genotype == "01202101"
    for wrong in (21211200, "2121120", "21211203"):
        with pytest.raises(InputError, match="eight digits"):
            Architecture.from_json(content | {"genotype": wrong})
