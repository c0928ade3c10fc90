"""NNI 3.0's ENAS supernet, driven directly. Its experiment manager is never started."""

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from evo_nas import hardware
from evo_nas.spaces.blocks import CELL_INPUTS, BlockGenotype


class NNISupernet:
    def __init__(self, channels: int, side: int, device: str, channels_last: bool) -> None:
        warnings.filterwarnings("ignore", module="nni")
        from nni.nas.hub.pytorch import ENAS
        from nni.nas.oneshot.pytorch.supermodule.base import BaseSuperNetModule
        from nni.nas.strategy import RandomOneShot

        self.side, self.device = side, torch.device(device)
        self.precision = hardware.choose_precision("auto", self.device)
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        model = RandomOneShot().mutate_model(ENAS(width=channels, num_cells=8))
        self.model = model.to(self.device, memory_format=self.layout)
        self.choosers = [m for m in self.model.modules() if isinstance(m, BaseSuperNetModule)]
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), 0.1, 0.9, weight_decay=1e-4, nesterov=True, foreach=True
        )

    def _select(self, genotype: BlockGenotype) -> None:
        memo: dict[str, Any] = {}
        for name, cell in zip(("normal", "reduce"), genotype, strict=True):
            for node, block in enumerate(cell, CELL_INPUTS):
                for index, (source, op) in enumerate(block):
                    memo[f"{name}/op_{node}_{index}"] = op
                    memo[f"{name}/input_{node}_{index}"] = [source]
        for module in self.choosers:
            drawn = module.resample(memo=memo)
            assert not drawn, f"NNI chose {drawn} by itself"

    def _loss_on(self, size: int) -> Callable[[], torch.Tensor]:
        images = torch.randn(size, 3, self.side, self.side, device=self.device)
        images = images.contiguous(memory_format=self.layout)
        labels = torch.arange(size, device=self.device) % 10

        def loss() -> torch.Tensor:
            with hardware.autocast(self.device, self.precision):
                return F.cross_entropy(self.model(images), labels)

        return loss

    def training_rate(self, genotypes: list[BlockGenotype], batch_size: int) -> float:
        loss, started = self._loss_on(batch_size), time.perf_counter()
        for genotype in genotypes:
            self._select(genotype)
            self.optimizer.zero_grad()
            loss().backward()
            self.optimizer.step()
        next(self.model.parameters()).sum().item()
        return len(genotypes) * batch_size / (time.perf_counter() - started)

    @torch.no_grad()
    def scoring_rate(self, genotypes: list[BlockGenotype], images: int, batch_size: int) -> float:
        self.model.eval()
        loss, total, started = self._loss_on(batch_size), 0, time.perf_counter()
        for genotype in genotypes:
            self._select(genotype)
            total += sum(loss() for _ in range(images // batch_size))
        float(total)
        return len(genotypes) * images / (time.perf_counter() - started)

    @torch.no_grad()
    def mean_macs(self, genotypes: list[BlockGenotype]) -> float:
        counts = []
        for genotype in genotypes:
            self._select(genotype)
            with FlopCounterMode(display=False) as counter:
                self._loss_on(1)()
            counts.append(counter.get_total_flops() / 2)
        return statistics.mean(counts)
