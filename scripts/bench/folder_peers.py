"""torchvision's networks, trained from scratch on the split and augmentation of an `evo-nas run`.

Each trains with AdamW for a set processor time: by default, that of two cores for ten minutes.
Its rate rises for 5% of that time, and then falls to zero.
Latencies are taken in turns in one process, through the code that evo-nas uses for its own.
"""

import argparse
import math
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torchvision.transforms import Normalize

from evo_nas import storage
from evo_nas.config import saved
from evo_nas.config.schema import PipelineConfig
from evo_nas.data.datamodule import ImageDataModule, OrderedBatches
from evo_nas.spaces.runtime import latency_ms
from evo_nas.stages.fitting import regularisers
from evo_nas.stages.images import load_splits
from evo_nas.stages.plan import read_plan

LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.05


def train(model: nn.Module, data: ImageDataModule, seconds: float, smoothing: float) -> int:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    started, step = time.process_time(), 0
    while (share := (time.process_time() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(share / 0.05, (1 - share) / 0.95)
        images, labels = data.training_batch(step)
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels, label_smoothing=smoothing).backward()
        optimizer.step()
        step += 1
    return step


def to_onnx(model: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.rand(1, *shape),), f"{folder}/model.onnx", dynamo=False)
        return onnx.load(f"{folder}/model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of an evo-nas run")
    parser.add_argument("--core-minutes", type=float, default=20)
    parser.add_argument("--networks", nargs="+", default=["resnet18", "mobilenet_v3_small"])
    options = parser.parse_args()

    config = saved.load(PipelineConfig, str(options.run))
    splits, recipe = load_splits(config.data), config.recipe
    # A run of 30 passes or more has its regularisers at full strength.
    cutout = regularisers(math.inf)["recipe.cutout"] if recipe.cutout is None else recipe.cutout
    augmentation = {"shift": recipe.shift, "flip": config.data.flips, "cutout": cutout}
    data = ImageDataModule(splits.train, batch_size=recipe.batch_size, **augmentation)
    rows, models = {}, {}
    for name in options.networks:
        torch.manual_seed(config.seed)
        network = getattr(torchvision.models, name)(num_classes=len(splits.classes))
        model = nn.Sequential(Normalize(data.mean, data.std), network)
        model.to(memory_format=torch.channels_last)
        steps = train(model, data, 60 * options.core_minutes, recipe.label_smoothing)
        with torch.no_grad():
            batches = OrderedBatches(splits.test, 100, torch.device("cpu"))
            correct = sum(int((model.eval()(x).argmax(1) == y).sum()) for x, y in batches)
        rows[name] = correct / len(splits.test), sum(w.numel() for w in model.parameters()), steps
        print(name, rows[name], flush=True)
        models[name] = to_onnx(network, splits.train.shape)

    ours, plan = storage.read_metrics(options.run), read_plan(options.run, "retrain")
    assert plan and plan.applied_to(config).recipe.cutout == cutout
    rows["evo_nas"] = ours["test_accuracy"], ours["params"], sum(plan.steps_per_epoch)
    models["evo_nas"] = onnx.load(options.run / "model.onnx")
    turns = [{name: latency_ms(model, 0.5) for name, model in models.items()} for _ in range(5)]
    print("| Network | Test accuracy | Parameters | Latency, ms | Passes |\n" + "|---" * 5 + "|")
    for name, (accuracy, params, steps) in rows.items():
        latency = statistics.median(turn[name] for turn in turns)
        passes = steps / data.batches_per_pass
        print(f"| {name} | {accuracy:.1%} | {params:,} | {latency:.2f} | {passes:.0f} |")


if __name__ == "__main__":
    main()
