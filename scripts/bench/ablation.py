"""Draw the paper's ablation from a sweep over ga.population_size and ga.mutation_probability."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from evo_nas.config import saved
from evo_nas.config.schema import SearchConfig

FACTORS = {"population_size": "Population size", "mutation_probability": "Mutation probability"}
MEASURE = "best_accuracy/whole_validation"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("figure", type=Path)
    options = parser.parse_args()

    jobs = []
    for path in sorted(options.sweep.glob("*/history.csv")):
        ga = saved.load(SearchConfig, str(path.parent)).ga
        jobs.append(pd.read_csv(path).assign(**{name: getattr(ga, name) for name in FACTORS}))
    rows = pd.concat(jobs)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (name, title) in zip(panels, FACTORS.items(), strict=True):
        for value, group in rows.groupby(name):
            curve = (100 * group[MEASURE]).groupby(group["epoch"].to_numpy()).agg(["mean", "sem"])
            axes.plot(curve["mean"], label=f"{value:g}")
            axes.fill_between(
                curve.index, *(curve["mean"] + s * curve["sem"] for s in (-1, 1)), alpha=0.2
            )
            print(f"{name}={value:g}: {curve['mean'].iloc[-1]:.1f} +/- {curve['sem'].iloc[-1]:.1f}")
        axes.set_xlabel("Epoch")
        axes.legend(title=title, frameon=False)
    panels[0].set_ylabel("Best child's validation accuracy, %")
    figure.savefig(options.figure, dpi=110)


if __name__ == "__main__":
    main()
