"""`space=pretrained` beside timm's fine-tuning, on the same split. Each result is a line of JSON.

    quick    budget=1m, and linear probes
    free     no limit, and a peer that trains for the same time
    limited  a share of the latency and an eighth of the parameters of MobileNetV3-small at 128
    rules    after `limited`: its winner, the simple rules and random children, fine-tuned alike

Other arguments are settings, such as data.flip=true, which the peer follows too.
"""

import argparse
import json
import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import onnx
import pandas as pd
import timm_peer
import torch
import yaml

from evo_nas import api
from evo_nas.config import saved
from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import PipelineConfig
from evo_nas.data.datamodule import is_uneven
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.pretrained.space import LARGE, SMALL
from evo_nas.spaces.runtime import latency_ms
from evo_nas.stages.images import load_splits

PEER_EPOCHS, RULE_EPOCHS, RANDOMS = 20, 12, 3


class Bench:
    def __init__(self, options: argparse.Namespace, words: list[str]) -> None:
        pairs = (word.split("=", 1) for word in words)
        self.settings = {
            key: yaml.safe_load(value) if value[0] != "*" else value for key, value in pairs
        }
        self.settings |= {"seed": options.seed, "trainer.enable_progress_bar": False}
        self.options, source = options, {"data.name": "folder", "data.path": str(options.folder)}
        self.data = saved.build(PipelineConfig, self.settings | source).data
        splits = load_splits(self.data, progress=False, side=224)
        self.train, self.test = (
            (torch.cat([*images.chunks()]).permute(0, 3, 1, 2), images.labels)
            for images in (splits.train.joined(splits.validation), splits.test)
        )
        self.balanced = is_uneven(self.train[1])

    def show(self, name: str, accuracy: float, balanced: float, params: float, **more: Any) -> None:
        row = {"data": self.options.folder.name, "seed": self.options.seed, "model": name}
        row |= {"accuracy": round(accuracy, 4), "balanced": round(balanced, 4), "params": params}
        print(json.dumps(row | more | {"threads": torch.get_num_threads()}), flush=True)

    def show_ours(self, name: str, result: Any, **more: Any) -> None:
        figures = [
            result.metrics[key] for key in ("test_accuracy", "test_balanced_accuracy", "params")
        ]
        self.show(
            name,
            *figures,
            seconds=result.metrics["seconds"],
            input=result.classifier.input_shape,
            **more,
        )

    def ours(self, name: str, budget: str, **limits: float) -> Any:
        settings = self.settings | {f"limits.{key}": value for key, value in limits.items()}
        with redirect_stdout(sys.stderr):
            return api.run(
                self.options.folder, budget=budget, out=self.options.out / name, settings=settings
            )

    def peer(self, backbone: str, side: int, **length: Any) -> timm_peer.Result:
        alike = {"seed": self.options.seed, "balanced": self.balanced, "flip": self.data.flips}
        result = timm_peer.fine_tune(backbone, side, self.train, self.test, **length, **alike)
        self.show(f"{backbone} at {side}", *result[:3], epochs=round(result.epochs, 1))
        return result

    def quick(self) -> None:
        self.show_ours("budget=1m", self.ours("quick", "1m"))
        for side in (128, 224):
            probe = timm_peer.linear_probe(
                SMALL, side, self.train, self.test, balanced=self.balanced
            )
            self.show(f"linear probe at {side}", *probe[:3])

    def free(self) -> None:
        self.show_ours("no limit", self.ours("free", self.options.budget))
        self.peer(LARGE, self.options.peer_side, seconds=seconds_in(self.options.budget))

    def limited(self) -> None:
        peer = self.peer(SMALL, 128, epochs=PEER_EPOCHS)
        limit = self.options.share * latency_ms(peer.onnx, 3)
        result = self.ours("limited", self.options.budget, params=peer.params / 8, latency_ms=limit)
        model = onnx.load(result.folder / "model.onnx")
        share = statistics.median(latency_ms(model) / latency_ms(peer.onnx) for _ in range(9))
        self.show_ours("limited", result, latency_share=round(share, 3), limit_ms=round(limit, 4))

    def rules(self) -> None:
        folder = self.options.out / "limited" / "search"
        winner, scores = (
            Architecture.load(folder / "architecture.json"),
            pd.read_csv(folder / "scores.csv"),
        )
        rules = scores[
            scores["kind"].isin(["last blocks cut", "thinned evenly", "lower resolution"])
        ]
        rows = pd.concat(
            [
                scores.query("winner == 1").assign(kind="winner"),
                rules,
                scores.query("kind == 'random'").head(RANDOMS),
            ]
        )
        for number, row in enumerate(rows.itertuples()):
            child = Architecture(
                winner.space, winner.space.from_json(json.loads(row.genotype)), winner.layout
            )
            settings = self.settings | {"trainer.max_epochs": RULE_EPOCHS}
            with redirect_stdout(sys.stderr):
                result = api.retrain(
                    child,
                    self.options.folder,
                    out=self.options.out / f"rule{number}",
                    settings=settings,
                )
            self.show_ours(row.kind, result)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", help="between commas")
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--share", type=float, default=0.5, help="of the peer's latency")
    parser.add_argument("--peer-side", type=int, default=160, help="for `free`")
    parser.add_argument("--seed", type=int, default=0)
    options, words = parser.parse_known_args()
    bench = Bench(options, words)
    for part in options.parts.split(","):
        getattr(bench, part)()


if __name__ == "__main__":
    main()
