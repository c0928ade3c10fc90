"""The accelerator takes what it recognises, and never changes a result."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from evo_nas.kernels.stand_ins import StandIn
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.nasbench201 import NasBench201
from evo_nas.spaces.network import Network
from evo_nas.spaces.ops import ReluConvNorm, SeparableConv
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.acceleration import Accelerated

SKELETON = Skeleton(6, 1, 1, (3, 9, 12), 4)


class Doubling(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, values: 2 * values)


class OwnFunction(nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, maps):
        return Doubling.apply(maps)


def layers(*makers):
    return lambda channels: nn.Sequential(*(make(channels) for make in makers))


def with_layer(op, **layers):
    op._modules.update(layers)
    return op


UNKNOWN_OPS = {
    "7 x 7": partial(SeparableConv, size=7),
    "5 x 5 dense": partial(ReluConvNorm, size=5),
    "bias": lambda c: nn.Conv2d(c, c, 1),
    "dilation": lambda c: nn.Conv2d(c, c, 3, padding=2, dilation=2, bias=False),
    "groups": lambda c: nn.Conv2d(c, c, 3, padding=1, groups=2, bias=False),
    "reflection": lambda c: nn.Conv2d(c, c, 3, padding=1, padding_mode="reflect", bias=False),
    "depthwise alone": layers(
        nn.Identity, lambda c: nn.ReLU(), lambda c: SeparableConv(c, 3).depthwise1
    ),
    "no affine": layers(
        lambda c: nn.Conv2d(c, c, 1, bias=False), partial(nn.BatchNorm2d, affine=False)
    ),
    "in place": layers(ReluConvNorm, lambda c: nn.ReLU(inplace=True), ReluConvNorm),
    "a layer replaced": lambda c: with_layer(SeparableConv(c, 3), pointwise2=nn.Conv2d(c, c, 1)),
    "gelu": lambda c: nn.GELU(),
    "5 x 5 pool": lambda c: nn.MaxPool2d(5, 1, 2),
    "autograd.Function": OwnFunction,
}


@pytest.fixture
def unpacked(monkeypatch):
    """Counts the stand-ins that had to become tensors."""
    calls, tensor = [], StandIn.tensor
    monkeypatch.setattr(StandIn, "tensor", lambda maps: calls.append(1) or tensor(maps))
    return calls


def assert_same_step(network, genotype):
    """In float64 the accelerator is off."""
    network.set_normalisation(torch.rand(3), 0.5 + torch.rand(3))
    plain, images = copy.deepcopy(network).double(), torch.rand(21, 3, 9, 12)
    ours, reference = Accelerated(network)(images, genotype), plain(images.double(), genotype)
    torch.testing.assert_close(ours, reference.float(), atol=1e-4, rtol=0)
    (ours.square().sum() + reference.square().sum()).backward()
    pairs = list(zip(network.parameters(), plain.parameters(), strict=True))
    assert all((a.grad is None) == (b.grad is None) for a, b in pairs)
    ours, reference = (
        torch.cat([pair[side].grad.flatten() for pair in pairs if pair[0].grad is not None])
        for side in (0, 1)
    )
    # A ReLU input within rounding of zero moves single gradients, so compare them as a whole.
    assert (ours - reference).norm() < 5e-3 * reference.norm()


@pytest.mark.parametrize("space", [Enas(3), NasBench201()], ids=lambda space: space.name)
def test_built_in_cells_run_wholly_on_the_kernels(space, children, unpacked, monkeypatch):
    for genotype in children(4):
        assert_same_step(network := Network(SKELETON, space), genotype)
    network.set_noise(0.3, 0.3)
    monkeypatch.delattr(torch, "batch_norm")
    Accelerated(network)(torch.rand(8, 3, 9, 12), genotype)
    assert not unpacked


@pytest.mark.parametrize("name", UNKNOWN_OPS)
def test_an_op_that_it_does_not_know_is_left_to_torch(name):
    class Extended(Enas):
        ops = Enas.ops | {"own": UNKNOWN_OPS[name]}

    genotype = Extended(2).decode([0, 0, 1, 3, 2, 1, 0, 4, 0, 5, 1, 0, 2, 2, 1, 5])
    assert_same_step(Network(SKELETON, Extended(2), genotype), genotype)


def test_hooks_and_counters_see_real_tensors(genotypes):
    network, images, seen = Network(SKELETON, Enas(3), genotypes(1)[0]), torch.rand(8, 3, 9, 12), []
    accelerated = Accelerated(network)
    accelerated(images)
    with FlopCounterMode(display=False) as counter:
        accelerated(images)
    assert counter.get_total_flops() == 16 * Enas(3).cost(SKELETON, network.genotype).macs
    network.body.cells["1"].norm.register_forward_hook(lambda *call: seen.append(type(call[2])))
    accelerated(images)
    assert seen == [torch.Tensor]


def test_what_torch_refuses_is_still_an_error(genotypes):
    network = Network(SKELETON, Enas(3), genotypes(1)[0])
    with pytest.raises(RuntimeError, match="size"):
        Accelerated(network)(torch.rand(8, 4, 9, 12))
    network.body.stem[1] = nn.BatchNorm2d(7)
    with pytest.raises(RuntimeError, match="should contain 6 elements"):
        Accelerated(network)(torch.rand(8, 3, 9, 12))
