"""What can be known about the GPU path without a GPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evo_nas.data.augment import augment
from evo_nas.data.images import ImageSet
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.stages import fitting
from evo_nas.training.acceleration import Accelerated
from evo_nas.training.compiling import compile_ops
from evo_nas.training.optimizers import make_optimizer

SKELETON = Skeleton(4, 1, 1, (3, 6, 10), 3)
META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """On the meta device, reading a value raises. This also catches a tensor left on the CPU."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            assert not isinstance(value, torch.Tensor) or value.is_meta or not value.ndim, op
        return result


class MetaGenerator(torch.Generator):
    device = META


def test_a_step_reads_nothing_back_and_makes_nothing_off_the_device(space, children):
    supernet = Network(SKELETON, space).to(META)
    supernet.set_noise(0.1, 0.1)
    images = ImageSet(
        torch.empty(64, 6, 10, 3, dtype=torch.uint8, device=META), torch.arange(64, device=META)
    )
    optimizers = [make_optimizer(supernet, name) for name in ("sgd", "muon")]
    # torch has no fused AdamW for this device.
    for group in optimizers[1].param_groups:
        group["fused"] = False
    for child in children(3):
        with OneDevice():
            inputs, labels = images.batch(torch.arange(32, device=META), META)
            fill, generator = torch.zeros(3, device=META), MetaGenerator()
            inputs = augment(inputs, fill, generator, shift=0.2, flip=True, cutout=0.2)
            logits = supernet(inputs, child)
            F.cross_entropy(logits, labels).backward()
            for optimizer in optimizers:
                optimizer.step()
    assert optimizers[1].state[supernet.classifier.bias]["exp_avg"].is_meta


@pytest.fixture
def graphs():
    """A compiler backend that runs each graph as it is, and keeps a list of them."""
    torch.compiler.reset()

    def backend(graph, inputs):
        backend.seen.append(graph)
        return graph.forward

    backend.seen = []
    yield backend
    torch.compiler.reset()


def test_compiled_ops_match_eager_ones_and_new_children_compile_nothing(genotypes, graphs):
    eager, images = Network(SKELETON, Enas(3)), torch.rand(8, 3, 6, 10)
    compiled = copy.deepcopy(eager)
    compile_ops(compiled, graphs)
    counts = []
    for child in genotypes(40):
        losses = [network(images, child).square().sum() for network in (eager, compiled)]
        assert torch.equal(*losses)
        torch.autograd.backward(losses)
        counts.append(len(graphs.seen))
    # Two ops with weights, in each of three stages.
    assert 0 < counts[0] <= counts[24] == counts[-1] == 2 * 3
    for ours, reference in zip(compiled.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, reference.grad)


def test_the_final_network_is_compiled_once_and_trains_as_an_eager_one(
    run, npz, graphs, monkeypatch
):
    run("search", *npz(), "out=search")
    common = (*npz(), "architecture=search/architecture.json", "trainer.max_epochs=4")
    # The CPU kernels round otherwise, and training amplifies that.
    monkeypatch.setattr(Accelerated, "_takes", lambda *_: False)
    run("retrain", *common, "out=eager")
    monkeypatch.setattr(fitting, "COMPILER", graphs)
    run("retrain", *common, "out=compiled", "trainer.compile=true")
    assert len(graphs.seen) == 1
    eager, compiled = (
        torch.load(f"{name}/checkpoints/last.ckpt")["state_dict"] for name in ("eager", "compiled")
    )
    torch.testing.assert_close(
        compiled["network.classifier.weight"], eager["network.classifier.weight"], atol=1e-3, rtol=0
    )
