"""The model.pt of `evo-nas features`: fitted layers, and the preprocessing in front of them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from evo_nas import storage
from evo_nas.data.rows import ImageEncoder
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.edl.rbm import RBM
from evo_nas.edl.transformer import EDL


@dataclass(frozen=True)
class FeatureModel:
    """`target` is the name that a table's label column had in training."""

    edl: EDL
    encoder: ImageEncoder | TableEncoder
    target: str | None

    def save(self, path: Path) -> None:
        content = {
            "layers": [list(layer) for layer in self.edl.layers_],
            "low": torch.from_numpy(self.edl.low_),
            "span": torch.from_numpy(self.edl.span_),
            "target": self.target,
        }
        if isinstance(self.encoder, ImageEncoder):
            storage.save_tensors(path, "edl", {**content, "images": asdict(self.encoder)})
        else:
            storage.save_tensors(path, "edl", {**content, "table": self.encoder.to_builtins()})

    @classmethod
    def load(cls, path: str | Path) -> FeatureModel:
        saved, edl = storage.load_tensors(Path(path), "edl"), EDL()
        edl.layers_ = [RBM(*layer) for layer in saved["layers"]]
        edl.low_, edl.span_ = saved["low"].numpy(), saved["span"].numpy()
        edl.n_features_in_, edl.widths = len(edl.low_), edl.widths_
        if "images" in saved:
            return cls(edl, ImageEncoder(**saved["images"]), saved["target"])
        return cls(edl, TableEncoder.from_builtins(saved["table"]), saved["target"])
