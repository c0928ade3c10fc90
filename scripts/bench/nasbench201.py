"""Search NAS-Bench-201 on real CIFAR-10 images, and then look the winner up in the table.

Other arguments are settings of `evo-nas search`, such as budget=10m or limits.params=600000.
Kendall's tau is against true test accuracy, over random cells that are within the limit.
"""

import argparse
import json
from pathlib import Path
from unittest import mock

import torch
from scipy.stats import kendalltau
from truth import read_table

from evo_nas import cli
from evo_nas.stages import search as stage

CELLS, IMAGES = 200, 1000


def run_search(arguments: list[str]) -> stage.SearchResult:
    results, search = [], stage.search
    with mock.patch.object(stage, "search", lambda *a, **k: results.append(search(*a, **k))):
        cli.main(["search", "space=nasbench201", *arguments])
    return results[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="nasbench201_cifar10.csv.gz")
    parser.add_argument("images", type=Path, help="CIFAR-10, as an .npz file")
    parser.add_argument("--seed", type=int, default=0)
    options, settings = parser.parse_known_args()

    data = ["data=npz", f"data.path={options.images}", "data.flip=true"]
    found = run_search([*data, f"seed={options.seed}", *settings])
    table, search = read_table(options.table), found.search
    candidates = search.candidates
    table = table[table["genes"].notna()]
    table = table.assign(live_params=[candidates.params(genes) for genes in table["genes"]])
    table = table[[candidates.usage(genes) <= 1 for genes in table["genes"]]]

    cells = table.sample(CELLS, random_state=options.seed)
    genes = list(cells["genes"])
    scores = search.judge.score(found.supernet, genes, search.validation, torch.arange(IMAGES))
    rankings = {
        "fitness": search.judge.fitness(genes, scores),
        "supernet": search.judge.plain(scores),
        "params": cells["live_params"],
    }
    winner = found.architecture.to_json()["genotype"]
    largest = table[table["live_params"] == table["live_params"].max()]
    result = {
        "settings": settings,
        "seed": options.seed,
        "threads": torch.get_num_threads(),
        "seconds": found.metrics["seconds"],
        "winner": winner,
        "true_accuracy": table.loc[winner, "test_accuracy"],
        "size_alone": round(largest["test_accuracy"].mean(), 2),
        "random_mean": round(table["test_accuracy"].mean(), 2),
        "best": table["test_accuracy"].max(),
        **{
            f"tau_{name}": round(kendalltau(values, cells["test_accuracy"]).statistic, 3)
            for name, values in rankings.items()
        },
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
