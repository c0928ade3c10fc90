"""Each fused op against torch in float64: values, gradients and running statistics."""

import copy
import os
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from evo_nas.kernels.cpu import parallel, simd
from evo_nas.kernels.cpu.buffers import new_maps
from evo_nas.kernels.packed import PackedBatch
from evo_nas.kernels.stand_ins import Packed
from evo_nas.spaces.ops import halve


class Operands(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.small = nn.Parameter(torch.randn(channels, 1, 3, 3))
        self.large = nn.Parameter(torch.randn(channels, 1, 5, 5))
        self.square = nn.Parameter(torch.randn(channels, channels, 1, 1))
        self.other = nn.Parameter(torch.randn(channels, channels, 1, 1))
        self.tall = nn.Parameter(torch.randn(2 * channels, channels, 1, 1))
        self.dense = nn.Parameter(torch.randn(channels, channels, 3, 3))
        self.tall_dense = nn.Parameter(torch.randn(2 * channels, channels, 3, 3))
        self.norm = nn.BatchNorm2d(channels)
        self.wide_norm = nn.BatchNorm2d(2 * channels, track_running_stats=False)
        self.last_norm = nn.BatchNorm2d(channels, track_running_stats=False)
        for norm in (self.norm, self.wide_norm, self.last_norm):
            nn.init.normal_(norm.weight)
            nn.init.normal_(norm.bias)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def half(self, maps, size, norm):
        filters, matrix = (self.small, self.square) if size == 3 else (self.large, self.other)
        maps = F.conv2d(F.relu(maps), filters, padding=size // 2, groups=len(filters))
        return norm(F.conv2d(maps, matrix))

    def separable(self, maps, first=3, second=5):
        return self.half(self.half(maps, first, self.norm), second, self.last_norm)


def average(maps, count_padding=True):
    return F.avg_pool2d(maps, 3, 1, 1, count_include_pad=count_padding)


def maximum(maps):
    return F.max_pool2d(maps, 3, 1, 1)


def dense(maps, weight, stride=1):
    return F.conv2d(maps, weight, None, stride, 1)


def depthwise(maps, filters, stride=1):
    return F.conv2d(maps, filters, None, stride, filters.shape[2] // 2, 1, len(filters))


def joined(parts, weights):
    return F.conv2d(F.relu(torch.cat(parts, 1)), torch.cat(weights, 1))


OPS = {
    "separable": lambda w, x, y, keep: w.separable(x),
    "separable, merged": lambda w, x, y, keep: w.separable(x, 5, 3) * keep + y,
    "separable, running statistics": lambda w, x, y, keep: w.eval().separable(x),
    "average pool": lambda w, x, y, keep: average(x),
    "average pool, merged": lambda w, x, y, keep: average(x) * keep + y,
    "max pool": lambda w, x, y, keep: maximum(x),
    "max pool, merged": lambda w, x, y, keep: maximum(x) * keep + y,
    "max pool with ties": lambda w, x, y, keep: maximum(x),
    "max pool of max pool": lambda w, x, y, keep: maximum(maximum(x)) * keep + x,
    "average pool within the edges": lambda w, x, y, keep: average(x, False) * keep + y,
    "dense, merged": lambda w, x, y, keep: w.norm(dense(F.relu(x), w.dense)) * keep + y,
    "dense, stride 2": lambda w, x, y, keep: w.wide_norm(dense(F.relu(x), w.tall_dense, 2)),
    "dense, widening": lambda w, x, y, keep: w.wide_norm(dense(F.relu(x), w.tall_dense)),
    "dense, on images": lambda w, x, y, keep: w.norm(dense(x, w.dense)),
    "dense, padding stays out": lambda w, x, y, keep: w.wide_norm(
        dense(F.relu(w.norm(dense(x, w.dense, 2))), w.tall_dense)
    ),
    "pointwise alone": lambda w, x, y, keep: F.conv2d(x, w.tall),
    "normalise alone": lambda w, x, y, keep: w.norm(x),
    "a long sum": lambda w, x, y, keep: (
        maximum(y) * keep + (average(x) + (x + y) + (w.norm(F.conv2d(y, w.square)) + y))
    ),
    "pointwise, of pooled sums": lambda w, x, y, keep: w.norm(
        joined([maximum(x) * keep + y, average(y) + (x + x), y], [w.square, w.other, w.square])
    ),
    "separable, of maps read twice": lambda w, x, y, keep: (
        w.separable(z := w.last_norm(F.conv2d(x, w.square))) + w.half(z, 5, w.last_norm) + z * keep
    ),
    "depthwise alone": lambda w, x, y, keep: w.norm(depthwise(F.relu(x), w.large)) * keep + y,
    "depthwise, stride 2": lambda w, x, y, keep: w.norm(depthwise(x + y, w.small, 2)),
    "inverted block": lambda w, x, y, keep: w.last_norm(
        depthwise(F.relu(w.norm(F.conv2d(x, w.square))), w.large, 2)
    ),
    "pointwise, stride 2": lambda w, x, y, keep: w.wide_norm(F.conv2d(x, w.tall, None, 2)),
    "halve": lambda w, x, y, keep: halve(x),
    "pointwise, widening": lambda w, x, y, keep: w.wide_norm(F.conv2d(x, w.tall)),
    "pointwise, merged": lambda w, x, y, keep: w.norm(F.conv2d(x, w.square)) * keep + y,
    "pointwise, two inputs": lambda w, x, y, keep: w.norm(joined([x, y], [w.square, w.other])) + x,
    "pointwise, running statistics": lambda w, x, y, keep: w.norm.eval()(F.conv2d(x, w.square)),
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


def pack(*batches):
    """Standardised, and as stand-ins if they are float32."""
    mean = (torch.arange(batches[0].shape[1]) % 3 / 4).view(-1, 1, 1)
    std, batch = 2 ** (4 * mean) / 2, PackedBatch(len(batches[0]))
    if batches[0].dtype == torch.float64:
        return [(images - mean) / std for images in batches]
    return [Packed(batch, batch.pack(images, mean, std)) for images in batches]


def pooled(maps):
    return F.relu(maps).mean((2, 3))


def assert_near(fast, plain):
    assert (fast is None) == (plain is None)
    if plain is not None:
        scale = max(plain.abs().max().item(), 1.0)
        torch.testing.assert_close(fast.double(), plain, rtol=0, atol=2e-4 * scale)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", OPS)
def test_packed_matches_plain(name, shape):
    # Seed 0 makes one channel all but constant, where a variance from one pass loses digits.
    torch.manual_seed(1)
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
    keep = torch.tensor([0.0, 1.25, 1.25]).repeat(shape[0])[: shape[0]].view(-1, 1, 1, 1)

    fast = OPS[name](weights, *pack(*inputs), keep).tensor()
    plain = OPS[name](exact, *pack(*doubles), keep)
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
        in_place = OPS[name](weights, *pack(*inputs), keep).tensor()
    assert_near(in_place, plain)


def test_relu_average_matches_plain():
    maps, grad = torch.randn(19, 3, 4, 5, requires_grad=True), torch.randn(19, 3)
    results = []
    for images in (maps, maps.double()):
        (x,) = pack(images)
        average = pooled(maximum(x) + x).float()
        results.append((average, torch.autograd.grad(average, maps, grad)))
    torch.testing.assert_close(*results)


def test_a_second_backward_pass_needs_retain_graph():
    weights = Operands(2)
    (maps,) = pack(torch.randn(4, 2, 3, 3))
    loss = pooled(weights.separable(maps)).sum()
    first = torch.autograd.grad(loss, weights.small, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, weights.small), first, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("backward", [True, False])
def test_maps_are_freed_without_the_garbage_collector(backward):
    weights = Operands(2)
    maps = weights.separable(*pack(torch.randn(4, 2, 3, 3)))
    values = weakref.ref(maps.maps().terms[0].values)
    loss = pooled(halve(maps)).sum()
    del maps
    assert values() is not None
    if backward:
        loss.backward()
    else:
        del loss
    assert values() is None


def test_relu_does_not_hide_a_nan():
    (maps,) = pack(torch.full((4, 1, 2, 2), torch.nan))
    assert Operands(1).separable(maps).isnan().all()


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    maps = torch.from_numpy(new_maps(7, 16))
    address, view = maps.data_ptr(), maps[1:].detach()
    assert address % 64 == 0
    del maps
    other = new_maps(7, 16)
    assert other.ctypes.data != address
    del view
    assert new_maps(7, 16).ctypes.data == address
