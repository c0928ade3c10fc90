"""The device and the precision that suit this machine."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from evo_nas.errors import InputError


def choose_device(accelerator: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    wanted = {"auto": list(present), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    for name in wanted:
        if present[name]:
            return torch.device(name)
    raise InputError(f"the device {accelerator} was asked for, but torch finds none here")


def choose_precision(precision: str, device: torch.device) -> str:
    """On a CPU the packed kernels, which are float32, beat torch's in bfloat16."""
    if precision != "auto":
        return {"32": "32-true"}.get(precision, precision)
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16-mixed"
    return "32-true"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """What Lightning does for `precision`, for work outside its Trainer."""
    dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def supported_float(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else dtype
