"""The share of a search's time that is spent outside training steps and scoring.

The arguments are those of `evo-nas search`. The clock starts before the imports, and the final
round's steps and scoring count as such.
"""

import sys
import time
from collections import Counter
from typing import Any


def main() -> None:
    started, spent = time.perf_counter(), Counter[str]()
    from evo_nas import cli
    from evo_nas.search import fitness
    from evo_nas.stages import search
    from evo_nas.training.checkpoints import EpochCheckpoint
    from evo_nas.training.module import TrainingModule
    from evo_nas.training.steps import Stepper

    spent["Imports"] = time.perf_counter() - started

    def count(owner: Any, name: str, part: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            before = time.perf_counter()
            result = function(*arguments)
            spent[part] += time.perf_counter() - before
            return result

        setattr(owner, name, timed)

    count(fitness, "score_children", "Scoring")
    count(search, "_first_plan", "Planning")
    plan = search._first_plan

    def plan_and_then_count_steps(*arguments: Any) -> Any:
        result = plan(*arguments)
        count(Stepper, "step", "Steps")
        return result

    search._first_plan = plan_and_then_count_steps
    count(EpochCheckpoint, "on_train_epoch_end", "Checkpoints")
    end_epoch = TrainingModule.on_train_epoch_end

    def count_epoch(module: TrainingModule) -> None:
        spent["Steps"] += module.epoch_seconds
        end_epoch(module)

    TrainingModule.on_train_epoch_end = count_epoch
    cli.main(["search", *sys.argv[1:]])

    seconds = time.perf_counter() - started
    spent["The rest"] = seconds - spent.total()
    print(*(f"{part}: {each:.1f} s" for part, each in spent.most_common()), sep="\n")
    outside = 1 - (spent["Steps"] + spent["Scoring"]) / seconds
    print(f"Outside steps and scoring: {outside:.1%} of {seconds:.0f} s")


if __name__ == "__main__":
    main()
