"""Crossover and mutation of coded weights, on (runs, individuals, weights) int32 genes.

The heuristic operator is from Zheng Zhi-jun and Zheng Shou-qi, "Study on a Mutation Operator in
Evolving Neural Networks", 2000.
"""

from typing import Any

import torch
from torch import Generator, Tensor

from evo_nas.evolution.operators import uniform


def step_table(bits: int) -> Tensor:
    """Row d lists the equally likely steps at dynstep d (eqs. 2 and 3), and then a zero.

    The last row serves every larger dynstep too.
    """
    k, dynstep = torch.arange(1, bits), torch.arange(bits - 1)[:, None]
    sizes = 2 ** ((k - dynstep).clamp(min=1) - 1)
    return torch.cat([sizes, -sizes, torch.zeros_like(dynstep)], 1).int()


def power_of_two_steps(draws: Tensor, rate: float | Tensor, steps: Tensor) -> Tensor:
    """For each of the uniform `draws`, one of `steps` with probability `rate`, and otherwise zero.

    `steps` holds one row of `step_table`, or a row a run if `rate` is (runs, 1, 1).
    """
    choices = steps.shape[-1] - 1
    # A draw below the rate is uniform below it, so one draw both decides and chooses.
    chosen = (draws * (choices / rate)).clamp_(max=choices)
    return steps.gather(1, chosen.long().view(len(steps), -1)).view_as(draws)


def flip_bits(genes: Tensor, bits: int, rate: float | Tensor, generator: Generator) -> Tensor:
    """`rate` is one number, or (runs, individuals, 1, 1)."""
    flips = uniform(generator, *genes.shape, bits).lt_(rate)
    # Exact, since float32 holds every integer of up to 24 bits.
    return genes ^ (flips @ 2.0 ** torch.arange(bits, device=genes.device)).int()


def crossover_bits(kind: str, bits: int, generator: Generator, *shape: int) -> Tensor:
    """The bits that pairs swap, (..., weights): any at random, or those after one or two cuts."""
    options: dict[str, Any] = {"device": generator.device, "dtype": torch.int32}
    if kind == "uniform":
        return torch.randint(2**bits, shape, generator=generator, **options)

    def after_a_cut() -> Tensor:
        cut = torch.randint(1, bits * shape[-1], (*shape[:-1], 1), generator=generator, **options)
        ends = bits * torch.arange(1, shape[-1] + 1, **options)
        return 2 ** (ends - cut).clamp(0, bits) - 1

    return after_a_cut() if kind == "one_point" else after_a_cut() ^ after_a_cut()


def srinivas_patnaik_rates(fitness: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Crossover rates a pair and bit-flip rates a child, lower for the fitter `chosen` parents.

    After Srinivas and Patnaik, "Adaptive probabilities of crossover and mutation in genetic
    algorithms", 1994.
    """
    best, mean = fitness.amax(1, keepdim=True), fitness.mean(1, keepdim=True)
    shortfall = ((best - fitness.gather(1, chosen)) / (best - mean)).clamp(max=1)
    shortfall = shortfall.where(best > mean, 1.0)
    return shortfall.unflatten(1, (2, -1)).amin(1), 0.5 * shortfall
