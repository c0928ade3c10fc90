"""What users do with any torch module gives the plain result, or an error."""

import copy

import pytest
import torch
from torch.optim.swa_utils import update_bn

from evo_nas.kernels.plain import PlainKernels
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Skeleton


def averaged_statistics(network, images):
    update_bn([images, 2 * images], network)
    return network.eval()(images)


def untracked(network, images):
    for module in network.modules():
        module.track_running_stats = False
    return network(images) + network.eval()(images)


USES = {
    "grey images": lambda network, images: network(images[:, :1]),
    "double weights": lambda network, images: network.double()(images),
    "torch.func": lambda network, images: torch.func.grad(lambda x: network.eval()(x).sum())(
        images
    ),
    "update_bn": averaged_statistics,
    "tracking turned off": untracked,
}


@pytest.fixture
def network(children):
    return Network(Skeleton(4, 1, 1, (3, 8, 8), 2), children(1)[0])


@pytest.mark.parametrize("use", USES)
def test_it_matches_plain(use, network):
    images, plain = torch.rand(8, 3, 8, 8), copy.deepcopy(network)
    plain.fixed_kernels = PlainKernels()
    results = [USES[use](each, images) for each in (network, plain)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_what_it_cannot_do_is_an_error(network):
    images = torch.rand(8, 4, 8, 8, requires_grad=True)
    with pytest.raises(RuntimeError, match="size"):
        network(images)
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(network(images[:, :3]).sum(), images, create_graph=True)
    network.stem.double()
    with pytest.raises(TypeError, match="float64"):
        network(images[:, :3])
