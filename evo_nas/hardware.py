"""The device and the precision that suit this machine."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from evo_nas.errors import InputError


def _check_age() -> None:
    """Otherwise the first kernel fails, with a message about a missing image."""
    built = [int(each) for each in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built, default=0):
        raise InputError(
            f"{torch.cuda.get_device_name()} has compute capability {major}.{minor}, and this "
            f"build of torch needs {min(built) / 10}: install one for an older CUDA, or hide "
            "the GPU with CUDA_VISIBLE_DEVICES="
        )


def choose_device(accelerator: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    wanted = {"auto": list(present), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    for name in wanted:
        if present[name]:
            if name == "cuda":
                _check_age()
            return torch.device(name)
    raise InputError(f"the device {accelerator} was asked for, but torch finds none here")


def choose_precision(precision: str, device: torch.device) -> str:
    """On a CPU the packed kernels, which are float32, beat torch's in bfloat16."""
    if precision != "auto":
        return {"32": "32-true"}.get(precision, precision)
    if device.type != "cuda":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


@contextmanager
def tuned_convolutions(shapes_are_fixed: bool) -> Iterator[None]:
    """cuDNN times its kernels once for each shape, which pays only if the shapes come again."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or shapes_are_fixed
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """What Lightning does for `precision`, for work outside its Trainer."""
    dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def supported_float(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else dtype
