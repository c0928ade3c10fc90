import pytest
import torch
from scipy.stats import spearmanr
from sklearn.datasets import load_digits

from evo_nas.edl import rbm
from evo_nas.edl.phases import Phases
from evo_nas.edl.rbm import RBM

ROWS = torch.tensor(load_digits().data / 16, dtype=torch.float32)


def phases(rows=ROWS, batch_size=100):
    return Phases("test", rows, batch_size, 0.1, 0.5, torch.Generator().manual_seed(0))


@pytest.fixture
def layer():
    layer = RBM.random(64, 24, torch.default_generator)
    phases().contrast(layer, 600)
    return layer


def test_contrastive_divergence_follows_its_equations():
    layer, velocity = (RBM(torch.randn(5, 64), torch.randn(64), torch.randn(5)) for _ in range(2))
    (weight, b, a), rows = [part.clone() for part in layer], ROWS[:10]
    generator = torch.Generator().manual_seed(0)
    hidden = (torch.rand(10, 5, generator=generator) < (rows @ weight.T + a).sigmoid()).float()
    fantasy = (torch.rand(10, 64, generator=generator) < (hidden @ weight + b).sigmoid()).float()
    echo = (fantasy @ weight.T + a).sigmoid()
    ascent = (
        (hidden.T @ rows - echo.T @ fantasy) / 10,
        (rows - fantasy).mean(0),
        (hidden - echo).mean(0),
    )
    expected = [p + 0.5 * v + 0.1 * g for p, v, g in zip(layer, velocity, ascent, strict=True)]
    rbm.contrastive_divergence_step(layer, velocity, rows, 0.1, 0.5, generator.manual_seed(0))
    torch.testing.assert_close(list(layer), expected)


def test_node_fitness_ranks_nodes_as_replacing_each_by_its_mean_does(layer):
    hidden, exact = layer.hidden(ROWS), []
    for node in range(24):
        without = hidden.clone()
        without[:, node] = hidden[:, node].mean()
        exact.append(rbm.divergence(layer.visible_logits(without), ROWS))
    exact = torch.stack(exact) - rbm.divergence(layer.visible_logits(hidden), ROWS)
    approximate = rbm.node_fitness(layer, ROWS)
    assert spearmanr(approximate, exact).statistic > 0.99
    torch.testing.assert_close(approximate, exact, rtol=0.15, atol=2e-3)


def test_mutation_descends_the_divergence_and_moves_only_unfit_nodes(layer):
    before, rows, unfit = RBM(*(part.clone() for part in layer)), ROWS[:50], torch.tensor([1, 4])
    hidden = layer.hidden(rows)
    error = layer.visible_logits(hidden).sigmoid() - rows
    back = (error @ layer.weight.T) * hidden * (1 - hidden)
    gradients = (hidden.T @ error + back.T @ rows) / 50, error.mean(0), back.mean(0)
    phases(rows).mutate(layer, unfit, 1)
    moves = torch.zeros(24).index_fill(0, unfit, 1)
    masks = moves[:, None], 1, moves
    expected = [p - 0.1 * g * m for p, g, m in zip(before, gradients, masks, strict=True)]
    torch.testing.assert_close(list(layer), expected)


def test_selection_keeps_the_fittest_nodes(layer):
    fitness = rbm.node_fitness(layer, ROWS[:1000])
    kept = phases(ROWS[:1000]).select(layer, 6, mutation_steps=0, by_fitness=True)
    assert torch.equal(kept.weight, layer.weight[fitness.topk(6).indices])
    by_chance = phases().select(layer, 6, mutation_steps=0, by_fitness=False)
    best, chance = (rbm.precision(ROWS, rbm.reconstruct([one], ROWS)) for one in (kept, by_chance))
    assert best > chance


def test_no_step_reads_back_from_the_device():
    """On the meta device a read, or a tensor made elsewhere, raises."""

    class MetaGenerator(torch.Generator):
        device = torch.device("meta")

    on_meta = Phases("test", ROWS.to("meta"), 100, 0.1, 0.5, MetaGenerator())
    layer = RBM.random(64, 8, on_meta.generator)
    on_meta.contrast(layer, 2)
    assert on_meta.select(layer, 5, mutation_steps=2, by_fitness=True).weight.shape == (5, 64)
