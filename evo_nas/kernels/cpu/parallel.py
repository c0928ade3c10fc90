"""Running a kernel on each of torch's threads.

Numba optimises the body of a `prange` three times over, with every helper that it calls. So there
is just one here, and it reaches the kernels through their addresses.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.ufunc import parallel as pool

from evo_nas.kernels.cpu.cache import cached

_WORD = ir.IntType(64)
# From the address of the arguments and a worker's number, to whether it failed.
_ENTRY = ir.FunctionType(ir.IntType(1), [_WORD, _WORD])
# One kernel takes every core anyway, and without OpenMP Numba's pool aborts on two at once.
_ONE_AT_A_TIME = threading.Lock()

# torch runs on OpenMP too. A second kind of pool would spin against it between kernels.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
# Otherwise a named semaphore, whose tracking process complains after any rank that is killed.
pool._backend_init_process_lock = threading.RLock()


def follow_torch_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting Numba's pool resets the OpenMP thread count that torch reads (Numba issue 9387).
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Without an owner, or the threads would fight over its reference count."""
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


@intrinsic
def _bind(_: Any, body: Any, arguments: Any) -> Any:
    """The address of an entry that calls `body(worker, *arguments)`, and that of its arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        fields = [values[0], *(_borrowed(context, builder, *pair) for pair in pairs)]
        bound = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))

        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage, kinds = "internal", (types.intp, *arguments)
        inner = ir.IRBuilder(entry.append_basic_block())
        loaded = inner.load(inner.inttoptr(entry.args[0], bound.type))
        at, *rest = cgutils.unpack_tuple(inner, loaded)
        shape = context.call_conv.get_function_type(types.none, kinds)
        status, _ = context.call_conv.call_function(
            inner, inner.inttoptr(at, shape.as_pointer()), types.none, kinds, [entry.args[1], *rest]
        )
        inner.ret(status.is_error)
        return cgutils.pack_array(builder, [builder.ptrtoint(x, _WORD) for x in (entry, bound)])

    return types.containers.UniTuple(types.intp, 2)(body, arguments), generate


@intrinsic
def _enter(_: Any, entry: Any, bound: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _ENTRY.as_pointer()), values[1:])

    return types.boolean(types.intp, types.intp, types.intp), generate


@partial(cached, parallel=True)
def _count_failures(entry: int, bound: int, workers: int) -> int:
    failures = 0
    for worker in numba.prange(workers):
        failures += _enter(entry, bound, worker)
    return failures


def _launch(body: int, arguments: tuple[Any, ...]) -> None:
    entry, bound = _bind(body, arguments)
    # A forked process, such as a DataLoader's, has one thread and may not touch OpenMP.
    if _count_failures(entry, bound, arguments[0]) if arguments[0] > 1 else _enter(entry, bound, 0):
        raise MemoryError


class Kernel:
    """Called without `worker` and `workers`, the first two parameters of `body`.

    The first call fixes the types of the others.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = cached(body, no_cpython_wrapper=True)
        self._launch = cached(_launch, body.__name__, nogil=True)
        self._address = 0

    def __call__(self, *given: Any) -> None:
        arguments = torch.get_num_threads(), *given
        with _ONE_AT_A_TIME:
            if not self._address:
                self._compile(numba.typeof(arguments))
            self._launch(self._address, arguments)

    def _compile(self, kinds: Any) -> None:
        body = self._body.get_compile_result(types.none(types.intp, *kinds))
        self._launch.compile((types.intp, kinds))
        self._address = body.library.get_pointer_to_function(body.fndesc.llvm_func_name)
        self._launch.disable_compile()
