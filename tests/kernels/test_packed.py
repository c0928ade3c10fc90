"""Each packed op against its plain form in float64: values, gradients and running statistics."""

import copy
import os
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn

from evo_nas.kernels import kernels_for
from evo_nas.kernels.cpu import parallel, simd
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.packed import PackedKernels
from evo_nas.kernels.plain import Half, PlainKernels


class Operands(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.small = nn.Parameter(torch.randn(channels, 1, 3, 3))
        self.large = nn.Parameter(torch.randn(channels, 1, 5, 5))
        self.square = nn.Parameter(torch.randn(channels, channels))
        self.other = nn.Parameter(torch.randn(channels, channels))
        self.tall = nn.Parameter(torch.randn(2 * channels, channels))
        self.dense = nn.Parameter(torch.randn(channels, 9 * channels))
        self.tall_dense = nn.Parameter(torch.randn(2 * channels, 9 * channels))
        self.norm = nn.BatchNorm2d(channels)
        self.wide_norm = nn.BatchNorm2d(2 * channels, track_running_stats=False)
        self.last_norm = nn.BatchNorm2d(channels, track_running_stats=False)
        for norm in (self.norm, self.wide_norm, self.last_norm):
            nn.init.normal_(norm.weight)
            nn.init.normal_(norm.bias)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def halves(self):
        return Half(self.small, self.square, self.norm), Half(
            self.large, self.other, self.last_norm
        )


OPS = {
    "separable": lambda k, w, x, y, keep: k.separable(x, *w.halves(), None, None),
    "separable, merged": lambda k, w, x, y, keep: k.separable(x, *w.halves()[::-1], keep, y),
    "separable, running statistics": lambda k, w, x, y, keep: k.separable(
        x, *w.eval().halves(), None, None
    ),
    "average pool": lambda k, w, x, y, keep: k.average_pool(x, None, None),
    "average pool, merged": lambda k, w, x, y, keep: k.average_pool(x, keep, y),
    "max pool": lambda k, w, x, y, keep: k.max_pool(x, None, None),
    "max pool, merged": lambda k, w, x, y, keep: k.max_pool(x, keep, y),
    "max pool with ties": lambda k, w, x, y, keep: k.max_pool(x, None, None),
    "max pool of max pool": lambda k, w, x, y, keep: k.max_pool(k.max_pool(x, None, None), keep, x),
    "average pool within the edges": lambda k, w, x, y, keep: k.average_pool(x, keep, y, False),
    "dense, merged": lambda k, w, x, y, keep: k.dense_norm(x, w.dense, w.norm, keep=keep, addend=y),
    "dense, stride 2": lambda k, w, x, y, keep: k.dense_norm(
        x, w.tall_dense, w.wide_norm, stride=2
    ),
    "dense, widening": lambda k, w, x, y, keep: k.dense_norm(x, w.tall_dense, w.wide_norm),
    "dense, on images": lambda k, w, x, y, keep: k.dense_norm(x, w.dense, w.norm, False),
    "dense, padding stays out": lambda k, w, x, y, keep: k.dense_norm(
        k.dense_norm(x, w.dense, w.norm, False, 2), w.tall_dense, w.wide_norm
    ),
    "pointwise alone": lambda k, w, x, y, keep: k.pointwise(x, w.tall),
    "normalise alone": lambda k, w, x, y, keep: k.normalise(x, w.norm),
    "a long sum": lambda k, w, x, y, keep: k.max_pool(
        y,
        keep,
        k.average_pool(x, None, x + y) + k.pointwise_norm([y], [w.square], w.norm, addend=y),
    ),
    "pointwise, of pooled sums": lambda k, w, x, y, keep: k.pointwise_norm(
        [k.max_pool(x, keep, y), k.average_pool(y, None, x + x), y],
        [w.square, w.other, w.square],
        w.norm,
        relu=True,
    ),
    "separable, of maps read twice": lambda k, w, x, y, keep: k.separable(
        z := k.pointwise_norm([x], [w.square], w.last_norm, keep=keep), *w.halves(), None, z
    ),
    "halve": lambda k, w, x, y, keep: k.halve(x),
    "pointwise, widening": lambda k, w, x, y, keep: k.pointwise_norm([x], [w.tall], w.wide_norm),
    "pointwise, merged": lambda k, w, x, y, keep: k.pointwise_norm(
        [x], [w.square], w.norm, keep=keep, addend=y
    ),
    "pointwise, two inputs": lambda k, w, x, y, keep: k.pointwise_norm(
        [x, y], [w.square, w.other], w.norm, relu=True, addend=x
    ),
    "pointwise, running statistics": lambda k, w, x, y, keep: k.pointwise_norm(
        [x], [w.square], w.norm.eval()
    ),
}
SHAPES = [
    (16, 4, 8, 8),
    (37, 5, 7, 11),
    (9, 3, 1, 1),
    (20, 21, 2, 35),
    (33, 3, 13, 3),
    (17, 24, 27, 22),
    (5, 70, 9, 5),
]


def pack(kernels, *batches):
    mean = (torch.arange(batches[0].shape[1]) % 3 / 4).view(-1, 1, 1)
    return [kernels.pack(images, mean, 2 ** (4 * mean) / 2) for images in batches]


def assert_near(fast, plain):
    assert (fast is None) == (plain is None)
    if plain is not None:
        scale = max(plain.abs().max().item(), 1.0)
        torch.testing.assert_close(fast.double(), plain, rtol=0, atol=2e-4 * scale)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", OPS)
def test_packed_matches_plain(name, shape):
    check_against_plain(name, shape)


@pytest.mark.parametrize("workers", [1, 3, 7, 40])
@pytest.mark.parametrize("shape", [(17, 5, 11, 9), (5, 3, 9, 20), (18, 17, 10, 7)])
def test_the_work_may_be_divided_anywhere(workers, shape, two_threads, monkeypatch):
    parallel.follow_torch_threads()
    monkeypatch.setattr(torch, "get_num_threads", lambda: workers)
    monkeypatch.setattr(parallel, "follow_torch_threads", lambda: None)
    for name in OPS:
        check_against_plain(name, shape)


def test_the_layout_for_other_registers_matches_plain_too(tmp_path):
    """LLVM maps either layout to any CPU, so the one that is slow here can still be checked."""
    program = f"""
import runpy
from unittest import mock
from numba.core import codegen

with mock.patch.object(codegen, "get_host_cpu_features", lambda: "+avx512f" * {not simd.WIDE}):
    from evo_nas.kernels.cpu import simd
assert simd.LANES != {simd.LANES}
tests = runpy.run_path({__file__!r})
tests["torch"].manual_seed(0)
for name in tests["OPS"]:
    for shape in (37, 5, 7, 11), (18, 17, 10, 7):
        tests["check_against_plain"](name, shape)
tests["test_relu_average_matches_plain"]()
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "1"}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0


def check_against_plain(name, shape):
    weights = Operands(shape[1])
    exact = copy.deepcopy(weights).double()
    inputs = [torch.randn(shape, requires_grad=True) for _ in range(2)]
    if "ties" in name:
        inputs[0].data.round_()
    inputs[0].requires_grad_("on images" not in name)
    doubles = [maps.detach().double().requires_grad_(maps.requires_grad) for maps in inputs]
    keep = torch.tensor([0.0, 1.25, 1.25]).repeat(shape[0])[: shape[0]]
    packed = PackedKernels(shape[0])

    fast = packed.unpack(OPS[name](packed, weights, *pack(packed, *inputs), keep))
    plain = OPS[name](PlainKernels(), exact, *pack(PlainKernels(), *doubles), keep)
    assert_near(fast, plain)
    assert_near(weights.norm.running_mean, exact.norm.running_mean)
    assert_near(weights.norm.running_var, exact.norm.running_var)
    assert weights.norm.num_batches_tracked == exact.norm.num_batches_tracked

    grad = torch.randn(plain.shape)
    fast.backward(grad)
    plain.backward(grad.double())
    pairs = zip([*inputs, *weights.parameters()], [*doubles, *exact.parameters()], strict=True)
    for ours, reference in pairs:
        assert_near(ours.grad, reference.grad)

    with torch.no_grad():
        in_place = OPS[name](packed, weights, *pack(packed, *inputs), keep)
    assert_near(packed.unpack(in_place), plain)


def test_relu_average_matches_plain():
    maps, grad = torch.randn(19, 3, 4, 5, requires_grad=True), torch.randn(19, 3)
    results = []
    for kernels in (PackedKernels(19), PlainKernels()):
        (x,) = pack(kernels, maps)
        average = kernels.relu_average(kernels.max_pool(x, None, x))
        results.append((average, torch.autograd.grad(average, maps, grad)))
    torch.testing.assert_close(*results)


def test_a_second_backward_pass_needs_retain_graph():
    packed, weights = PackedKernels(4), Operands(2)
    (maps,) = pack(packed, torch.randn(4, 2, 3, 3))
    loss = packed.relu_average(packed.separable(maps, *weights.halves(), None, None)).sum()
    first = torch.autograd.grad(loss, weights.small, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, weights.small), first, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("backward", [True, False])
def test_maps_are_freed_without_the_garbage_collector(backward):
    packed, weights = PackedKernels(4), Operands(2)
    maps = packed.separable(*pack(packed, torch.randn(4, 2, 3, 3)), *weights.halves(), None, None)
    values = weakref.ref(maps.terms[0].values)
    loss = packed.relu_average(packed.halve(maps)).sum()
    del maps
    assert values() is not None
    if backward:
        loss.backward()
    else:
        del loss
    assert values() is None


def test_relu_does_not_hide_a_nan():
    packed = PackedKernels(4)
    (maps,) = pack(packed, torch.full((4, 1, 2, 2), torch.nan))
    assert packed.unpack(packed.separable(maps, *Operands(1).halves(), None, None)).isnan().all()


def test_only_float32_batches_on_the_cpu_are_packed():
    images = torch.zeros(16, 1, 2, 2)
    assert isinstance(kernels_for(images), PackedKernels)
    for other in (images.double(), images.to("meta"), images[:1]):
        assert isinstance(kernels_for(other), PlainKernels)
    with torch.autocast("cpu"):
        assert isinstance(kernels_for(images), PlainKernels)


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    maps = torch.from_numpy(new_maps(7, 16))
    address, view = maps.data_ptr(), maps[1:].detach()
    assert address % 64 == 0
    del maps
    other = new_maps(7, 16)
    assert other.ctypes.data != address
    del view
    assert new_maps(7, 16).ctypes.data == address
