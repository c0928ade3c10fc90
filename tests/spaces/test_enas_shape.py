"""The genes for the stem's stride and each stage's depth and width."""

from copy import replace

import pytest
import torch

from evo_nas.errors import InputError
from evo_nas.planning.sizing import sized
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.cost import measured
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.enas.shape import Form
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.spaces.space import Need, Task
from evo_nas.training.acceleration import Accelerated

TASK = Task((3, 32, 32), 10)


def children(stem_stride=1, count=4):
    free = Candidates(Enas(2), Skeleton(6, 2, stem_stride, (3, 13, 18), 4, elastic=True))
    return [*map(free.architecture, free.distinct(count, generator_for(stem_stride, "shapes")))]


@pytest.mark.parametrize("stem_stride", [1, 2])
def test_a_child_on_shared_weights_is_the_network_that_is_retrained(stem_stride):
    drawn, images = children(stem_stride), torch.rand(16, 3, 13, 18)
    supernet = drawn[0].space.network(drawn[0].layout)
    assert len({each.genotype.shape for each in drawn}) == len(drawn)
    for child in drawn:
        alone = supernet.extract(child.genotype)
        assert child.full_cost()[:2] == measured(child.input_shape, child.build)[:2]
        supernet.zero_grad()
        results = alone(images), Accelerated(supernet)(images, child.genotype)
        torch.testing.assert_close(*results, atol=1e-3, rtol=0)
        torch.autograd.backward([each.square().sum() for each in results])
        trained = {name for name, weight in supernet.named_parameters() if weight.grad is not None}
        assert trained == dict(alone.named_parameters()).keys()


def test_a_form_scales_the_skeleton():
    stages = Form(2, (0, 0.5, 1), (1, 0.75, 0.25)).stages(Skeleton(16, 2, 1, (3, 32, 32), 10))
    assert stages == [((16, 16, 16), 0), ((24, 8, 8), 1), ((16, 4, 4), 2)]


def test_the_file_keeps_the_shape_and_refuses_a_wrong_one():
    (child,) = children(count=1)
    content = child.to_json()
    assert Architecture.from_json(content) == child
    content["genotype"]["shape"]["widths"] = [1, 0, 1]
    with pytest.raises(InputError, match=r"genotype\.shape\.widths"):
        Architecture.from_json(content)


def test_the_shape_is_searched_under_a_limit_unless_a_size_is_given():
    def genes(limits, **sizes):
        layout = Enas().layouts(TASK, Need(50_000, limits), **sizes)[-1]
        return len(Candidates(Enas(), layout).choices)

    limits = {"macs": 1e7}
    assert [genes(limits), genes({}), genes(limits, channels=48)] == [47, 40, 40]


@pytest.mark.parametrize("limits", [{"macs": 6e6}, {"params": 30_000}])
def test_founders_use_the_limit_and_are_wider_than_the_papers_space_allows(limits):
    layouts = Enas().layouts(TASK, Need(50_000, limits))
    shaped = sized(Candidates(Enas(), layouts[-1], limits), layouts)
    plain = [replace(each, elastic=False, cells_per_stage=1) for each in layouts]
    best = shaped.architecture(shaped.founders[0])
    assert all(map(shaped.fits, shaped.founders)) and shaped.usage(shaped.founders[0]) > 0.8
    fixed = sized(Candidates(Enas(), plain[-1], limits), plain).layout
    assert best.build().classifier.in_features > fixed.stages()[-1][0]
