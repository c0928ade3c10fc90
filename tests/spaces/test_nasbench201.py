import pytest
import torch
import torch.nn.functional as F

from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.skeleton import Skeleton

SPACE = NasBench201()
SKELETON = Skeleton(16, 5, 1, (3, 32, 32), 10)
SHORT = {".": "none", "s": "skip_connect", "1": "nor_conv_1x1", "3": "nor_conv_3x3"}


def string(letters):
    return SPACE.to_json([SHORT.get(op, "avg_pool_3x3") for op in letters])


@pytest.mark.parametrize(
    ("letters", "params"), [("sssppp", 73_306), ("333s31", 1_073_466), ("3.3s.1", 587_386)]
)
def test_the_network_has_the_published_size(letters, params):
    network = Architecture(SPACE, SPACE.from_json(string(letters)), SKELETON).build()
    ones, threes = letters.count("1"), letters.count("3")
    assert params == 73_306 + 28_000 * ones + 243_040 * threes
    assert sum(weight.numel() for weight in network.parameters()) == params


@pytest.mark.parametrize(
    ("written", "meant"), [(".333s1", ".3.3.1"), ("33311.", "3..11."), ("333s..", "...s..")]
)
def test_dead_edges_become_none(written, meant):
    assert SPACE.to_json(SPACE.from_json(string(written))) == string(meant)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (string("333..."), "no path"),
        (string("333333").replace("3x3~2", "5x5~2"), "'nor_conv_5x5' is not one of"),
        (string("333333").replace("~2", "~1"), "must be a string like"),
    ],
)
def test_a_bad_string_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        SPACE.from_json(content)


def test_a_cell_computes_what_its_string_says():
    genotype = SPACE.from_json(string("3p1ssp"))
    cell, maps = (
        Architecture(SPACE, genotype, SKELETON).build().body.cells[0],
        torch.randn(3, 16, 5, 4),
    )

    def convolve(name, size, inputs):
        op = cell.ops[name]
        return op.norm(
            F.conv2d(inputs.relu(), op.convolution.weight.view(16, 16, size, size), padding="same")
        )

    def pool(inputs):
        return F.avg_pool2d(inputs, 3, 1, 1, count_include_pad=False)

    first = convolve("edge0_nor_conv_3x3", 3, maps)
    second = pool(maps) + convolve("edge2_nor_conv_1x1", 1, first)
    torch.testing.assert_close(cell(maps, genotype), maps + first + pool(second))
