"""What searching ENAS's shape gains on CIFAR-10. Each result is a line of JSON.

The limits are ResNet-8's parameters and half its multiply-adds.

    run      `evo-nas run`, and the largest network that fits with that whole budget
    alike    after `run`: its winner, the largest, random ones and ResNet-8, for the same steps
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from resnet8 import ResNet8

from evo_nas import api
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.space import Task

LIMITS = {"params": 78_000, "macs": 6_250_000}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", help="between commas")
    parser.add_argument("images", type=Path, help="CIFAR-10, as an .npz file")
    parser.add_argument("out", type=Path)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--epochs", type=int, default=10, help="for `alike`")
    parser.add_argument("--randoms", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    common = {"seed": options.seed, "data.flip": True, "trainer.enable_progress_bar": False}

    def train(name: str, stage: Any, *arguments: Any, **settings: Any) -> None:
        with redirect_stdout(sys.stderr):
            result = stage(
                *arguments, options.images, out=options.out / name, settings=common | settings
            )
        row = {"model": name, "seed": options.seed, "threads": torch.get_num_threads()}
        row |= {key: result.metrics[key] for key in ("test_accuracy", "params", "macs", "seconds")}
        print(json.dumps(row | {"size": result.classifier.architecture.summary()}), flush=True)

    if "run" in options.parts:
        limits = {f"limits.{name}": cap for name, cap in LIMITS.items()}
        train("run", api.run, budget=options.budget, **limits)
    winner = Architecture.load(options.out / "run" / "architecture.json")
    allowed = Candidates(winner.space, winner.layout, LIMITS)
    largest = allowed.architecture(allowed.largest())
    if "run" in options.parts:
        train("largest with the whole budget", api.retrain, largest, budget=options.budget)
    if "alike" in options.parts:
        drawn = allowed.distinct(options.randoms, generator_for(options.seed, "rivals"))
        networks = {"winner": winner, "largest": largest}
        networks |= {f"random{n}": allowed.architecture(genes) for n, genes in enumerate(drawn, 1)}
        networks["ResNet-8"] = Architecture(ResNet8(), (0,), Task((3, 32, 32), 10))
        for name, network in networks.items():
            train(name, api.retrain, network, **{"trainer.max_epochs": options.epochs})


if __name__ == "__main__":
    main()
