import itertools
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evo_nas.errors import InputError
from evo_nas.planning.sizing import like_sized, narrowed, sized
from evo_nas.search.founders import found_population
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.skeleton import Skeleton

SKELETON = Skeleton(16, 5, 1, (3, 32, 32), 10)
WIDTHS = [replace(SKELETON, channels=width, cells_per_stage=1) for width in range(1, 65)]


def choose_candidates(space, layouts, limits):
    return sized(Candidates(space, layouts[0], limits), layouts)


@given(
    st.sampled_from([Enas(1), Enas(4), NasBench201()]),
    st.sampled_from(["params", "macs"]),
    st.floats(1, 12),
    st.sampled_from(["block", "uniform"]),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_every_offspring_is_a_valid_genome_within_the_limit(
    space, measure, slack, crossover, mutation, seed
):
    limit = (
        slack * Candidates(space, SKELETON).architecture(space.smallest(SKELETON)).cost()[measure]
    )
    candidates = Candidates(space, SKELETON, {measure: limit})
    generator = torch.Generator().manual_seed(seed)
    population = found_population(
        candidates, generator, size=3, crossover=crossover, mutation_probability=mutation
    )
    children = population.ask(torch.rand(len(population.genomes)), 3, generator)
    for genes in [*population.genomes, *children, population.sample(generator)]:
        assert ((genes >= 0) & (genes < candidates.choices)).all()
        assert space.canonical(genes.tolist()) == tuple(genes.tolist())
        assert candidates.architecture(genes.tolist()).cost()[measure] <= limit


@pytest.mark.parametrize("small_space", [Enas(1), NasBench201()], ids=lambda space: space.name)
def test_the_smallest_and_the_largest_are_those_of_an_exhaustive_search(small_space):
    free = Candidates(small_space, SKELETON)
    every = itertools.product(*map(range, small_space.choices))
    sizes = {free.params(genes) for genes in every if small_space.canonical(genes)}
    assert free.params(free.smallest) == min(sizes)
    assert free.params(free.largest()) == max(sizes)
    limit = sorted(sizes)[len(sizes) // 2] + 1
    largest = replace(free, limits={"params": limit}).largest()
    assert 0.95 * limit < free.params(largest) <= limit


@pytest.mark.parametrize("limit", [300, 3000, 50_000, 900_000])
def test_a_limit_sets_the_width_so_that_it_can_be_nearly_filled(limit):
    candidates = choose_candidates(Enas(), WIDTHS, {"params": limit})
    assert 0.9 * limit < candidates.params(candidates.largest()) <= limit


def test_the_smallest_value_that_a_refusal_names_is_possible():
    with pytest.raises(InputError, match=r"smallest value possible .* is 73306$"):
        choose_candidates(NasBench201(), [SKELETON], {"params": 73_305})
    candidates = choose_candidates(NasBench201(), [SKELETON], {"params": 73_306})
    assert candidates.params(candidates.largest()) == 73_306


def test_narrowing_keeps_as_many_channels_as_fit():
    free = Candidates(Enas(), WIDTHS[40])
    wide = free.architecture(free.draw(torch.default_generator))
    limits = {"macs": wide.resized(channels=17).cost()["macs"] + 1}
    assert narrowed(wide, replace(free, limits=limits)) == wide.resized(channels=17)


def test_rivals_are_other_cells_of_like_size_within_the_limit(space):
    candidates = choose_candidates(space, [SKELETON], {"params": 600_000})
    model = candidates.architecture(candidates.largest())
    rivals = like_sized(model, 5, torch.default_generator)
    assert len({model.genotype, *(rival.genotype for rival in rivals)}) == 6
    for rival in rivals:
        assert 0.95 * model.cost()["params"] <= rival.cost()["params"] <= 600_000


def test_latency_is_estimated_from_a_few_timed_networks(monkeypatch):
    timed = []

    def measure(latencies, child):
        timed.append(child)
        return 0.1 + child.cost()["macs"] / 1e7

    monkeypatch.setattr(Latencies, "measure", measure)
    candidates = Candidates(Enas(2), SKELETON, {"latency_ms": 3.0})
    children = [*map(candidates.architecture, candidates.distinct(20, torch.default_generator))]
    assert len(set(timed)) <= 5
    for child in children:
        assert candidates.amounts(child)["latency_ms"] == pytest.approx(measure(None, child))
