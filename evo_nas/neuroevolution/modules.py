"""Evolving the parameters of any small module against any fitness function."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.errors import InputError
from evo_nas.neuroevolution.algorithms import ALGORITHMS, Algorithm
from evo_nas.neuroevolution.coding import Coding
from evo_nas.neuroevolution.evolution import Evolution, Problem
from evo_nas.neuroevolution.generation import Objective
from evo_nas.neuroevolution.watching import run_watched

# The default coding reaches this many times the largest weight, and at least this far.
_HEADROOM = 32.0


class _Scored(nn.Module):
    """Lets `functional_call` swap the module's weights for the length of a fitness call."""

    def __init__(self, module: nn.Module, fitness: Callable[[Any], Any]) -> None:
        super().__init__()
        self.module = module
        # In a list, so that a fitness which is a module lends no parameters.
        self._fitness = [fitness]

    def forward(self) -> Any:
        return self._fitness[0](self.module)


def _unflatten(vector: Tensor, like: dict[str, nn.Parameter]) -> dict[str, Tensor]:
    parts = vector.split([weight.numel() for weight in like.values()])
    return {
        name: part.view_as(weight).to(weight.dtype)
        for (name, weight), part in zip(like.items(), parts, strict=True)
    }


def _objective(scored: _Scored, evolved: dict[str, nn.Parameter], vmap: bool) -> Objective:
    def error(vector: Tensor) -> Tensor:
        fitness = torch.func.functional_call(scored, _unflatten(vector, evolved))
        fitness = torch.as_tensor(fitness, dtype=vector.dtype, device=vector.device)
        if fitness.numel() != 1:
            raise InputError(f"fitness must return one number, not shape {tuple(fitness.shape)}")
        return -fitness.reshape(())

    if vmap:
        return torch.vmap(error, randomness="same")
    return lambda vectors: torch.stack([error(vector) for vector in vectors])


def evolve_weights[Module: nn.Module](
    module: Module,
    fitness: Callable[[Module], Tensor | float],
    *,
    generations: int = 1000,
    target: float = math.inf,
    population_size: int = 20,
    algorithm: str | Algorithm = "improved",
    coding: Coding | None = None,
    spread: float | None = None,
    vmap: bool = False,
    seed: int = 0,
    progress: bool = True,
    log_dir: str | Path | None = None,
) -> Module:
    """Maximise `fitness(module)` over the parameters that require a gradient, in place.

    The first population lies within `spread` of the present weights, by default a tenth of the
    largest. The search stops early once the fitness is above `target`. The module is scored in
    evaluation mode, and keeps its own weights if no better ones are found.

    `fitness` is called once for each member. With `vmap` it is run on the whole population at once,
    by `torch.vmap`, which is much faster but allows no NumPy, `.item()` or branch on a tensor.
    """
    if isinstance(algorithm, str):
        if algorithm not in ALGORITHMS:
            raise InputError(f"algorithm {algorithm!r} is not one of {', '.join(ALGORITHMS)}")
        algorithm = ALGORITHMS[algorithm]
    scored = _Scored(module, fitness)
    evolved = {name: weight for name, weight in scored.named_parameters() if weight.requires_grad}
    if not evolved:
        raise InputError("the module has no parameter with requires_grad=True to evolve")
    start = torch.cat([weight.detach().flatten() for weight in evolved.values()])
    start = start.to(torch.promote_types(start.dtype, torch.float32))
    largest = start.abs().max().item()
    if not math.isfinite(largest):
        raise InputError("the module has a NaN or infinite weight")

    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            spread = (largest or 1) / 10 if spread is None else spread
            objective = _objective(scored, evolved, vmap)
            evolution = Evolution(
                Problem(objective, start, spread, include_start=True),
                algorithm,
                coding or Coding(limit=_HEADROOM * max(largest, 1)),
                runs=1,
                population_size=population_size,
                max_generations=generations,
                target_error=-target,
                seed=seed,
            )
            run_watched(evolution, progress=progress, log_dir=Path(log_dir) if log_dir else None)
            # Coding rounds the present weights, so they may still be better than any found.
            if not objective(start[None]) <= evolution.results["error"]:
                for name, weight in _unflatten(evolution.best_weights(), evolved).items():
                    evolved[name].copy_(weight)
    finally:
        for part, training in modes.items():
            part.training = training
    return module
