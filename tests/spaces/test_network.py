import copy

import pytest
import torch

from evo_nas.kernels.plain import PlainKernels
from evo_nas.spaces.enas.genotype import Branch, EnasGenotype
from evo_nas.spaces.network import Network
from evo_nas.spaces.noise import keep_factors
from evo_nas.spaces.skeleton import Skeleton, stem_stride_for

SKELETON = Skeleton(channels=6, cells_per_stage=2, stem_stride=1, input_shape=(3, 9, 12), classes=4)


def noise(network, images, drop_path=0.0, dropout=0.0):
    return network.draw_noise(images, drop_path, dropout, torch.Generator().manual_seed(0))


def test_the_packed_network_matches_the_plain_one_with_its_gradients(space, children):
    fast = Network(SKELETON, space)
    plain, images = copy.deepcopy(fast).double(), torch.rand(21, 3, 9, 12)
    for genotype in children(4):
        ours = fast(images, genotype, noise(fast, 21, 0.2, 0.2))
        reference = plain(images.double(), genotype, noise(fast, 21, 0.2, 0.2))
        torch.testing.assert_close(ours, reference.float(), atol=1e-4, rtol=0)
        ours.square().sum().backward()
        reference.square().sum().backward()
    pairs = list(zip(fast.parameters(), plain.parameters(), strict=True))
    assert all((a.grad is None) == (b.grad is None) for a, b in pairs)
    ours, reference = (
        torch.cat([pair[side].grad.flatten() for pair in pairs if pair[0].grad is not None])
        for side in (0, 1)
    )
    # A ReLU input within rounding of zero moves single gradients, so compare them as a whole.
    assert (ours - reference).norm() < 5e-3 * reference.norm()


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
    cell = Network(SKELETON, EnasGenotype(blocks, blocks)).cells[0]
    older, newer = torch.randn(2, 5, 6, 4, 4)
    first = torch.max_pool2d(older, 3, 1, 1) + newer
    second = torch.nn.functional.avg_pool2d(first, 3, 1, 1) + older
    projected = sum(
        torch.einsum("oi,nihw->nohw", cell.projections[name], node.relu())
        for name, node in (("node3", second), ("node4", 2 * newer))
    )
    _, result = cell(PlainKernels(), older, newer, blocks, None)
    torch.testing.assert_close(result, cell.norm(projected) + newer)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 28, 28), (3, 5, 40), (13, 7, 7), (3, 100, 150)])
def test_any_image_shape_trains(shape, genotypes):
    network = Network(Skeleton(4, 1, stem_stride_for(shape), shape, 7), genotypes(1)[0])
    logits = network(torch.rand(5, *shape))
    logits.sum().backward()
    assert logits.shape == (5, 7)
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_large_images_reach_the_cells_at_about_cifar_size():
    assert [stem_stride_for((3, side, side)) for side in (8, 48, 64, 224)] == [1, 1, 2, 8]


@pytest.mark.parametrize("kind", ["drop_path", "dropout"])
def test_noise_changes_the_logits_only_when_asked(kind, genotypes):
    network, images = Network(SKELETON, genotypes(1)[0]), torch.rand(8, 3, 9, 12)
    assert torch.equal(network(images), network(images, noise=noise(network, 8)))
    assert not torch.allclose(
        network(images), network(images, noise=noise(network, 8, **{kind: 0.3}))
    )


def test_dropping_keeps_the_mean():
    factors = keep_factors(0.2, torch.default_generator, 20_000)
    assert set(factors.tolist()) == {0.0, 1.25}
    assert factors.mean().item() == pytest.approx(1, abs=0.02)


def test_the_final_network_exports_with_any_batch_size(genotypes):
    network, images = Network(SKELETON, genotypes(1)[0]).eval(), torch.rand(19, 3, 9, 12)
    shapes = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(network, (images[:5],), dynamic_shapes=shapes).module()
    torch.testing.assert_close(exported(images), network(images), atol=1e-5, rtol=0)
