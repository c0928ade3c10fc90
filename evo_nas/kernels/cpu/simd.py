"""Explicit SIMD values for Numba, whose auto-vectoriser cannot keep a tile in registers.

A *pixel* is LANES floats: one position of one channel in LANES images. A *group* is GROUP pixels.
Indices count pixels from the start of a contiguous array, or from an address, and nothing checks
bounds. In arithmetic the narrower operand repeats to the width of the wider. LLVM maps the vectors
to the host's instructions, so nothing here names a processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
GROUP = 4
PIXEL_BYTES = 4 * LANES

Array = np.ndarray[Any, np.dtype[Any]]
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)

# torch runs on OpenMP too. A second kind of pool would spin against it between kernels.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

kernel = numba.njit(parallel=True, cache=True, nogil=True, error_model="numpy")
serial_kernel = numba.njit(cache=True, error_model="numpy")
helper = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(_FLOAT, width)
        super().__init__(name=f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_PIXEL, _GROUP = Vector(LANES), Vector(LANES * GROUP)


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if not isinstance(kind, Vector):
        scalar = context.cast(builder, value, kind, types.float32)
        value = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), scalar, _INT(0))
    return _shuffle(builder, value, value, [lane % value.type.count for lane in range(width)])


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Type and generate an operation on `operands`, all widened to the widest of them."""
    result = max((kind for kind in operands if isinstance(kind, Vector)), key=lambda v: v.width)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, operands, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, result.width) for pair in pairs))

    return result(*operands), generate


def _define_operator(function: Any, instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(emit, left, right)

    @overload(function, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's signature.
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` where left < right. A NaN on either side gives `otherwise`."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(emit, left, right, then, otherwise)


def _floats(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return builder.inttoptr(value, _FLOAT.as_pointer())
    return context.make_array(kind)(context, builder, value).data


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """A pointer to `vector` at (array, pixel index), the first two arguments of an intrinsic."""
    data = _floats(context, builder, signature.args[0], values[0])
    offset = builder.mul(values[1], values[1].type(LANES))
    return builder.bitcast(builder.gep(data, [offset]), vector.llvm.as_pointer())


@intrinsic
def address(_: Any, array: Any, index: Any) -> Any:
    """It does not keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature, values, _PIXEL)
        return builder.ptrtoint(pointer, values[1].type)

    return types.intp(array, types.intp), generate


@intrinsic
def load_float(_: Any, array: Any, index: Any) -> Any:
    """Here the index counts floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = _floats(context, builder, signature.args[0], values[0])
        return builder.load(builder.gep(data, [values[1]]), typ=_FLOAT)

    return types.float32(array, types.intp), generate


def _define_load(vector: Vector) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = _address(context, builder, signature, values, vector)
            return builder.load(address, align=4, typ=vector.llvm)

        return vector(array, types.intp), generate

    return load


def _define_zero(vector: Vector) -> Any:
    @intrinsic
    def zero(_: Any) -> Any:
        return vector(), lambda *_: vector.llvm(None)

    return zero


load, load_group = _define_load(_PIXEL), _define_load(_GROUP)
zero_pixel, zero_group = _define_zero(_PIXEL), _define_zero(_GROUP)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a pixel into the cache. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, _PIXEL)
        shape = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def join(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors of one width, end to end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = values[:2], values[2:]
        halves = [_shuffle(builder, p, q, list(range(2 * a.width))) for p, q in pairs]
        return _shuffle(builder, halves[0], halves[1], list(range(4 * a.width)))

    return Vector(4 * a.width)(a, b, c, d), generate


@intrinsic
def split(_: Any, group: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [list(range(at, at + LANES)) for at in range(0, group.width, LANES)]
        pixels = [_shuffle(builder, values[0], values[0], each) for each in lanes]
        return context.make_tuple(builder, signature.return_type, pixels)

    return types.containers.UniTuple(_PIXEL, GROUP)(group), generate


@intrinsic
def sum_each_pixel(_: Any, vector: Any) -> Any:
    """LANES pixels become one, which holds the sum of each."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = range(0, vector.width, LANES)
        parts = [
            _shuffle(builder, values[0], values[0], list(range(at, at + LANES))) for at in starts
        ]
        even, odd = (list(range(first, 2 * LANES, 2)) for first in (0, 1))
        while len(parts) > 1:
            parts = [
                builder.fadd(_shuffle(builder, *pair, even), _shuffle(builder, *pair, odd))
                for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    return _PIXEL(vector), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            low = _shuffle(builder, value, value, list(range(half)))
            value = builder.fadd(low, _shuffle(builder, value, value, list(range(half, 2 * half))))
        return builder.extract_element(value, _INT(0))

    return types.float32(vector), generate


@inlined
def add_products(total: Array, left: Array, right: Array) -> Array:
    """Add to a pixel the products of two groups' pixels."""
    (a, b, c, d), (p, q, r, s) = split(left), split(right)
    return total + a * p + b * q + c * r + d * s


@inlined
def larger(least: Array | float, value: Array) -> Array:
    """A NaN in `value` stays."""
    return if_less(value, least, least, value)


@helper
def scratch(pixels: int) -> Array:
    """Zeros that start on a cache line, so that no pixel straddles two."""
    buffer = np.zeros((pixels + 1) * LANES, np.float32)
    start = -address(buffer, 0) // 4 % LANES
    return buffer[start : start + pixels * LANES]


@helper
def round_up(count: int) -> int:
    return (count + GROUP - 1) // GROUP * GROUP


@helper
def share(worker: int, workers: int, items: int) -> range:
    """One worker's run of neighbouring items."""
    return range(np.int64(worker) * items // workers, (np.int64(worker) + 1) * items // workers)
