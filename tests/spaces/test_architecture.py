import json
from pathlib import Path

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.darts import Darts
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.skeleton import Skeleton

SKELETON = Skeleton(4, 1, 1, (3, 8, 8), 5)
# One block a cell: a separable 3x3 and a skip, then two poolings.
TINY = Architecture(Enas(1), Enas(1).decode([0, 0, 1, 4, 0, 2, 1, 3]), SKELETON)


@st.composite
def any_child(draw):
    space = draw(
        st.just(NasBench201())
        | st.builds(Enas, st.integers(1, 6))
        | st.builds(Darts, st.integers(1, 4))
    )
    genes = draw(st.tuples(*(st.integers(0, count - 1) for count in space.choices)))
    assume(space.canonical(genes))
    return space, space.decode(space.canonical(genes))


@given(any_child())
def test_any_genome_survives_the_file_format(child):
    architecture = Architecture(*child, SKELETON)
    assert Architecture.from_json(json.loads(json.dumps(architecture.to_json()))) == architecture


@settings(max_examples=20)
@given(any_child(), st.integers(1, 2), st.sampled_from([1, 2, 4]), st.integers(1, 21))
def test_cost_is_that_of_the_built_network(child, cells, stride, height):
    architecture = Architecture(*child, Skeleton(5, cells, stride, (2, height, 9), 7))
    network = architecture.build().eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.rand(1, 2, height, 9))
    params = sum(weight.numel() for weight in network.parameters())
    assert architecture.cost() == {"params": params, "macs": counter.get_total_flops() // 2}


def test_five_blocks_make_forty_genes():
    choices = Enas(5).choices
    assert len(choices) == 40
    assert choices[:8] == [2, 5, 2, 5, 3, 5, 3, 5]


def test_cost_matches_a_count_by_formula():
    stages = [(4, 64), (8, 16), (16, 4)]
    weights = [(27 * 4, 64), (16 * 5, 1)]
    weights += [(2 * (9 * c + c * c) + c * c, pixels) for c, pixels in stages]
    weights += [(2 * (c // 2) * c + c * c, pixels) for c, pixels in stages[1:]]
    norms = 4 + 3 * (4 + 8 + 16) + 3 * (8 + 16)
    assert TINY.cost() == {
        "params": sum(count for count, _ in weights) + 2 * norms + 5,
        "macs": sum(count * pixels for count, pixels in weights),
    }


def edited(change):
    content = TINY.to_json()
    change(content)
    Path("a.json").write_text(json.dumps(content))
    return Path("a.json")


def first_branch(content):
    return content["genotype"]["normal"]["block1"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: first_branch(c).update(op="conv_7x7"), "normal.block1: op 'conv_7x7' is not"),
        (lambda c: first_branch(c).update(input="block1"), "input 'block1' is not one of cell-2"),
        (lambda c: first_branch(c).update(input=[0]), r"input \[0\] is not one of"),
        (lambda c: first_branch(c).pop("op"), "exactly 'op' and 'input'"),
        (lambda c: c["genotype"]["normal"]["block1"].pop(), "two branches"),
        (lambda c: c["genotype"]["normal"].update(block3=[]), "lacks block2"),
        (lambda c: c["genotype"]["normal"].clear(), "1 to 12 blocks"),
        (lambda c: c["genotype"].pop("reduction"), "'normal' and 'reduction'"),
        (lambda c: c["network"].update(channels=0), "network.channels: .* greater than"),
        (lambda c: c["network"].update(channels=10**6), "network.channels: .* less than"),
        (lambda c: c["network"].update(cells_per_stage="2"), "network.cells_per_stage: .* integer"),
        (
            lambda c: c["network"].update(stem_stride=3),
            "network.stem_stride: Input should be 1, 2, 4",
        ),
        (
            lambda c: c["network"].update(input_shape=[8, 8]),
            "network.input_shape.2: Field required",
        ),
        (lambda c: c["network"].update(chanels=8), "did you mean channels"),
        (lambda c: c.pop("network"), "network: Field required"),
        (lambda c: c.update(network=3), "network: Input should be an object"),
        (lambda c: c.update(space="os.system"), "space 'os.system' is not one of"),
        (lambda c: c.update(format=99), "upgrade evo-nas"),
        (lambda c: c.update(space="nasbench201"), "genotype must be a string like"),
        (lambda c: c.update(limits={"params": "few"}), "limits.params: .* number"),
        (lambda c: c.pop("format"), "no 'format'"),
    ],
)
def test_an_invalid_edit_is_named(change, cause):
    with pytest.raises(InputError, match=cause):
        Architecture.load(edited(change))


def test_the_stored_cost_is_only_for_the_reader():
    loaded = Architecture.load(edited(lambda content: content.update(params=1, macs="many")))
    assert loaded.cost() == TINY.cost()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(encoding):
    text = json.dumps(TINY.to_json(), indent=2)
    Path("a.json").write_text(text, encoding=encoding, newline="\r\n")
    assert Architecture.load(Path("a.json")) == TINY


def test_a_pasted_block_that_repeats_a_name_is_refused():
    text = json.dumps(TINY.to_json()).replace('"block1":', '"block1": [], "block1":', 1)
    Path("a.json").write_text(text)
    with pytest.raises(InputError, match="'block1' appears twice"):
        Architecture.load(Path("a.json"))


def test_other_data_changes_the_input_the_classes_and_the_stem():
    adapted = TINY.adapted_to((1, 96, 128), 9)
    assert adapted == Architecture(Enas(1), TINY.genotype, Skeleton(4, 1, 4, (1, 96, 128), 9))
