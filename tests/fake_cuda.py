"""A CUDA device that is really the CPU, so that whole commands run on it and give real results.

A tensor is on it if its storage is marked. As on a GPU, mixing devices and NumPy's reading raise,
and every wait for the device is counted. It says nothing about CUDA's own kernels.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique"}
MAY_MIX = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "view_as"}
REAL_GENERATOR, GROUPING = torch.Generator, torch._C._group_tensors_by_device_and_dtype


def is_marked(value):
    return type(value) in (Tensor, torch.nn.Parameter) and hasattr(value.untyped_storage(), "fake")


def marked(result):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            each.untyped_storage().fake = True
    return result


def is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class Generator(REAL_GENERATOR):
    made = 0

    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        Generator.made += 1
        self.on_cuda = is_cuda(device)

    @property
    def device(self):
        return CUDA if self.on_cuda else CPU


class FakeCuda(TorchFunctionMode):
    waits = 0

    def _moved(self, tensor, to_cuda, dtype=None):
        if to_cuda == is_marked(tensor):
            return tensor.to(dtype)
        self.waits += not to_cuda
        copy = tensor.to(dtype, copy=True)
        return marked(copy) if to_cuda else copy

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            name = function.__self__.__name__
            if name in ("device", "is_cuda", "is_cpu") and is_marked(args[0]):
                return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if name in ("cpu", "cuda"):
            return self._moved(args[0], name == "cuda")
        if name == "to" and args[1:] and isinstance(args[1], Tensor):
            return self._moved(args[0], is_marked(args[1]), args[1].dtype)
        if name == "to":
            rest = {key: each for key, each in kwargs.items() if key != "copy"}
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **rest)
            if device is not None and device.type != "meta":
                return self._moved(args[0], is_cuda(device), dtype)
        if name in ("__set__", "_parse_to", "device", "backward"):
            return function(*args, **kwargs)

        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_cuda = any(map(is_marked, tensors))
        if on_cuda and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_cuda and name not in MAY_MIX and any(t.ndim and not is_marked(t) for t in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if name in MAY_MIX:
            if on_cuda and name.endswith("item__") and not is_marked(args[0]):
                raise RuntimeError("indices should be on the same device as the indexed tensor")
            on_cuda = is_marked(args[0])
        self.waits += on_cuda and name in WAITS
        if (device := kwargs.get("device")) is not None:
            on_cuda = is_cuda(device)
            kwargs["device"] = CPU if on_cuda else device
            if name in ("as_tensor", "asarray"):
                return self._moved(function(*args, **kwargs), on_cuda)
        if (generator := kwargs.get("generator")) and is_cuda(generator.device) != on_cuda:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        if on_cuda and name.endswith("_") and not name.endswith("__"):
            return result
        return marked(result) if on_cuda else result


def grouped(lists, *rest):
    """An optimiser's tensors by device, which C++ would tell as it is."""
    device = CUDA if any(map(is_marked, lists[0])) else CPU
    return {(device, dtype): each for (_, dtype), each in GROUPING(lists, *rest).items()}


@contextmanager
def fake_cuda(capability=(9, 0), free=2**33):
    """Kernels run in float32 whatever the precision."""
    answers = {
        "is_available": True,
        "is_initialized": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "Fake GPU",
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_90"],
        "is_bf16_supported": capability >= (8, 0),
        "mem_get_info": (free, free),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
        "is_current_stream_capturing": False,
        "device": nullcontext(),
        **dict.fromkeys(("set_device", "manual_seed", "set_rng_state", "empty_cache")),
        **dict.fromkeys(("set_rng_state_all", "synchronize")),
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, a=answer, **__: a))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        stack.enter_context(mock.patch.object(torch._C, GROUPING.__name__, grouped))
        stream = mock.Mock(is_capturing=lambda: False)
        stack.enter_context(mock.patch.object(torch.accelerator, "current_stream", lambda: stream))
        yield stack.enter_context(FakeCuda())
