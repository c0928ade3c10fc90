"""EDL as a scikit-learn transformer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from evo_nas import hardware
from evo_nas.edl import rbm
from evo_nas.edl.module import EDLModule
from evo_nas.edl.parameters import check_parameters
from evo_nas.edl.phases import Monitor
from evo_nas.edl.rbm import RBM
from evo_nas.edl.stacking import StackBuilder, part_size
from evo_nas.errors import InputError, TrainingError

_FLOATS = (np.float64, np.float32)
# Data with fewer columns than this has less to spare, and gets less of both in proportion.
_USUAL_INPUTS, _USUAL_WIDTHS, _USUAL_CORRUPTION = 200, (150, 100, 50), 0.5


class EDL(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Features from a stack of RBMs whose nodes were selected by fitness.

    Give `widths`, or a `precision`: the share of variance that one layer of the fewest nodes
    must restore. `evo-nas features --help` describes the other parameters. Labels are used only if
    `finetune_epochs` is above zero; floating-point ones are then regressed. Columns that leave
    [0, 1] are scaled into it by their training range, and new values are clipped to that range.

    Fitted attributes: `layers_`, `widths_`, and `low_` and `span_`, which scale each column.
    """

    def __init__(
        self,
        widths: Sequence[int] | None = None,
        *,
        precision: float | None = None,
        initial_nodes: int | None = None,
        pretrain_epochs: float = 0.25,
        selection: str = "fitness",
        mutation_steps: int = 25,
        refinement: str = "kl",
        refine_epochs: float = 0.5,
        stack_epochs: float = 1.5,
        corruption: float | None = None,
        finetune_epochs: float = 0.0,
        steps_per_epoch: int | None = 600,
        batch_size: int = 100,
        learning_rate: float = 0.1,
        momentum: float = 0.5,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.widths, self.precision, self.initial_nodes = widths, precision, initial_nodes
        self.pretrain_epochs, self.selection = pretrain_epochs, selection
        self.mutation_steps, self.refinement = mutation_steps, refinement
        self.refine_epochs, self.stack_epochs = refine_epochs, stack_epochs
        self.finetune_epochs, self.steps_per_epoch = finetune_epochs, steps_per_epoch
        self.batch_size, self.learning_rate, self.momentum = batch_size, learning_rate, momentum
        self.corruption, self.device, self.random_state = corruption, device, random_state

    def _widths(self, columns: int) -> list[int]:
        if self.widths is not None:
            return np.atleast_1d(self.widths).tolist()
        scale = min(1, columns / _USUAL_INPUTS)
        return [max(2, math.ceil(scale * width)) for width in _USUAL_WIDTHS]

    def _steps(self, epochs: float, rows: int) -> int:
        return math.ceil(epochs * (self.steps_per_epoch or max(1, rows // self.batch_size)))

    def fit(self, X: Any, y: Any = None, monitor: Monitor | None = None) -> EDL:
        check_parameters(**self.get_params())
        device, targets = hardware.choose_device(self.device), None
        if self.finetune_epochs:
            X, y = validate_data(self, X, y, dtype=_FLOATS)
            targets = _targets(y)
        else:
            X = validate_data(self, X, dtype=_FLOATS)
        low, high = X.min(0).astype(float), X.max(0).astype(float)
        inside = (low >= 0) & (high <= 1)
        self.low_ = np.where(inside, 0.0, low)
        self.span_ = np.where(inside | (high == low), 1.0, high - low)
        rows = (
            torch.from_numpy(np.require(X, requirements=["C", "W"]))
            if inside.all()
            else self._scaled(X)
        )
        widths = self._widths(X.shape[1])
        # The rows are copied once or twice in training, and so are each layer's outputs.
        needed = 3 * 4 * len(X) * (X.shape[1] + max(widths))
        rows = rows.to(device if needed < _free_memory(device) else "cpu", torch.float32)
        scale, corruption = min(1, X.shape[1] / _USUAL_INPUTS), self.corruption
        if corruption is None:
            # It trades precision for features that separate classes better.
            corruption = 0.0 if self.precision else scale * _USUAL_CORRUPTION

        builder = StackBuilder(
            initial_nodes=self.initial_nodes,
            pretrain_steps=self._steps(self.pretrain_epochs, len(X)),
            selection=self.selection,
            mutation_steps=self.mutation_steps,
            refinement=self.refinement,
            refine_steps=self._steps(self.refine_epochs, len(X)),
            stack_steps=self._steps(self.stack_epochs, len(X)),
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            momentum=self.momentum,
            corruption=corruption,
            seed=check_random_state(self.random_state).randint(2**31),
            device=device,
            monitor=monitor or Monitor(),
        )
        finetune_steps = self._steps(self.finetune_epochs, len(X))
        builder.monitor.expect(finetune_steps)
        if self.precision is not None:
            stack = builder.with_precision(rows, self.precision)
        else:
            stack = builder.with_widths(rows, widths)
        if targets is not None:
            builder.phases("finetune", rows).refine(stack, finetune_steps, targets.to(rows.device))
        stack = [layer.to("cpu") for layer in stack]
        if not all(part.isfinite().all() for layer in stack for part in layer):
            raise TrainingError("the weights became NaN; use a lower learning_rate")
        self.layers_ = stack
        return self

    def to_module(self) -> EDLModule:
        """`transform` as a module for tensors, whose `inverse` is `inverse_transform`."""
        check_is_fitted(self)
        return EDLModule(self.layers_, torch.from_numpy(self.low_), torch.from_numpy(self.span_))

    @property
    def widths_(self) -> list[int]:
        return [len(layer.weight) for layer in self.layers_]

    @property
    def _n_features_out(self) -> int:
        return self.widths_[-1]

    def _scaled(self, X: np.ndarray) -> Tensor:
        scaled = torch.from_numpy(np.subtract(X, self.low_.astype(X.dtype), order="C"))
        return scaled.div_(torch.from_numpy(self.span_).to(scaled.dtype)).clamp_(0, 1)

    def _apply(self, function: Callable[[list[RBM], Tensor], Tensor], rows: Tensor) -> Tensor:
        """Run `function` on the device, in parts."""
        device = hardware.choose_device(self.device)
        dtype = hardware.supported_float(rows.dtype, device)
        stack = [layer.to(device, dtype) for layer in self.layers_]
        parts = (function(stack, part.to(device, dtype)) for part in rows.split(part_size(rows)))
        return torch.cat([part.cpu() for part in parts]).to(rows.dtype)

    def _checked(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return self._scaled(validate_data(self, X, dtype=_FLOATS, reset=False))

    def transform(self, X: Any) -> np.ndarray:
        return self._apply(rbm.encode, self._checked(X)).numpy()

    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = check_array(X, dtype=_FLOATS)
        if X.shape[1] != self.widths_[-1]:
            raise InputError(f"X has {X.shape[1]} features, but this EDL makes {self.widths_[-1]}")
        restored = self._apply(rbm.decode_logits, torch.tensor(X)).sigmoid_().numpy()
        return restored * self.span_.astype(X.dtype) + self.low_.astype(X.dtype)

    def score(self, X: Any, y: Any = None) -> float:
        """The precision: the share of the scaled columns' variance that the features restore."""
        rows = self._checked(X)
        return rbm.precision(rows, self._apply(rbm.reconstruct, rows))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.target_tags.required = bool(self.finetune_epochs)
        return tags


def _free_memory(device: torch.device) -> int:
    """Only CUDA has memory of its own to save copies in; elsewhere rows go by the batch."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _targets(labels: np.ndarray) -> Tensor:
    if labels.dtype.kind == "f":
        return torch.tensor((labels - labels.mean()) / (labels.std() or 1), dtype=torch.float32)
    return torch.tensor(np.unique(labels, return_inverse=True)[1])
