"""Fitness, the final round and the Pareto front."""

import itertools
import math
import time
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evo_nas.evolution.pareto import pareto_front
from evo_nas.search.fitness import size_exponent, with_size
from evo_nas.search.race import Race, varied


@pytest.mark.parametrize("scale", [0.01, 1, 4])
def test_size_and_loss_have_equal_say_at_any_level_of_loss(scale):
    """Here the loss rises with size just as fast as size is credited, so all cells tie."""
    params = torch.tensor([1, 2, 4, 8, 16, 32]) * 1000
    scores = (-scale * (params.double() / 1000) ** 0.1).exp()
    exponent = size_exponent(scores, params, 1.0)
    assert exponent == pytest.approx(0.1)
    assert with_size(scores, params, 32_000, exponent).tolist() == pytest.approx(
        [scores[-1].item()] * 6
    )
    assert size_exponent(scores, params, 0.0) == size_exponent(scores, params * 0 + 5, 1.0) == 0


def test_a_race_halves_the_field_and_a_slow_starter_can_win():
    class Learner:
        def __init__(self, start, gain):
            self.start, self.gain, self.steps = start, gain, []

        def step(self, batch, step, position):
            self.steps.append(batch)

    runners = [Learner(*pair) for pair in [(10, 0), (5, 2), (math.nan, 9), (8, 0), (1, 0)]]

    def fitness(index):
        runner = runners[index]
        return math.log(runner.start + runner.gain * len(runner.steps))

    assert Race(runners, torch.zeros(5)).run(itertools.count, lambda lap, _: 2 << lap, fitness) == [
        1,
        0,
        3,
        4,
        2,
    ]
    assert [runner.steps for runner in runners] == [[*range(n)] for n in (14, 14, 2, 6, 2)]


def test_one_lucky_lap_does_not_outweigh_a_poor_start():
    runners = [SimpleNamespace(step=lambda *_: None)] * 2
    assert Race(runners, torch.tensor([0.2, 0.3])).run(
        itertools.count, lambda *_: 1, [0.41, 0.4].__getitem__
    ) == [1, 0]


def test_every_second_finalist_brings_untried_genes_from_the_fitter_half():
    ranked = [(0, 0, 0), (0, 0, 1), (0, 1, 0), (2, 2, 0), (1, 0, 0), (3, 3, 3), (4, 4, 4)]
    assert varied(ranked)[:3] == [(0, 0, 0), (2, 2, 0), (0, 0, 1)]
    assert sorted(varied(ranked)) == sorted(ranked)


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0.0, 0.3, 0.5, 0.9, math.nan]))))
def test_the_front_holds_each_undominated_point_once(points):
    front = pareto_front([cost for cost, _ in points], [fitness for _, fitness in points])
    valid = {point for point in points if not math.isnan(point[1])}
    undominated = [a for a in valid if not any(b[0] <= a[0] and b[1] >= a[1] for b in valid - {a})]
    assert [points[index] for index in front] == sorted(undominated)


def test_a_lap_is_told_how_much_slower_its_runners_are(monkeypatch):
    now, told = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    runners = [
        SimpleNamespace(step=lambda *_, cost=cost: now.__setitem__(0, now[0] + cost))
        for cost in (1, 1, 3, 3)
    ]
    Race(runners, torch.zeros(4)).run(
        itertools.count, lambda _, ratio: told.append(ratio) or 2, float
    )
    assert told == [1, 1.5]
