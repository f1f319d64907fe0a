"""The GPU's instructions that Numba has no word for. `simulator.py` has a twin of each.

Memory is reached through plain pointers, to which an integer adds elements. A block of registers is
such a pointer too, so the loops over one must have a constant length.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import intrinsic, lower_builtin, models, overload, register_model

from fastgmm.kernels.cuda.layout import WARP

_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_ALL_LANES, _SHARED_SPACE = 0xFFFFFFFF, 3
capability = (0, 0)  # of the device for which `compiler.py` is building


def device(function: Callable[..., Any]) -> Any:
    """Mark a function that only a kernel calls."""
    return cuda.jit(device=True, forceinline=True)(function)


def _assemble(builder: Any, result: Any, text: str, constraints: str, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    call = builder.call(ir.InlineAsm(kind, text, constraints, side_effect=True), operands)
    call.attributes.add("convergent")
    return call


def _element(builder: Any, pointer: Any, index: int) -> Any:
    return builder.gep(pointer, [_I64(index)], inbounds=True)


def _read(builder: Any, pointer: Any, count: int) -> list[Any]:
    return [builder.load(_element(builder, pointer, i)) for i in range(count)]


def _write(builder: Any, pointer: Any, values: list[Any]) -> Any:
    for i, value in enumerate(values):
        builder.store(value, _element(builder, pointer, i))
    return pointer


def _registers(builder: Any, values: list[Any]) -> Any:
    block = cgutils.alloca_once(builder, ir.ArrayType(values[0].type, len(values)))
    return _write(builder, builder.bitcast(block, values[0].type.as_pointer()), values)


@intrinsic
def _advance(typing: Any, pointer: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]], inbounds=True)

    return pointer(pointer, types.int64), emit


@overload(operator.add, target="cuda")
def _add(pointer: Any, count: Any) -> Any:
    def add(pointer: Any, count: Any) -> Any:
        return _advance(pointer, count)

    return add if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer) else None


class _Span(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("fastgmm_span", types.int64)


@register_model(_Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        position = "position", types.EphemeralPointer(types.int32)
        super().__init__(manager, kind, [position, ("stop", types.int32), ("step", types.int32)])


@lower_builtin("getiter", _Span)
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


@lower_builtin("iternext", _Span)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], args[0])
    value = builder.load(state.position)
    result.set_valid(builder.icmp_signed("<", value, state.stop))
    result.yield_(builder.sext(value, _I64))
    builder.store(builder.add(value, state.step, flags=["nsw"]), state.position)


@intrinsic
def span(typing: Any, start: Any, stop: Any, step: Any) -> Any:
    """Count upwards in 32 bits. A `range` that is not unrolled takes ten instructions a step."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state = context.make_helper(builder, signature.return_type)
        first, state.stop, state.step = (builder.trunc(arg, _I32) for arg in args)
        state.position = cgutils.alloca_once_value(builder, first)
        return state._getvalue()

    return _Span()(*[types.int64] * 3), emit


@intrinsic
def present(typing: Any, pointer: Any) -> Any:
    """Say whether a pointer is not null."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, args[0])

    return types.boolean(pointer), emit


@intrinsic
def as_indices(typing: Any, pointer: Any) -> Any:
    """Return the same address, as one of 16-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(16).as_pointer())

    return types.CPointer(types.int16)(pointer), emit


@intrinsic
def shared_memory(typing: Any, like: Any) -> Any:
    """Return the start of the block's shared memory, as a pointer ``like`` another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type.pointee
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(kind, 0), "scratch", _SHARED_SPACE)
        memory.linkage, memory.align = "external", 16
        return builder.addrspacecast(memory.gep([_I32(0), _I32(0)]), kind.as_pointer())

    return like(like), emit


@intrinsic
def zeros(typing: Any, like: Any, count: Any) -> Any:
    """Return ``count`` registers of zero, of the type that ``like`` points to."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _registers(builder, [args[0].type.pointee(0)] * count.literal_value)

    return (like(like, count), emit) if isinstance(count, types.IntegerLiteral) else None


