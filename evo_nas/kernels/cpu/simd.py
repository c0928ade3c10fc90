"""Explicit SIMD values for Numba, whose auto-vectoriser cannot keep a tile in registers.

A *pixel* is LANES floats: one position of one channel in LANES images. A *group* is GROUP pixels,
and a *stack* is ROWS. Indices count pixels from the start of a contiguous array, or from an
address, and nothing checks bounds. In arithmetic, a number or a single pixel repeats to the length
of the other operand.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

# A tile of GROUP stacks must fit the registers beside its operands. AVX-512 has 32 of 16 floats.
# AVX2 has 16 of 8, and NEON the same room in halves.
_FEATURES = numba.config.CPU_FEATURES
WIDE = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
LANES, ROWS = (16, 4) if WIDE else (8, 3)
GROUP = 4
PIXEL_BYTES = 4 * LANES
LINE_BYTES = 64

type Array = np.ndarray[Any, np.dtype[Any]]
_FLOAT, _INT, _ADDRESS = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_REGISTER = ir.VectorType(_FLOAT, LANES)

# Unlike njit, this does not compile a function again for each constant that it is given.
helper = register_jitable(error_model="numpy", no_cfunc_wrapper=True)
inlined = register_jitable(error_model="numpy", no_cfunc_wrapper=True, forceinline=True)


class Pixels(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        self.llvm = ir.ArrayType(_REGISTER, count)
        super().__init__(name=f"Pixels{count}x{LANES}")


@register_model(Pixels)
class _PixelsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pixels: Pixels) -> None:
        super().__init__(manager, pixels, pixels.llvm)


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_REGISTER(None), scalar, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Type and generate an operation on `operands`, all repeated to the longest of them."""
    count = max(kind.count for kind in operands if isinstance(kind, Pixels))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        columns = [
            cgutils.unpack_tuple(builder, value) * (count // kind.count)
            if isinstance(kind, Pixels)
            else [_splat(builder, context.cast(builder, value, kind, types.float32))] * count
            for value, kind in zip(values, operands, strict=True)
        ]
        results = [emit(builder, *each) for each in zip(*columns, strict=True)]
        return cgutils.pack_array(builder, results)

    return Pixels(count)(*operands), generate


def _define_operator(function: Any, instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    @type_callable(function)
    def choose(_: Any) -> Any:
        return lambda a, b: _lanewise(emit, a, b)[0] if isinstance(a, Pixels) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    lower_builtin(function, Pixels, types.Any)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` where left < right. A NaN on either side gives `otherwise`."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(emit, left, right, then, otherwise)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, unit: Any) -> Any:
    """To the `unit` at (array or address, index), the first two arguments of an intrinsic."""
    kind, start = signature.args[0], values[0]
    if not isinstance(kind, types.Integer):
        start = builder.ptrtoint(context.make_array(kind)(context, builder, start).data, _ADDRESS)
    return builder.gep(builder.inttoptr(start, unit.as_pointer()), [values[1]])


@intrinsic
def address(_: Any, array: Any, index: Any) -> Any:
    """It does not keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(_pointer(context, builder, signature, values, _REGISTER), _ADDRESS)

    return types.intp(array, types.intp), generate


@intrinsic
def load_float(_: Any, array: Any, index: Any) -> Any:
    """Here the index counts floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, _FLOAT))

    return types.float32(array, types.intp), generate


def _define_load(count: int, unit: Any = _REGISTER) -> Any:
    """Where the unit is a float, each one fills a pixel."""

    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first = _pointer(context, builder, signature, values, unit)
            loaded = [builder.load(builder.gep(first, [_INT(at)]), align=4) for at in range(count)]
            pixels = loaded if unit == _REGISTER else [_splat(builder, each) for each in loaded]
            return cgutils.pack_array(builder, pixels)

        return Pixels(count)(array, types.intp), generate

    return load


def _define_zero(pixels: Pixels) -> Any:
    @intrinsic
    def zero(_: Any) -> Any:
        return pixels(), lambda *_: pixels.llvm(None)

    return zero


load, load_group, load_stack = map(_define_load, (1, GROUP, ROWS))
load_floats_as_stack = _define_load(ROWS, _FLOAT)
zero_pixel, zero_group, zero_stack = (_define_zero(Pixels(count)) for count in (1, GROUP, ROWS))


@intrinsic
def store(_: Any, array: Any, index: Any, pixels: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = _pointer(context, builder, signature, values, _REGISTER)
        for at, pixel in enumerate(cgutils.unpack_tuple(builder, values[2])):
            builder.store(pixel, builder.gep(first, [_INT(at)]), align=4)

    return types.void(array, types.intp, pixels), generate


def _pointers(builder: Any, addresses: Any, index: Any) -> list[Any]:
    starts = cgutils.unpack_tuple(builder, addresses)
    return [builder.gep(builder.inttoptr(at, _REGISTER.as_pointer()), [index]) for at in starts]


@intrinsic
def gather(_: Any, addresses: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels = [builder.load(each, align=4) for each in _pointers(builder, *values)]
        return cgutils.pack_array(builder, pixels)

    return Pixels(len(addresses))(addresses, types.intp), generate


@intrinsic
def scatter(_: Any, addresses: Any, index: Any, pixels: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for at, pointer in enumerate(_pointers(builder, *values[:2])):
            builder.store(builder.extract_value(values[2], at), pointer, align=4)

    return types.void(addresses, types.intp, pixels), generate


@intrinsic
def keep_in_order(_: Any) -> Any:
    """LLVM neither unrolls the loop around this nor moves loads past it.

    Either would spill a tile that only just fits the registers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, index: Any, pixels: Any) -> Any:
    """Start fetching a constant number of pixels. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = _pointer(context, builder, signature, values, _REGISTER)
        shape = ir.FunctionType(ir.VoidType(), [first.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for at in range(0, pixels.literal_value, LINE_BYTES // PIXEL_BYTES):
            builder.call(function, [builder.gep(first, [_INT(at)]), _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp, pixels), generate


@intrinsic
def split(_: Any, pixels: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        each = [cgutils.pack_array(builder, [p]) for p in cgutils.unpack_tuple(builder, values[0])]
        return context.make_tuple(builder, signature.return_type, each)

    return types.containers.UniTuple(Pixels(1), pixels.count)(pixels), generate


def _add_neighbours(builder: Any, left: Any, right: Any, step: int) -> Any:
    """Halve each of two registers, into one. Single floats move only within their own four."""
    if step < 2:
        even = [four + at for four in range(0, LANES, 4) for at in (0, 2, LANES, LANES + 2)]
    else:
        even = [lane for lane in range(2 * LANES) if lane % 8 < 4]
    odd = [lane + (1 if step < 2 else 4) for lane in even]
    return builder.fadd(*(_shuffle(builder, left, right, lanes) for lanes in (even, odd)))


@intrinsic
def sum_each_pixel(_: Any, parts: Any) -> Any:
    """For a tuple of stacks, the sum of each of their pixels in turn, a lane each."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stacks = cgutils.unpack_tuple(builder, values[0])
        pixels = [pixel for stack in stacks for pixel in cgutils.unpack_tuple(builder, stack)]
        for step in range(LANES.bit_length() - 1):
            pairs = zip(pixels[::2], [*pixels[1::2], pixels[-1]], strict=False)
            pixels = [_add_neighbours(builder, *pair, step) for pair in pairs]
        return cgutils.pack_array(builder, pixels)

    return Pixels(-(-len(parts) * ROWS // LANES))(parts), generate


@intrinsic
def sum_lanes(_: Any, pixel: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.extract_value(values[0], 0)
        while half := value.type.count // 2:
            low = _shuffle(builder, value, value, list(range(half)))
            value = builder.fadd(low, _shuffle(builder, value, value, list(range(half, 2 * half))))
        return builder.extract_element(value, _INT(0))

    return types.float32(pixel), generate


@inlined
def add_products(total: Array, left: Array, right: Array) -> Array:
    """Add to a pixel the products of two groups' pixels."""
    (a, b, c, d), (p, q, r, s) = split(left), split(right)
    return total + a * p + b * q + c * r + d * s


@intrinsic
def larger(_: Any, least: Any, value: Any) -> Any:
    """A NaN in `value` stays."""

    def emit(builder: Any, least: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", value, least), least, value)

    return _lanewise(emit, least, value)


@helper
def scratch(pixels: int) -> Array:
    """Zeros that start on a cache line, so that no pixel straddles two."""
    buffer = np.zeros(pixels * LANES + LINE_BYTES // 4, np.float32)
    start = -address(buffer, 0) % LINE_BYTES // 4
    return buffer[start : start + pixels * LANES]


@helper
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@helper
def share(worker: int, workers: int, items: int) -> range:
    """One worker's run of neighbouring items."""
    return range(worker * items // workers, (worker + 1) * items // workers)
