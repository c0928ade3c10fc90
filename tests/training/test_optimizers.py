import pytest
import torch
from torch import nn

from evo_nas.training.optimizers import Muon
from evo_nas.training.schedules import rate_factor


@pytest.mark.parametrize("shape", [(12, 12), (16, 8)])
def test_batched_muon_matches_torch_muon_and_adamw(shape):
    start = [torch.randn(shape), torch.randn(shape), torch.randn(4, 1, 3, 3)]
    ours, theirs = ([nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    optimizers = [
        Muon(ours[:2], ours[2:], learning_rate=0.1, momentum=0.9, weight_decay=0.05),
        torch.optim.Muon(theirs[:2], 0.1, 0.05, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[2:], 0.1, (0.9, 0.99), weight_decay=0.05),
    ]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, first, second in zip(start, ours, theirs, strict=True):
        # torch orthogonalises in bfloat16.
        assert (first - second).norm() < 0.03 * (second - before).norm()


def test_the_papers_rate_falls_tenfold_at_half_and_three_quarters():
    factors = [rate_factor(step, 8, "step", 0.0) for step in range(8)]
    assert factors == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01])


def test_the_linear_rate_rises_and_then_falls_without_a_wasted_step():
    factors = [rate_factor(step, 6, "linear", 0.34) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])
