"""Search a benchmark's space on real CIFAR-10 images, and then look the winner up in its table.

Other arguments are settings of `evo-nas search`, such as budget=10m or limits.params=600000.
Kendall's tau is against true test accuracy, over random networks that are within the limit.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
import yaml
from scipy.stats import kendalltau
from truth import read_table

from evo_nas import api

NETWORKS, IMAGES = 150, 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="of NAS-Bench-201 or NAS-Bench-Macro")
    parser.add_argument("images", type=Path, help="CIFAR-10, as an .npz file")
    options, words = parser.parse_known_args()

    settings = {key: yaml.safe_load(value) for key, value in (w.split("=", 1) for w in words)}
    free, table = read_table(options.table)
    with redirect_stdout(sys.stderr):
        found = api.search(
            options.images, space=free.space, settings=settings | {"data.flip": True}
        )
    search, candidates = found.search, found.search.candidates
    table = table[table["genes"].notna()]
    table = table[[*map(candidates.fits, table["genes"])]]
    costs = {
        "params": [*map(candidates.params, table["genes"])],
        "macs": [candidates.architecture(genes).cost()["macs"] for genes in table["genes"]],
        "capacity": [*map(candidates.capacity, table["genes"])],
    }
    table, truth = table.assign(**costs), table["test_accuracy"]

    sample = table.sample(NETWORKS, random_state=0)
    genes = list(sample["genes"])
    scores = search.judge.score(found.supernet, genes, search.validation, torch.arange(IMAGES))
    rankings = {
        "fitness": search.judge.fitness(genes, scores),
        "supernet": search.judge.plain(scores),
    }
    rankings |= {name: sample[name] for name in costs}

    def true_accuracy(genes: tuple[int, ...]) -> float:
        return truth[candidates.architecture(genes).to_json()["genotype"]]

    accuracy = true_accuracy(search.standings.winner)
    result = {
        "space": free.space.name,
        "settings": words,
        "threads": torch.get_num_threads(),
        "seconds": found.metrics["seconds"],
        "supernet": found.supernet.layout.describe(),
        "winner": found.architecture.to_json()["genotype"],
        "true_accuracy": accuracy,
        "share_better": round((truth > accuracy).mean(), 4),
        "top_1_percent_from": round(truth.quantile(0.99), 2),
        "before_the_race": true_accuracy(search.members[0]),
        **{f"most_{n}": round(truth[table[n] == table[n].max()].mean(), 2) for n in costs},
        **{
            f"tau_{name}": round(kendalltau(values, sample["test_accuracy"]).statistic, 3)
            for name, values in rankings.items()
        },
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
