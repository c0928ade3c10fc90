"""Tune a retrained network's last layer for macro-F1, on digits of which five are rare."""

import tempfile
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from evo_nas.config.schema import DataConfig, RetrainConfig, TrainerConfig
from evo_nas.neuroevolution import evolve_weights
from evo_nas.stages.retrain import retrain

ARCHITECTURE = Path(__file__).parents[2] / "docs" / "cifar10" / "architecture.json"


def macro_f1(layer: nn.Linear, features: Tensor, labels: Tensor) -> Tensor:
    classes = torch.arange(layer.out_features)
    said, true = layer(features).argmax(1, keepdim=True) == classes, labels[:, None] == classes
    return (2 * (said & true).sum(0) / (said.sum(0) + true.sum(0))).mean()


def measure(seed: int) -> tuple[float, float]:
    digits, random = load_digits(), np.random.default_rng(seed)
    images, labels = digits.images[:, None].astype(np.float32) / 16, digits.target
    train, tune, test = np.split(random.permutation(len(labels)), 3)
    rare = [train[labels[train] == digit][:5] for digit in range(5, 10)]
    train = np.concatenate([train[labels[train] < 5], *rare])
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        np.savez(f"{folder}/digits.npz", x_train=images[train], y_train=labels[train])
        config = RetrainConfig(
            f"{folder}/run",
            seed=seed,
            architecture=str(ARCHITECTURE),
            data=DataConfig("npz", f"{folder}/digits.npz"),
            trainer=TrainerConfig(enable_progress_bar=False),
        )
        network = retrain(config).classifier.network

    layer, network.classifier = network.classifier, nn.Identity()
    with torch.no_grad():
        features, labels = network(torch.from_numpy(images)), torch.from_numpy(labels)
    on_tune, on_test = (
        partial(macro_f1, features=features[rows], labels=labels[rows]) for rows in (tune, test)
    )
    before = on_test(layer).item()
    evolve_weights(layer, on_tune, vmap=True, seed=seed, progress=False)
    return before, on_test(layer).item()


if __name__ == "__main__":
    for seed in range(3):
        print("Macro-F1 on unseen images: {:.3f} before, {:.3f} after".format(*measure(seed)))
