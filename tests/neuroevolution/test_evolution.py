import copy
import statistics

import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn

from evo_nas.errors import InputError, TrainingError
from evo_nas.neuroevolution import evolve_weights
from evo_nas.neuroevolution.algorithms import ALGORITHMS
from evo_nas.neuroevolution.coding import Coding
from evo_nas.neuroevolution.evolution import Evolution, Problem, should_restart
from evo_nas.neuroevolution.perceptron import Perceptron
from evo_nas.neuroevolution.tasks import parity_task

XOR = parity_task(3, 3).problem(10, torch.device("cpu"))


def evolution(problem=XOR, algorithm="improved", **changes):
    options = {"runs": 4, "population_size": 20, "max_generations": 300, "target_error": 1e-6}
    return Evolution(problem, ALGORITHMS[algorithm], Coding(), seed=0, **options | changes)


@pytest.mark.parametrize(("algorithm", "most"), [("improved", 350), ("heuristic", 1800)])
def test_xor_is_solved(algorithm, most):
    done = evolution(algorithm=algorithm, runs=30, max_generations=2500).run()
    assert statistics.median(done.generations()) <= most
    assert XOR.objective(done.best_weights()[None]) < 1e-6


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_result_is_the_best_ever_scored_and_never_a_nan(algorithm):
    lowest = []

    def objective(weights):
        errors = XOR.objective(weights).masked_fill(weights[:, 0] > 0, torch.nan)
        lowest.append(errors.nan_to_num(9).view(4, -1).amin(1))
        return errors

    done = evolution(Problem(objective, XOR.start, 10), algorithm, target_error=0).run()
    assert len(lowest) == 301
    assert torch.equal(done.results["error"], torch.stack(lowest).amin(0))
    weights = done.coding.decode(done.results["genes"], torch.float64)
    torch.testing.assert_close(objective(weights), done.results["error"])


def test_the_generation_of_success_is_exact_and_counted_from_zero():
    scored = []

    def objective(weights):
        scored.append(len(weights))
        return torch.full((len(weights),), float(len(scored) <= 37), dtype=weights.dtype)

    done = evolution(Problem(objective, XOR.start, 10)).run()
    assert (done.generations(), done.solved()) == ([37] * 4, [True] * 4)


@pytest.mark.parametrize(
    ("first", "earlier", "now", "restarts"),
    [
        (2.0, 1e-4, 4e-5, False),
        (2.0, 1e-4, 9e-5, True),
        (2.0, 0.5001, 0.5, True),
        (1.0, 0.62, 0.60, False),
        (1001.0, 1000.62, 1000.60, False),
        (-0.5, -0.9, -0.9, True),
        (torch.inf, torch.inf, torch.inf, True),
    ],
)
def test_only_an_attempt_that_has_stopped_gaining_is_restarted(first, earlier, now, restarts):
    errors = torch.tensor([first, earlier, now], dtype=torch.float64)
    assert should_restart(torch.tensor(800), *errors) == restarts


def test_a_population_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="GiB is free"):
        evolution(runs=10**9)


def test_the_batched_perceptron_matches_torch_modules():
    layers = nn.Sequential(nn.Linear(5, 4), nn.Sigmoid(), nn.Linear(4, 3))
    weights = torch.cat([torch.cat([m.weight, m.bias[:, None]], 1).flatten() for m in layers[::2]])
    rows, labels = torch.randn(70_000, 5), torch.arange(70_000) % 3
    errors = Perceptron(5, 4, 3).objective(rows, labels, "cross_entropy")
    expected = torch.stack(
        [nn.functional.cross_entropy(layers(rows), labels), torch.tensor(3.0).log()]
    )
    torch.testing.assert_close(errors(torch.stack([weights, 0 * weights]).detach()), expected)


@pytest.fixture
def rows():
    inputs = torch.randn(60, 2)
    return inputs, (inputs[:, 0] - inputs[:, 1] > 0.3).long()


def test_a_module_is_evolved_for_a_fitness_with_no_gradient_on_all_members_at_once(rows):
    calls, (inputs, labels) = [], rows
    model = nn.Sequential(nn.Linear(2, 3), nn.Dropout(), nn.BatchNorm1d(3), nn.Linear(3, 2))
    model[0].requires_grad_(False)
    before = copy.deepcopy(model.state_dict())

    def accuracy(module):
        calls.append(module.training)
        return (module(inputs).argmax(1) == labels).float().mean()

    assert evolve_weights(model, accuracy, generations=200, vmap=True, progress=False) is model
    assert len(calls) < 210 and not any(calls) and model.training
    assert accuracy(model.eval()) > 0.95
    for name in ("0.weight", "2.running_mean"):
        assert torch.equal(model.state_dict()[name], before[name])


def test_a_fitness_outside_torch_works_too(rows):
    def macro_f1(module):
        return f1_score(rows[1], module(rows[0]).argmax(1).numpy(), average="macro")

    model = evolve_weights(nn.Linear(2, 2), macro_f1, generations=100, target=0.95, progress=False)
    assert macro_f1(model) > 0.95


def test_a_fitness_that_cannot_be_vectorised_says_so_when_asked_to_be():
    with pytest.raises(RuntimeError, match="vmap"):
        evolve_weights(nn.Linear(2, 1), lambda m: m.weight.sum().item(), vmap=True, progress=False)


def test_weights_that_cannot_be_bettered_are_kept_exactly():
    model = nn.Linear(3, 1, bias=False)
    best = model.weight.detach().clone()
    evolve_weights(model, lambda m: -(m.weight - best).abs().sum(), generations=30, progress=False)
    assert torch.equal(model.weight, best)


def test_a_fitness_that_is_always_nan_changes_nothing():
    model = nn.Linear(3, 1)
    before = model.weight.detach().clone()
    with pytest.raises(TrainingError, match="NaN"):
        evolve_weights(model, lambda m: m.weight.sum() * torch.nan, generations=60, progress=False)
    assert torch.equal(model.weight, before)


def test_a_fitness_must_be_one_number():
    with pytest.raises(InputError, match="one number"):
        evolve_weights(nn.Linear(3, 1), lambda module: module.weight)
