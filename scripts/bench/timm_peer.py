"""The peers of `space=pretrained`: plain timm fine-tuning, and a linear probe.

Images are uint8 (N, C, H, W), grey or colour, and are squeezed to `side` x `side`.
"""

import math
import time
from typing import NamedTuple

import timm
import torch
from onnx import ModelProto
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2

BATCH, BACKBONE_RATE, HEAD_RATE = 32, 3e-4, 3e-3

type Labelled = tuple[Tensor, Tensor]


class Result(NamedTuple):
    accuracy: float
    balanced_accuracy: float
    params: int
    onnx: ModelProto
    epochs: float


class Peer(nn.Module):
    """Takes images in [0, 1], as our models do."""

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__()
        self.network = timm.create_model(backbone, pretrained=True, num_classes=classes)
        for name in "mean", "std":
            self.register_buffer(
                name, torch.tensor(self.network.pretrained_cfg[name])[:, None, None]
            )
        self.to(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> Tensor:
        maps = self.network.forward_features((images - self.mean) / self.std)
        return self.network.forward_head(maps, pre_logits=True)

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.std)


def _floats(images: Tensor) -> Tensor:
    return (images / 255).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def _apply(function, images: Tensor, side: int) -> Tensor:
    resize = v2.Resize((side, side))
    return torch.cat([function(_floats(resize(batch))) for batch in images.split(BATCH)])


def _result(peer: Peer, side: int, test: Labelled, epochs: float) -> Result:
    images, labels = test
    predictions = _apply(peer.eval(), images, side).argmax(1)
    program = torch.onnx.export(
        peer,
        (torch.zeros(2, images.shape[1], side, side),),
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    return Result(
        accuracy_score(labels, predictions),
        balanced_accuracy_score(labels, predictions),
        sum(weight.numel() for weight in peer.parameters()),
        program.model_proto,
        epochs,
    )


def linear_probe(
    backbone: str, side: int, train: Labelled, test: Labelled, *, balanced: bool = False
) -> Result:
    """Logistic regression on the frozen features. It has no draws, and so no seed."""
    images, labels = train
    peer = Peer(backbone, int(labels.max()) + 1).eval()
    regression = LogisticRegression(max_iter=500, class_weight="balanced" if balanced else None)
    regression.fit(_apply(peer.features, images, side), labels)
    head = peer.network.get_classifier()
    with torch.no_grad():
        # With two classes, scikit-learn gives the second's row alone.
        for weight, fitted in (head.weight, regression.coef_), (head.bias, regression.intercept_):
            weight.zero_()[-len(fitted) :] = torch.from_numpy(fitted)
    return _result(peer, side, test, 1)


def fine_tune(
    backbone: str,
    side: int,
    train: Labelled,
    test: Labelled,
    *,
    seconds: float = math.inf,
    epochs: float = math.inf,
    seed: int = 0,
    balanced: bool = False,
    flip: bool = True,
) -> Result:
    """AdamW with warm-up and cosine decay, until `seconds` or `epochs` are spent."""
    if seconds == epochs == math.inf:
        raise ValueError("give seconds or epochs")
    started = time.perf_counter()
    torch.manual_seed(seed)
    images, labels = train
    peer = Peer(backbone, int(labels.max()) + 1).train()
    head = peer.network.get_classifier()
    # timm's MobileNets start a head of few classes with large weights, which wrecks early steps.
    nn.init.zeros_(head.weight)
    body = [weight for weight in peer.parameters() if weight not in set(head.parameters())]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": head.parameters()}], fused=True)
    aspect = images.shape[3] / images.shape[2]
    crop = v2.RandomResizedCrop(side, scale=(0.5, 1), ratio=(aspect * 3 / 4, aspect * 4 / 3))
    augment = v2.Compose([crop, v2.RandomHorizontalFlip(0.5 * flip)])
    chances = 1 / labels.bincount()[labels] if balanced else torch.ones(len(labels))
    seen, rows = 0, torch.empty(0, dtype=torch.long)
    while (done := max(seen / len(labels) / epochs, (time.perf_counter() - started) / seconds)) < 1:
        if len(rows) < BATCH:
            rows = torch.multinomial(chances, len(labels), replacement=balanced)
        batch, rows = rows[:BATCH], rows[BATCH:]
        share = min(done / 0.1, (1 + math.cos(math.pi * done)) / 2)
        for group, rate in zip(optimizer.param_groups, (BACKBONE_RATE, HEAD_RATE), strict=True):
            group["lr"] = rate * share
        logits = peer(_floats(torch.stack([augment(image) for image in images[batch]])))
        optimizer.zero_grad()
        F.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
        optimizer.step()
        seen += len(batch)
    return _result(peer, side, test, seen / len(labels))
