"""Crossover and mutation of coded weights, on (runs, individuals, weights) int32 genes.

The heuristic operator is from Zheng Zhi-jun and Zheng Shou-qi, "Study on a Mutation Operator in
Evolving Neural Networks", 2000.
"""

import torch
from torch import Generator, Tensor

from evo_nas.evolution.operators import exchange_bits, uniform


def step_table(bits: int) -> Tensor:
    """Row d lists the equally likely steps at dynstep d (eqs. 2 and 3), and then a zero.

    The last row serves every larger dynstep too.
    """
    k, dynstep = torch.arange(1, bits), torch.arange(bits - 1)[:, None]
    sizes = 2 ** ((k - dynstep).clamp(min=1) - 1)
    return torch.cat([sizes, -sizes, torch.zeros_like(dynstep)], 1).int()


def power_of_two_steps(
    shape: torch.Size, rate: Tensor, steps: Tensor, generator: Generator
) -> Tensor:
    """For each gene, one of its run's `steps` with probability `rate`, and otherwise zero.

    `rate` is (runs,) and `steps` has a row of `step_table` a run.
    """
    choices = steps.shape[1] - 1
    # A draw below the rate is uniform below it, so one draw both decides and chooses.
    draws = uniform(generator, shape[0], shape[1] * shape[2]).mul_((choices / rate).unsqueeze(1))
    return steps.gather(1, draws.clamp_(max=choices).long()).view(shape)


def flip_bits(genes: Tensor, bits: int, rate: float | Tensor, generator: Generator) -> Tensor:
    """`rate` is one number, or (runs, individuals, 1, 1)."""
    flips = uniform(generator, *genes.shape, bits).lt_(rate)
    # Exact, since float32 holds every integer of up to 24 bits.
    return genes ^ (flips @ 2.0 ** torch.arange(bits, device=genes.device)).int()


def crossover(
    parents: Tensor, kind: str, bits: int, probability: float | Tensor, generator: Generator
) -> Tensor:
    """Neighbouring rows swap random bits, random whole weights, or what follows one or two cuts."""
    runs, individuals, weights = parents.shape

    def draw(low: int, high: int, count: int) -> Tensor:
        shape = runs, individuals // 2, count
        return torch.randint(
            low, high, shape, generator=generator, device=parents.device, dtype=parents.dtype
        )

    def after_a_cut() -> Tensor:
        ends = bits * torch.arange(1, weights + 1, device=parents.device, dtype=parents.dtype)
        return 2 ** (ends - draw(1, bits * weights, 1)).clamp(0, bits) - 1

    if kind == "uniform":
        swapped = draw(0, 2**bits, weights)
    elif kind == "weight":
        swapped = draw(-1, 1, weights)
    else:
        swapped = after_a_cut() if kind == "one_point" else after_a_cut() ^ after_a_cut()
    return exchange_bits(parents, swapped, probability, generator)


def srinivas_patnaik_rates(fitness: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Crossover rates a pair and bit-flip rates a child, lower for the fitter `chosen` parents.

    After Srinivas and Patnaik, "Adaptive probabilities of crossover and mutation in genetic
    algorithms", 1994.
    """
    best, mean = fitness.amax(1, keepdim=True), fitness.mean(1, keepdim=True)
    shortfall = ((best - fitness.gather(1, chosen)) / (best - mean)).clamp(max=1)
    shortfall = shortfall.where(best > mean, 1.0)
    return shortfall.unflatten(1, (-1, 2)).amin(2), 0.5 * shortfall
