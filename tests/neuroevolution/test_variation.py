import pytest
import torch

from evo_nas.errors import InputError
from evo_nas.neuroevolution import variation
from evo_nas.neuroevolution.algorithms import ALGORITHMS, Algorithm
from evo_nas.neuroevolution.coding import Coding
from evo_nas.neuroevolution.generation import Breeder, new_attempt

RANDOM, CPU = torch.default_generator, torch.device("cpu")


def test_the_papers_worked_example():
    weight, step = torch.tensor([0b01001111100011]), variation.step_table(14)[0, 5]
    assert step == 0b00000000100000
    assert Coding(14).add(weight, step) == 0b01010000000011
    assert Coding(14).add(weight, -step) == 0b01001111000011


@pytest.mark.parametrize(("bit", "expected"), [(14, 0.25), (4, 0.5**12), (15, 0.5)])
@pytest.mark.parametrize("sign", [1, -1])
def test_equation_7_a_carry_changes_every_higher_bit(bit, expected, sign):
    genes = torch.arange(2**16)
    changed = genes ^ Coding(16).add(genes, sign * variation.step_table(16)[0, bit - 1])
    # The paper numbers bits from 1, and counts a carry out of `bit` as the first of the chain.
    assert (changed >> bit == 2 ** (16 - bit) - 1).double().mean() == expected


def test_overflow_wraps_or_clamps():
    genes, steps = torch.tensor([1, 14]), torch.tensor([-4, 4])
    assert Coding(4, overflow="wrap").add(genes, steps).tolist() == [13, 2]
    assert Coding(4, overflow="clamp").add(genes, steps).tolist() == [0, 15]


def test_coding_spans_its_range_and_rounds_to_the_nearest():
    coding, weights = Coding(), torch.linspace(-32, 32, 999, dtype=torch.float64)
    assert coding.encode(weights)[[0, -1]].tolist() == [0, 65535]
    assert (
        coding.decode(coding.encode(weights), torch.float64) - weights
    ).abs().max() <= 32 / 65535


@pytest.mark.parametrize(("coding", "cause"), [(Coding(16, 5), "widen"), (Coding(2), "more bits")])
def test_a_coding_that_cannot_hold_the_initial_range_is_refused(coding, cause):
    with pytest.raises(InputError, match=cause):
        coding.check_holds(10)


def test_each_run_mutates_at_its_own_rate_and_dynstep():
    table = variation.step_table(4)[[0, 1]]
    steps = variation.power_of_two_steps(
        torch.rand(2, 300, 100), torch.tensor([[[0.3]], [[1.0]]]), table
    )
    expected = [
        {0: 0.7, **dict.fromkeys((1, 2, 4, -1, -2, -4), 0.05)},
        {1: 1 / 3, -1: 1 / 3, 2: 1 / 6, -2: 1 / 6},
    ]
    for run, shares in zip(steps, expected, strict=True):
        values, counts = run.unique(return_counts=True)
        found = dict(zip(values.tolist(), (counts / run.numel()).tolist(), strict=True))
        assert found == pytest.approx(shares, abs=0.01)


def test_the_rate_and_dynstep_rise_with_the_stall_until_the_rate_is_one():
    breeder = Breeder(ALGORITHMS["heuristic"], Coding(), 16, CPU)
    rate, dynstep = breeder.rate_and_dynstep(torch.tensor([0, 29, 30, 199, 200, 999]))
    assert rate.tolist() == pytest.approx([0.001, 0.146, 0.151, 0.996, 1, 1])
    assert dynstep.tolist() == [0, 0, 1, 6, 0, 0]


def test_bits_flip_independently_at_their_rate():
    genes = variation.flip_bits(torch.zeros(1, 200, 100, dtype=torch.int32), 24, 0.1, RANDOM)
    shares = [(genes >> bit & 1).float().mean().item() for bit in range(25)]
    assert shares == pytest.approx([0.1] * 24 + [0], abs=0.01)


@pytest.mark.parametrize(
    ("kind", "most_switches"), [("one_point", 1), ("two_point", 2), ("uniform", 11)]
)
def test_crossover_switches_between_parents_as_its_kind_allows(kind, most_switches):
    swapped = variation.crossover_bits(kind, 4, RANDOM, 20_000, 3)
    bits = (swapped[..., None] >> torch.arange(3, -1, -1) & 1).flatten(1)
    assert (bits[:, 1:] != bits[:, :-1]).sum(1).max() == most_switches


def test_srinivas_patnaik_spares_the_fit():
    fitness = torch.tensor([[1.0, 0.75, 0.25, 0.0], [0.5, 0.5, 0.5, 0.5]])
    crossing, flipping = variation.srinivas_patnaik_rates(fitness, torch.tensor([[1, 2, 3, 0]] * 2))
    assert crossing.tolist() == [[0.5, 0.0], [1.0, 1.0]]
    assert flipping.tolist() == [[0.25, 0.5, 0.5, 0.0], [0.5] * 4]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_generation_reads_nothing_back_from_the_device(name):
    """On the meta device a read, or a tensor made elsewhere, raises."""

    class MetaGenerator(torch.Generator):
        device = torch.device("meta")

    state = new_attempt(torch.zeros(3, 4, 5, dtype=torch.int32, device="meta"), torch.float32)
    breeder = Breeder(ALGORITHMS[name], Coding(), 5, MetaGenerator.device)
    breeder.advance(state, lambda weights: weights.sum(1), 3, MetaGenerator())
    assert all(values.is_meta and len(values) == 3 for values in state.values())


def test_a_lost_elite_takes_the_place_of_the_worst_and_a_kept_one_is_not_doubled():
    copying = Algorithm("tournament", 1, crossover_probability=0, base_rate=1e-9, rate_increment=0)
    state = new_attempt(
        torch.tensor([[[5], [9]], [[3], [9]]]).int().repeat(50, 1, 1), torch.float32
    )
    coding = Coding(4, 7.5)
    state["elite"].fill_(3)
    state["elite_error"].fill_(3 - 7.5)
    Breeder(copying, coding, 1, CPU).advance(state, lambda weights: weights[:, 0], 1, RANDOM)
    assert state["genes"][0::2].unique().tolist() == [3, 5]
    assert state["genes"][1::2].unique().tolist() == [3, 9]
