from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evo_nas.evolution import operators

NAN = torch.nan


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def shares(indices, count):
    return (indices.bincount(minlength=count) / len(indices)).tolist()


@pytest.mark.parametrize(
    ("fitness", "expected"),
    [
        ([0.1, 0.3, 0.6], [0.1, 0.3, 0.6]),
        ([0.0, NAN, 2.0], [0, 0, 1]),
        ([0.0, 0.0, NAN], [1 / 3, 1 / 3, 1 / 3]),
    ],
)
def test_roulette_draws_in_proportion_to_fitness(fitness, expected):
    drawn = operators.roulette_selection(torch.tensor(fitness), 20_000, seeded())
    assert shares(drawn, 3) == pytest.approx(expected, abs=0.015)


def test_a_tournament_of_two_draws_by_rank_with_nan_last():
    drawn = operators.tournament_selection(torch.tensor([-5.0, NAN, 9.0]), 20_000, seeded(), size=2)
    assert shares(drawn, 3) == pytest.approx([3 / 9, 1 / 9, 5 / 9], abs=0.015)


@pytest.mark.parametrize(
    "select", [operators.roulette_selection, partial(operators.tournament_selection, size=60)]
)
def test_leading_dimensions_are_independent_populations(select):
    assert select(torch.eye(3), 4, seeded()).tolist() == [[0] * 4, [1] * 4, [2] * 4]


@pytest.mark.parametrize("block_size", [1, 4])
def test_crossover_takes_blocks_whole_and_loses_no_gene(block_size):
    parents = torch.tensor([[3] * 8, [6] * 8]).repeat_interleave(500, 0)
    children = operators.block_crossover(parents, block_size, 1.0, seeded())
    assert (children[:500] + children[500:] == 9).all()
    blocks = children.unflatten(1, (-1, block_size))
    assert (blocks == blocks[..., :1]).all()
    changes = (blocks[:, 1:, 0] != blocks[:, :-1, 0]).float().mean()
    assert changes.item() == pytest.approx(0.5, abs=0.05)


def test_pairs_that_are_not_crossed_are_copied():
    parents = torch.arange(32).view(4, 8)
    assert torch.equal(operators.block_crossover(parents, 1, 0.0, seeded()), parents)


def test_mutation_changes_genes_at_its_rate_to_the_other_values_evenly():
    genes = operators.categorical_mutation(
        torch.ones(20_000, 1, dtype=torch.long), torch.tensor([4]), 0.3, seeded()
    )
    assert shares(genes.flatten(), 4) == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.015)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.floats(0, 1), st.integers(0, 999))
def test_offspring_are_always_valid_genomes(choices, probability, seed):
    choices, generator = torch.tensor(choices), seeded(seed)
    genomes = operators.random_genomes(choices, 6, generator)
    genomes = operators.block_crossover(genomes, 1, probability, generator)
    genomes = operators.categorical_mutation(genomes, choices, probability, generator)
    assert ((genomes >= 0) & (genomes < choices)).all()
