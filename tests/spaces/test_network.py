import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from evo_nas.spaces.blocks import BlockGenotype, Branch
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.network import Network
from evo_nas.spaces.ops import AveragePool, DropPath
from evo_nas.spaces.skeleton import Skeleton, stem_stride_for

SKELETON = Skeleton(channels=6, cells_per_stage=2, stem_stride=1, input_shape=(3, 9, 12), classes=4)


def test_an_extracted_child_holds_only_its_own_weights_and_gives_the_same_logits(space, children):
    supernet, images = Network(SKELETON, space), torch.rand(8, 3, 9, 12)
    for genotype in children(3):
        child = supernet.extract(genotype)
        logits = child(images)
        assert torch.equal(logits, supernet(images, genotype))
        logits.sum().backward()
        assert all(weight.grad is not None for weight in child.parameters())


def test_a_cell_computes_what_its_genotype_says():
    blocks = (
        (Branch(0, "max_pool_3x3"), Branch(1, "skip_connect")),
        (Branch(2, "avg_pool_3x3"), Branch(0, "skip_connect")),
        (Branch(1, "skip_connect"), Branch(1, "skip_connect")),
    )
    cell = Network(SKELETON, Enas(3), BlockGenotype(blocks, blocks)).body.cells["0"]
    older, newer = torch.randn(2, 5, 6, 4, 4)
    first = torch.max_pool2d(older, 3, 1, 1) + newer
    second = torch.nn.functional.avg_pool2d(first, 3, 1, 1) + older
    projected = sum(
        torch.einsum("oi,nihw->nohw", cell.projections[name].flatten(1), node.relu())
        for name, node in (("node3", second), ("node4", 2 * newer))
    )
    result = cell(older, newer, blocks, 6)
    torch.testing.assert_close(result, cell.norm(projected) + newer)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 28, 28), (3, 5, 40), (13, 7, 7), (3, 100, 150)])
def test_any_image_shape_trains(shape, space, children):
    network = Network(Skeleton(4, 1, stem_stride_for(shape), shape, 7), space, children(1)[0])
    logits = network(torch.rand(5, *shape))
    logits.sum().backward()
    assert logits.shape == (5, 7)
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_large_images_reach_the_cells_at_about_cifar_size():
    assert [stem_stride_for((3, side, side)) for side in (8, 48, 64, 224)] == [1, 1, 2, 8]


@pytest.mark.parametrize("noise", [(0.3, 0.0), (0.0, 0.3)], ids=["drop_path", "dropout"])
def test_noise_changes_the_logits_only_when_asked_and_in_training(noise, space, children):
    network, images = Network(SKELETON, space, children(1)[0]), torch.rand(8, 3, 9, 12)
    clean = network(images)
    assert torch.equal(network(images), clean)
    network.set_noise(*noise)
    assert not torch.allclose(network(images), clean)
    assert torch.equal(network.eval()(images), network(images))


def test_dropping_keeps_the_mean():
    layer = DropPath()
    layer.p = 0.2
    factors = layer(torch.ones(20_000, 1, 1, 1)).flatten()
    assert set(factors.tolist()) == {0.0, 1.25}
    assert factors.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("options", [(1, True), (1, False), (2, False)])
def test_pooling_is_the_same_in_the_form_for_cuda(options):
    class OnCuda(torch.Tensor):
        is_cuda = True

    pool, maps = AveragePool(2, *options), torch.rand(3, 2, 5, 6)
    torch.testing.assert_close(pool(maps.as_subclass(OnCuda)).as_subclass(torch.Tensor), pool(maps))


def test_torchs_tools_work_with_no_switch(space, children):
    network = Network(SKELETON, space, children(1)[0]).eval()
    images, seen = torch.rand(19, 3, 9, 12, requires_grad=True), []
    last = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)][-1]
    with last.register_forward_hook(lambda *call: seen.append(call[2])):
        logits = network(images)
    of_maps, of_images = torch.autograd.grad(
        logits[:, 0].sum(), [seen[0], images], create_graph=True
    )
    side = 2 if space.name == "nasbench_macro" else 3
    assert of_maps.shape[2:] == (side, side) and of_maps.any()
    assert torch.autograd.grad(of_images.square().sum(), network.classifier.weight)[0].any()
    with FlopCounterMode(display=False) as counter:
        network(images)
    assert counter.get_total_flops() == 2 * 19 * space.cost(SKELETON, network.genotype).macs
    shapes = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(network, (torch.rand(5, 3, 9, 12),), dynamic_shapes=shapes)
    torch.testing.assert_close(exported.module()(images), logits, atol=1e-5, rtol=0)
