"""The network around a space's body: standardisation, dropout and a classifier."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from evo_nas.spaces.ops import Choices, DropPath
from evo_nas.spaces.slices import part

if TYPE_CHECKING:
    from evo_nas.spaces.space import Space


class Network(nn.Module):
    """Maps (N, C, H, W) images in [0, 1] to logits.

    Given a genotype, it is that stand-alone network. Otherwise it is the supernet of the whole
    space, and each call names the child to run. A supernet keeps no running statistics, so one
    child leaves nothing behind for the next.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, layout: Any, space: Space, genotype: Any = None) -> None:
        super().__init__()
        self.layout, self.space, self.genotype = layout, space, genotype
        self.dropout = nn.Dropout(0.0)
        self.build()

    def build(self) -> None:
        layout, space, genotype = self.layout, self.space, self.genotype
        self.register_buffer("mean", torch.zeros(layout.input_shape[0], 1, 1))
        self.register_buffer("std", torch.ones(layout.input_shape[0], 1, 1))
        body: Any = space.body(layout, genotype)
        self.body = body
        self.classifier = nn.Linear(body.features, layout.classes)
        if genotype is None:
            torch.func.replace_all_batch_norm_modules_(self)

    @property
    def skeleton(self) -> Any:
        """A cell space's word for its layout."""
        return self.layout

    @property
    def input_shape(self) -> tuple[int, int, int]:
        if self.genotype is None:
            return self.layout.input_shape
        return self.space.input_shape(self.layout, self.genotype)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether each layer sees maps of one shape, whatever the child."""
        return self.genotype is not None or not getattr(self.layout, "elastic", False)

    def layers(self) -> list[nn.Module]:
        """`modules()`, in any order. That takes six times as long on a supernet's thousands."""
        found: list[Any] = [self]
        for module in found:
            found += (child for child in module._modules.values() if child is not None)
        return found

    def set_normalisation(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.view_as(self.std))

    def set_noise(self, drop_path: float, dropout: float) -> None:
        self.dropout.p = dropout
        for module in self.modules():
            if isinstance(module, DropPath):
                module.p = drop_path

    def freeze(self) -> None:
        """Called before training, to hold still what gains nothing by it."""

    def matrices(self) -> list[nn.Parameter]:
        """The weights for Muon: those of the hidden layers that mix channels."""
        return [
            weight
            for name, weight in self.named_parameters()
            if weight.ndim > 1
            and not (weight.ndim > 2 and weight.shape[1] == 1 < weight.shape[-1])
            and not name.startswith(("body.stem.", "classifier."))
        ]

    def rate_shares(self) -> tuple[float, float]:
        """The multiples of the learning rate for `matrices` and for the classifier."""
        return 1.0, 1.0

    def finalist(self, genotype: Any) -> Network:
        """The child as it enters the final round."""
        return self.extract(genotype)

    def start_near_identity(self) -> Self:
        """Have every op with weights begin by passing on a little of its input.

        From random weights each op would mix the channels in a way of its own, and a layer could
        learn little that holds for all the children that may feed it.
        """
        for module in () if self.space.tactics.residual_ops else self.modules():
            if isinstance(module, Choices):
                module.start_near_identity()
        return self

    def standardise(self, images: Tensor) -> Tensor:
        # Channels-last is faster, but pooling's gradient in it is not sound on Apple's GPUs.
        order = torch.contiguous_format if images.is_mps else torch.channels_last
        maps = (images - self.mean) / self.std
        return maps if torch.compiler.is_exporting() else maps.contiguous(memory_format=order)

    def classify(self, maps: Tensor, genotype: Any = None) -> Tensor:
        if genotype is None and (genotype := self.genotype) is None:
            raise TypeError("a supernet needs the genotype of the child to run")
        return self.classifier(self.dropout(self.body(maps, genotype)))

    def classify_each(self, maps: Tensor, genotypes: Sequence[Any]) -> Iterator[Tensor]:
        """A body may have an `each` of its own, to do once what its children have in common."""
        if hasattr(self.body, "each"):
            return map(self.classifier, self.body.each(maps, genotypes))
        return (self.classifier(self.body(maps, genotype)) for genotype in genotypes)

    def forward(self, images: Tensor, genotype: Any = None) -> Tensor:
        return self.classify(self.standardise(images), genotype)

    @torch.no_grad()
    def extract(self, genotype: Any) -> Network:
        """A stand-alone copy of one child: its weights alone, and the same logits."""
        with torch.random.fork_rng(devices=[]):
            child = self.space.network(self.layout, genotype)
        torch.func.replace_all_batch_norm_modules_(child)
        for name, weight in child.named_parameters():
            weight.copy_(part(self.get_parameter(name), *weight.shape))
        for name, buffer in child.named_buffers():
            buffer.copy_(part(self.get_buffer(name), *buffer.shape))
        return child.to(self.mean.device)
