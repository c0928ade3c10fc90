import statistics

import pytest
import torch

from evo_nas.evolution.operators import roulette_selection
from evo_nas.evolution.population import Population
from evo_nas.evolution.surrogate import Surrogate


def generations_to_the_optimum(screening, seed):
    generator = torch.Generator().manual_seed(seed)
    members = Population(
        torch.randint(3, (8, 10), generator=generator),
        torch.full((10,), 3),
        selection=roulette_selection,
        crossover_block_size=1,
        crossover_probability=1.0,
        mutation_probability=0.1,
        screening=screening,
    )
    for generation in range(200):
        children = members.ask(members.genomes.sum(1).float(), 8, generator)
        assert len(children) <= 8
        members.tell(children, torch.cat([members.genomes, children]).sum(1).float())
        if members.genomes[0].min() == 2:
            return generation
    pytest.fail("it never got there")


def test_screening_saves_scorings():
    plain, screened = (
        statistics.mean(generations_to_the_optimum(screening, seed) for seed in range(8))
        for screening in (1, 4)
    )
    assert screened < 0.8 * plain


def test_scores_overrule_the_prior():
    surrogate, ends = Surrogate(prior=sum), torch.tensor([[0] * 6, [2] * 6])
    surrogate.learn(torch.ones(1, 6).long(), torch.zeros(1))
    assert surrogate.promise(ends).argmax() == 1
    genomes = torch.randint(3, (24, 6))
    surrogate.learn(genomes, -genomes.sum(1).float())
    assert surrogate.promise(ends).argmax() == 0


def test_old_scores_drift_with_those_that_are_repeated():
    surrogate = Surrogate()
    surrogate.learn(torch.tensor([[0], [1], [3]]), torch.tensor([1.0, 2.0, torch.nan]))
    surrogate.learn(torch.tensor([[1], [2], [3]]), torch.tensor([5.0, 3.0, torch.nan]))
    assert surrogate.scores == {(0,): 4.0, (1,): 5.0, (2,): 3.0, (3,): -torch.inf}
    assert surrogate.promise(torch.tensor([[4]])).isfinite().all()
