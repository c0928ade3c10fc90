"""The commands, and their help."""

import json
from dataclasses import dataclass

from evo_nas.config.fields import walk
from evo_nas.config.schema import (
    EvolveConfig,
    FeaturesConfig,
    RetrainConfig,
    RunConfig,
    SearchConfig,
)


@dataclass(frozen=True)
class Command:
    schema: type[RunConfig]
    summary: str
    examples: tuple[str, ...]


COMMANDS = {
    "search": Command(
        SearchConfig,
        "Train a supernet, evolve its cells, and write architecture.json.",
        (
            "out=outputs/search",
            "data=npz data.path=images.npz ga.population_size=40",
            "experiment=paper_cifar10",
            "resume=true out=outputs/search",
        ),
    ),
    "retrain": Command(
        RetrainConfig,
        "Train an architecture from scratch, test it once, and write model.pt.",
        (
            "architecture=outputs/search/architecture.json",
            "architecture=architecture.json data=cifar10 trainer.max_epochs=100",
            "architecture=architecture.json --multirun seed=1,2,3",
        ),
    ),
    "evolve": Command(
        EvolveConfig,
        "Evolve the weights of a small network, for parity or a table.",
        (
            "algorithm=heuristic runs=100",
            "task=parity parity_bits=4",
            "data=table data.path=wine.csv data.target=quality",
        ),
    ),
    "features": Command(
        FeaturesConfig,
        "Extract features from images or a table with EDL, and write features.csv.",
        (
            "data=mnist widths=[150,100,50] out=outputs/features",
            "data=table data.path=flows.csv data.target=label data.drop=id,date precision=0.9",
            "model=outputs/features data=npz data.path=new.npz",
        ),
    ),
}


def general_help() -> str:
    lines = ["usage: evo-nas COMMAND [KEY=VALUE ...]", "", "Commands:"]
    lines += [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    lines += ["", "Examples:"]
    lines += [f"  evo-nas {name} {command.examples[0]}" for name, command in COMMANDS.items()]
    return "\n".join([*lines, "", "evo-nas COMMAND --help lists a command's settings."])


def command_help(name: str) -> str:
    command = COMMANDS[name]
    lines = [f"usage: evo-nas {name} [KEY=VALUE ...]", "", command.summary, "", "Examples:"]
    lines += [f"  evo-nas {name} {example}" for example in command.examples]
    lines += ["", "Settings, with their defaults:"]
    for key, value, entry in walk(command.schema()):
        shown = value if isinstance(value, str) else json.dumps(value)
        allowed = entry.metadata["allowed"]
        choices = f" ({', '.join(map(str, allowed))})" if isinstance(allowed, tuple) else ""
        lines.append(f"  {f'{key}={shown}':<37} {entry.metadata['meaning']}{choices}")
    return "\n".join([*lines, "", "Hydra's flags also work: --multirun, --cfg job, --config-dir."])
