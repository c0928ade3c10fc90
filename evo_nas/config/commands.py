"""The commands, and their help."""

import json
from dataclasses import dataclass

from evo_nas.config.fields import walk
from evo_nas.config.schema import (
    IN_MEMORY,
    CommandConfig,
    CompareConfig,
    EvaluateConfig,
    EvolveConfig,
    ExportConfig,
    FeaturesConfig,
    PipelineConfig,
    PredictConfig,
    RetrainConfig,
    SearchConfig,
)


@dataclass(frozen=True)
class Command:
    schema: type[CommandConfig]
    summary: str
    examples: tuple[str, ...]


COMMANDS = {
    "run": Command(
        PipelineConfig,
        "Search, retrain, export and report: from images to model.onnx.",
        (
            "data=folder data.path=~/photos budget=30m out=photos_run",
            "data=folder data.path=~/photos budget=2h limits.params=200000 data.flip=true",
            "resume=true out=photos_run",
        ),
    ),
    "search": Command(
        SearchConfig,
        "Train a supernet, evolve its cells, and write architecture.json.",
        (
            "out=outputs/search",
            "data=npz data.path=images.npz budget=10m limits.latency_ms=0.5",
            "data=cifar10 space=nasbench201 plan=outputs/search/plan.json",
            "experiment=paper_cifar10",
            "resume=true out=outputs/search",
        ),
    ),
    "retrain": Command(
        RetrainConfig,
        "Train an architecture, or go on from a model; test it once, and write model.pt.",
        (
            "architecture=outputs/search/architecture.json out=outputs/retrain",
            "architecture=architecture.json data=cifar10 budget=1h",
            "model=photos_run data.path=~/more_photos recall.target=0.98 recall.normal=good",
            "architecture=architecture.json --multirun seed=1,2,3",
        ),
    ),
    "compare": Command(
        CompareConfig,
        "Retrain an architecture beside the largest and random ones of its size.",
        (
            "architecture=outputs/search/architecture.json",
            "architecture=architecture.json data=cifar10 randoms=8 budget=2h",
        ),
    ),
    "export": Command(
        ExportConfig,
        "Write a retrained model as model.onnx, and check it against torch.",
        ("model=outputs/retrain", "model=model.pt out=release"),
    ),
    "predict": Command(
        PredictConfig,
        "Label an image or a folder of them, and write predictions.csv.",
        ("model=photos_run input=~/new_photos", "model=model.pt input=cat.jpg out=labels"),
    ),
    "evaluate": Command(
        EvaluateConfig,
        "Score a model on labelled images that it has not seen, and write a report.",
        (
            "model=photos_run data=folder data.path=~/next_week",
            "model=model.pt data=npz data.path=new.npz report.photos=false out=scores",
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
    return "\n".join(
        [*lines, "", "evo-nas COMMAND --help lists its settings, and --version the release."]
    )


def command_help(name: str) -> str:
    command = COMMANDS[name]
    lines = [f"usage: evo-nas {name} [KEY=VALUE ...]", "", command.summary, "", "Examples:"]
    lines += [f"  evo-nas {name} {example}" for example in command.examples]
    lines += ["", "Settings, with their defaults:"]
    for key, value, entry in walk(command.schema()):
        shown = value if isinstance(value, str) else json.dumps(value)
        allowed = entry.metadata["allowed"]
        typed = (
            [str(each) for each in allowed if each != IN_MEMORY] if type(allowed) is tuple else []
        )
        choices = f" ({', '.join(typed)})" if typed else ""
        lines.append(f"  {f'{key}={shown}':<37} {entry.metadata['meaning']}{choices}")
    return "\n".join([*lines, "", "Hydra's flags also work: --multirun, --cfg job, --config-dir."])
