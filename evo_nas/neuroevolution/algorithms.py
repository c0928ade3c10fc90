"""The algorithms, as named sets of choices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Algorithm:
    """The defaults are our reading of the paper's heuristic GA. `evo-nas evolve --help` has more.

    `mutation` is "power_of_two", "bit_flip" or "srinivas_patnaik". The rate is `base_rate`, but
    no more than changes `most_mutations` weights a child, plus `rate_increment` for each
    generation without a new best. Under "srinivas_patnaik", `base_rate` is the floor.
    """

    selection: str = "roulette"
    tournament_size: int = 2
    crossover: str = "uniform"
    crossover_probability: float = 0.95
    mutation: str = "power_of_two"
    base_rate: float = 0.001
    most_mutations: float = float("inf")
    rate_increment: float = 0.005
    dynstep_interval: int = 30
    steps_per_mutation: int = 1
    reset_at_full_rate: bool = False
    restarts: bool = False


ALGORITHMS = {
    "heuristic": Algorithm(),
    "canonical": Algorithm(mutation="bit_flip", rate_increment=0.0, dynstep_interval=0),
    "adaptive": Algorithm(
        mutation="srinivas_patnaik", base_rate=0.005, rate_increment=0.0, dynstep_interval=0
    ),
    "improved": Algorithm(
        selection="tournament",
        tournament_size=4,
        base_rate=0.4,
        most_mutations=6,
        rate_increment=0.0,
        dynstep_interval=0,
        restarts=True,
    ),
}
