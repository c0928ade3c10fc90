import pytest
import torch

from evo_nas.evolution.operators import roulette_selection
from evo_nas.evolution.population import Population


def population(size, genes=12):
    return Population(
        torch.randint(3, (size, genes)),
        torch.full((genes,), 3),
        selection=roulette_selection,
        crossover_block_size=1,
        crossover_probability=1.0,
        mutation_probability=0.05,
    )


def test_it_climbs_to_the_optimum_and_stays_distinct():
    members = population(10)
    for _ in range(60):
        children = members.ask(members.genomes.sum(1).float(), 11, torch.default_generator)
        assert len(children) <= 11
        members.tell(children, torch.cat([members.genomes, children]).sum(1).float())
        assert len(members.genomes.unique(dim=0)) == 10
    assert members.genomes[0].tolist() == [2] * 12


def test_replacement_keeps_the_best_gives_ties_to_members_and_drops_nan():
    members = population(3)
    fitness = torch.tensor([torch.nan, 0.5, 0.7, 0.5, 0.9])
    assert members.tell(torch.zeros(2, 12, dtype=torch.long), fitness).tolist() == [4, 2, 1]


def test_diversity_is_the_mean_share_of_differing_genes():
    members = population(3, genes=2)
    members.genomes = torch.tensor([[0, 0], [0, 1], [1, 1]])
    assert members.diversity() == pytest.approx((0.5 + 1 + 0.5) / 3)


def test_the_mutation_rate_rises_while_no_child_takes_the_lead():
    members, child = population(2, genes=4000), torch.zeros(1, 4000, dtype=torch.long)
    members.mutation_increment, rates = 0.2, []
    for child_fitness in (0.0, 0.0, 9.0):
        members.tell(child, torch.tensor([1.0, 1.0, child_fitness]))
        members.genomes.zero_()
        rates.append((members.sample(torch.default_generator) != 0).float().mean().item())
    assert rates == pytest.approx([0.25, 0.45, 0.05], abs=0.03)
