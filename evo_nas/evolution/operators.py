"""Selection, crossover and mutation.

Genomes are (..., individuals, genes) integers and fitness is (..., individuals), higher being
better. Leading dimensions are independent populations.
"""

import torch
from torch import Generator, Tensor


def uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def comparable(fitness: Tensor) -> Tensor:
    """Fitness in which NaN loses to everything. torch sorts and maximises NaN as the largest."""
    return fitness.nan_to_num(nan=-torch.inf, posinf=torch.inf, neginf=-torch.inf)


def roulette_selection(fitness: Tensor, count: int, generator: Generator) -> Tensor:
    """Indices drawn in proportion to fitness, or evenly where none is positive."""
    weights = fitness.nan_to_num(nan=0.0).clamp(min=torch.finfo(fitness.dtype).tiny)
    bounds = weights.cumsum(-1)
    spins = (1 - uniform(generator, *fitness.shape[:-1], count)) * bounds[..., -1:]
    return torch.searchsorted(bounds, spins)


def tournament_ranks(individuals: int, size: int, generator: Generator, *shape: int) -> Tensor:
    """The winners' ranks, 0 being the fittest, in tournaments of `size` drawn with replacement.

    They do not depend on the fitness, so they can be drawn before it is known.
    """
    # The least of `size` uniform draws, by inverting its distribution.
    least = 1 - (1 - uniform(generator, *shape)) ** (1 / size)
    return (least * individuals).long().clamp_(max=individuals - 1)


def tournament_selection(fitness: Tensor, count: int, generator: Generator, size: int) -> Tensor:
    """Indices, each the fittest of `size` drawn with replacement."""
    ranks = tournament_ranks(fitness.shape[-1], size, generator, *fitness.shape[:-1], count)
    return comparable(fitness).argsort(dim=-1, descending=True, stable=True).gather(-1, ranks)


def with_probability(bits: Tensor, probability: float | Tensor, generator: Generator) -> Tensor:
    """Keep each row of `bits` with `probability`, and otherwise clear it."""
    return bits * (uniform(generator, *bits.shape[:-1]) < probability).unsqueeze(-1)


def exchange_bits(parents: Tensor, bits: Tensor) -> Tensor:
    """Pair row i with the row half the population on, and swap the bits set in row i of `bits`."""
    first, second = parents.chunk(2, -2)
    difference = (first ^ second).bitwise_and_(bits)
    return torch.cat([first ^ difference, second ^ difference], -2)


def block_crossover(
    parents: Tensor, block_size: int, probability: float, generator: Generator
) -> Tensor:
    """Two children a pair, each block of genes whole from either parent. Size 1 is uniform."""
    *leading, individuals, genes = parents.shape
    swapped = uniform(generator, *leading, individuals // 2, -(-genes // block_size)) < 0.5
    all_bits = -swapped.repeat_interleave(block_size, -1)[..., :genes].to(parents.dtype)
    return exchange_bits(parents, with_probability(all_bits, probability, generator))


def random_genomes(choices: Tensor, count: int, generator: Generator) -> Tensor:
    """Gene i is uniform on 0 .. choices[i] - 1."""
    return (uniform(generator, count, len(choices)) * choices).long()


def categorical_mutation(
    genomes: Tensor, choices: Tensor, probability: float | Tensor, generator: Generator
) -> Tensor:
    """With `probability`, give each gene one of its other legal values."""
    mutated = uniform(generator, *genomes.shape) < probability
    offsets = 1 + (uniform(generator, *genomes.shape) * (choices - 1)).long()
    return (genomes + offsets * mutated) % choices


def creep_mutation(
    genomes: Tensor, choices: Tensor, probability: float | Tensor, generator: Generator
) -> Tensor:
    """With `probability`, move each gene one or two values up or down, within its range."""
    mutated = uniform(generator, *genomes.shape) < probability
    steps = torch.tensor([-2, -1, -1, 1, 1, 2])[(6 * uniform(generator, *genomes.shape)).long()]
    return (genomes + steps * mutated).clamp(min=0).minimum(choices - 1)