def _as_vector(builder: Any, pointer: Any, kind: Any, count: int) -> tuple[Any, int]:
    vector = ir.VectorType(pointer.type.pointee, count)
    return builder.bitcast(pointer, vector.as_pointer()), min(count * kind.bitwidth // 8, 16)


def _loader(constant: bool) -> Any:
    @intrinsic
    def load(typing: Any, pointer: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            n = count.literal_value
            address, alignment = _as_vector(builder, args[0], pointer.dtype, n)
            vector = builder.load(address, align=alignment)
            if constant:
                vector.set_metadata("invariant.load", builder.module.add_metadata([]))
            return _registers(builder, [builder.extract_element(vector, _I32(i)) for i in range(n)])

        return (pointer(pointer, count), emit) if isinstance(count, types.IntegerLiteral) else None

    return load


load = _loader(False)  # an aligned vector of ``count`` values, into registers
load_constant = _loader(True)  # the same, from memory that no thread of the kernel writes


@intrinsic
def store(typing: Any, pointer: Any, values: Any, count: Any) -> Any:
    """Write ``count`` registers as an aligned vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, alignment = _as_vector(builder, args[0], pointer.dtype, count.literal_value)
        vector = address.type.pointee(ir.Undefined)
        for i, value in enumerate(_read(builder, args[1], count.literal_value)):
            vector = builder.insert_element(vector, value, _I32(i))
        builder.store(vector, address, align=alignment)

    is_known = isinstance(count, types.IntegerLiteral)
    return (types.void(pointer, values, count), emit) if is_known else None


@intrinsic
def add_to(typing: Any, pointer: Any, value: Any) -> Any:
    """Add to a float64 in global memory, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _assemble(builder, ir.VoidType(), "red.global.add.f64 [$0], $1;", "l,d", *args)

    return types.void(pointer, types.float64), emit


def _mma(builder: Any, shape: str, a: list[Any], b: list[Any], c: list[Any]) -> list[Any]:
    numbers = iter(range(len(a) + len(b) + 2 * len(c)))
    groups = ["{" + ", ".join(f"${next(numbers)}" for _ in part) + "}" for part in (c, a, b, c)]
    letters = {"i32": "r", "float": "f", "double": "d"}
    operands = [*a, *b, *c]
    constraints = ["=" + letters[str(c[0].type)]] * len(c) + [
        letters[str(v.type)] for v in operands
    ]
    text, kind = f"mma.sync.aligned.{shape} {', '.join(groups)};", [v.type for v in c]
    result = _assemble(builder, ir.LiteralStructType(kind), text, ",".join(constraints), *operands)
    return [builder.extract_value(result, i) for i in range(len(c))]


def _split(builder: Any, values: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the bits of float32 values rounded to TF32's 11 digits, and of what is left."""
    bits = [builder.add(builder.bitcast(value, _I32), _I32(0x1000)) for value in values]
    highs = [builder.and_(word, _I32(-0x2000)) for word in bits]
    lows = [builder.fsub(v, builder.bitcast(h, _F32)) for v, h in zip(values, highs, strict=True)]
    return highs, [builder.bitcast(low, _I32) for low in lows]


@intrinsic
def multiply_add(typing: Any, sums: Any, rows: Any, column: Any) -> Any:
    """Add a 16 x 8 by 8 x 8 product to ``sums``, with the whole warp, on the tensor cores.

    Lane ``4 g + q`` gives entries ``2 q`` and ``2 q + 1`` of rows ``g`` and ``g + 8`` of the one
    matrix, and of column ``g`` of the other. It holds those entries of those rows of the sums.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        c, pairs, b = (_read(builder, p, n) for p, n in zip(args, (4, 4, 2), strict=True))
        a = pairs[::2] + pairs[1::2]
        if sums.dtype == types.float32:
            # Three TF32 products keep nearly all of float32's digits.
            (a_high, a_low), (b_high, b_low) = _split(builder, a), _split(builder, b)
            for left, right in (a_low, b_high), (a_high, b_low), (a_high, b_high):
                c = _mma(builder, "m16n8k8.row.col.f32.tf32.tf32.f32", left, right, c)
        elif capability >= (9, 0):
            c = _mma(builder, "m16n8k8.row.col.f64.f64.f64.f64", a, b, c)
        else:
            for i in range(4):
                half, operands = slice(i % 2 * 2, i % 2 * 2 + 2), ([a[i]], [b[i // 2]])
                c[half] = _mma(builder, "m8n8k4.row.col.f64.f64.f64.f64", *operands, c[half])
        _write(builder, args[0], c)

    return types.void(sums, rows, column), emit


@intrinsic
def exp(typing: Any, value: Any) -> Any:
    """Return the exponential. In float32 it is the hardware's, good to a few units of rounding."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "__nv_fast_expf" if value == types.float32 else "__nv_exp"
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return value(value), emit


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    """Return the quotient of two counts below 2**32, for far less than a 64-bit division."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.udiv(*(builder.trunc(arg, _I32) for arg in args)), _I64)

    return types.int64(types.int64, types.int64), emit


@device
def thread_index() -> int:
    """Return this thread's number in its block."""
    return types.int64(cuda.threadIdx.x)


@device
def warp_index() -> int:
    """Return this warp's number in its block, so that the compiler sees all its lanes agree."""
    return types.int64(cuda.shfl_sync(_ALL_LANES, types.int32(thread_index() // WARP), 0))


@device
def block_index() -> int:
    """Return this block's number."""
    return types.int64(cuda.blockIdx.x)


@device
def barrier() -> None:
    """Wait for the whole block, and see what it has written."""
    cuda.syncthreads()


@device
def exchange(value: Any, distance: int) -> Any:
    """Return the value of the lane whose number is this one's, exclusive-or ``distance``."""
    return cuda.shfl_xor_sync(_ALL_LANES, value, distance)


@device
def count_lanes(condition: bool) -> tuple[int, int]:
    """Return in how many earlier lanes a condition holds, and in how many of the whole warp."""
    cuda.syncwarp(_ALL_LANES)  # orders the lanes' reads before this and their writes after it
    votes = types.uint32(cuda.ballot_sync(_ALL_LANES, condition))
    earlier = types.uint32(votes & (1 << thread_index() % WARP) - 1)
    return types.int64(cuda.popc(earlier)), types.int64(cuda.popc(votes))
