"""A finished search as figures and files: scores.csv, and the Pareto front."""

import json
import math
from pathlib import Path
from typing import Any

from evo_nas import storage
from evo_nas.evolution.pareto import pareto_front
from evo_nas.search.callback import GeneticSearch
from evo_nas.spaces.architecture import front_measure

# Any other kind is the name of one of the space's simple rules.
ORDINARY_KINDS = ("population", "founder", "random", "small", "largest")


def search_metrics(search: GeneticSearch) -> dict[str, float]:
    standings = search.standings
    assert standings
    winner, largest = (
        standings.accuracy([standings.winner, search.judge.largest]).nan_to_num().tolist()
    )
    randoms = standings.accuracy(search.randoms).nan_to_num()
    metrics = {
        "fitness": standings.fitness[list(standings.kinds).index(standings.winner)].item(),
        "supernet_accuracy": winner,
        "largest_supernet_accuracy": largest,
        "random_supernet_accuracy": randoms.mean().item(),
        "random_supernet_accuracy_std": randoms.std(correction=len(randoms) > 1).item(),
        "generations": search.generations,
        "learned": int(standings.learned),
        **search.candidates.amounts(search.best, measured=True),
    }
    return {name: round(value, 6) for name, value in metrics.items()}


def verdict(search: GeneticSearch, metrics: dict[str, float]) -> str:
    size = f"{metrics['params']:,} parameters and {metrics['macs']:,} multiply-adds"
    if not metrics["learned"]:
        return (
            "The search learned nothing: no candidate beat always guessing the commonest class, so "
            f"there is no winner. architecture.json is the largest allowed network, of {size}. "
            "Allow more time, or check the labels and data.size."
        )
    if (
        search.standings
        and search.standings.raced
        and search.candidates.space.tactics.front_from_race
    ):
        raced, kinds = (
            search.standings.raced,
            search.standings.kinds | {search.standings.winner: "winner"},
        )
        named = {
            kinds[genes]: note[0]
            for genes, note in raced.items()
            if kinds[genes] not in ORDINARY_KINDS
        }
        figures = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in named.items())
        return f"Winner: {size}.\nValidation accuracy after the same short fine-tuning: {figures}."
    is_largest = search.best == search.candidates.architecture(search.judge.largest)
    return (
        f"Winner: {'the largest allowed network, with ' * is_largest}{size}.\n"
        f"Validation accuracy with shared weights: winner {metrics['supernet_accuracy']:.1%}, "
        f"largest allowed {metrics['largest_supernet_accuracy']:.1%}, {len(search.randoms)} random "
        f"{metrics['random_supernet_accuracy']:.1%} "
        f"+/- {metrics['random_supernet_accuracy_std']:.1%}.\n"
        "These supernet estimates underrate large networks, so the winner need not lead them. "
        "For trained results, evo-nas compare retrains all three."
    )


def write_scores(folder: Path, search: GeneticSearch) -> None:
    """scores.csv, and in pareto/ an architecture for each point of the front."""
    candidates, standings = search.candidates, search.standings
    assert standings
    architectures = [*map(candidates.architecture, standings.kinds)]
    scores = search.judge.plain(standings.scores).tolist()
    rows: list[dict[str, Any]] = []
    for index, (genes, kind) in enumerate(standings.kinds.items()):
        architecture = architectures[index]
        genotype, timed = architecture.to_json()["genotype"], candidates.latencies.has(architecture)
        raced, amounts = standings.raced.get(genes), candidates.amounts(architecture, timed)
        if raced and candidates.space.tactics.quick_timing:
            amounts["latency_ms"], timed = candidates.latencies.measure(architecture), True
        rows.append(
            {
                "kind": kind,
                "winner": int(genes == standings.winner),
                **amounts,
                "supernet_accuracy": round(standings.scores.accuracy[index].item(), 6),
                "score": scores[index],
                "fitness": standings.fitness[index].item(),
                "raced_accuracy": round(raced[0], 6) if raced else "",
                "raced_score": raced[1] if raced else "",
                "pareto": "",
                "genotype": genotype if isinstance(genotype, str) else json.dumps(genotype),
            }
        )
        if candidates.space.tactics.front_from_race and standings.raced:
            scores[index] = raced[1] if raced else math.nan
        if candidates.share_taken(architecture, timed) > 1:
            scores[index] = math.nan
    for earlier in (folder / "pareto").glob("point_*.json"):
        earlier.unlink()
    costs = [row[front_measure(candidates.limits)] for row in rows]
    for number, index in enumerate(pareto_front(costs, scores), 1):
        rows[index]["pareto"] = f"point_{number:02}.json"
        architectures[index].save(folder / "pareto" / rows[index]["pareto"])
    columns = {name: "" for row in sorted(rows, key=len, reverse=True) for name in row}
    storage.write_csv(folder / "scores.csv", [columns | row for row in rows])
