"""Blocks of SIMD registers as values in compiled code.

A block is a small grid, ``rows x registers``, of native vectors. Arithmetic broadcasts as in
NumPy, so a ``4 x 1`` block times a ``1 x 3`` block is their ``4 x 3`` outer product, and a scalar
fits any block. That one rule unrolls every micro-kernel. Shapes are compile-time constants.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastgmm.kernels.simd import vector_math
from fastgmm.kernels.simd.host import PANEL, REGISTER_BYTES
from fastgmm.kernels.simd.pointer import Emitter, address

Block: TypeAlias = Any  # annotates values that exist in compiled code only
_shaped = intrinsic(prefer_literal=True)


class BlockType(types.Type):
    """Numba's type for a block."""

    def __init__(self, dtype: types.Float, rows: int, registers: int) -> None:
        self.dtype, self.rows, self.registers = dtype, rows, registers
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"fastgmm.block[{rows}x{registers}x{self.lanes} {dtype}]")

    def cells(self) -> Iterator[tuple[int, int]]:
        """Yield ``(row, register)`` in storage order."""
        return product(range(self.rows), range(self.registers))

    def cell(self, builder: Any, value: Any, row: int, register: int) -> Any:
        """Emit one register of ``value``; an axis of length one broadcasts."""
        position = row % self.rows * self.registers + register % self.registers
        return builder.extract_value(value, position)

    def build(self, builder: Any, make: Callable[[int, int], Any]) -> Any:
        """Emit a block whose registers are ``make(row, register)``."""
        return cgutils.pack_array(builder, [make(*cell) for cell in self.cells()])


@register_model(BlockType)
class _BlockModel(models.PrimitiveModel):
    # An array of native vectors: one long LLVM vector took up to four times as long.
    def __init__(self, manager: Any, kind: BlockType) -> None:
        register = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(register, kind.rows * kind.registers))


# Arithmetic


def _broadcast(*operands: Any) -> BlockType | None:
    blocks = [kind for kind in operands if isinstance(kind, BlockType)]
    if not blocks:
        return None
    rows, registers = max(b.rows for b in blocks), max(b.registers for b in blocks)
    return BlockType(blocks[0].dtype, rows, registers)


def _elementwise(instruction: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = signature.return_type

        def operand(kind: Any, value: Any) -> Callable[[int, int], Any]:
            if isinstance(kind, BlockType):
                return lambda *cell: kind.cell(builder, value, *cell)
            scalar = context.cast(builder, value, kind, result.dtype)
            register = vector_math.splat(builder, scalar, result.lanes)
            return lambda *_: register

        operands = list(map(operand, signature.args, args))
        return result.build(builder, lambda *at: instruction(builder, *(x(*at) for x in operands)))

    return emit


def _function(instruction: Callable[..., Any], *operands: Any) -> Emitter:
    result: Any = _broadcast(*operands)
    return result(*operands), _elementwise(instruction)


for _operator, _instruction in [
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
]:
    type_callable(_operator)(lambda _: lambda a, b: _broadcast(a, b))
    for _pair in [(BlockType, BlockType), (BlockType, types.Number), (types.Number, BlockType)]:
        lower_builtin(_operator, *_pair)(_elementwise(_instruction))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Emitter:
    """``a * b + c``."""
    return _function(vector_math.fma, a, b, c)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Emitter:
    """``yes`` where ``a > b``, and ``no`` elsewhere, NaN included."""
    return _function(vector_math.where_greater, a, b, yes, no)


@intrinsic
def where_nan(_: Any, x: Any, yes: Any, no: Any) -> Emitter:
    """``yes`` where ``x`` is NaN, and ``no`` elsewhere."""
    return _function(vector_math.where_nan, x, yes, no)


@intrinsic
def exp(_: Any, x: Any) -> Emitter:
    """``exp(x)``, for results that are normal numbers."""
    return _function(vector_math.exp, x)


@intrinsic
def log(_: Any, x: Any) -> Emitter:
    """``log(x)``, for positive normal ``x``."""
    return _function(vector_math.log, x)


@intrinsic
def total(_: Any, block: Any) -> Emitter:
    """Add up every lane of every register, and return a float64."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        result, *rest = cgutils.unpack_tuple(builder, args[0])
        for register in rest:
            result = builder.fadd(result, register)
        return builder.extract_element(vector_math.sum_lanes(builder, [result]), ir.IntType(32)(0))

    return types.float64(block), emit


@intrinsic
def bits_above(_: Any, block: Any, limit: Any) -> Emitter:
    """Return an integer with one bit per lane, set where the lane exceeds ``limit``."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = ir.IntType(64)
        bits, limits = word(0), vector_math.splat(builder, args[1], block.lanes)
        for i, register in enumerate(cgutils.unpack_tuple(builder, args[0])):
            above = builder.fcmp_ordered(">", register, limits)
            mask = builder.zext(builder.bitcast(above, ir.IntType(block.lanes)), word)
            bits = builder.or_(bits, builder.shl(mask, word(i * block.lanes)))
        return bits

    return types.int64(block, block.dtype), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Emitter:
    """Count the set bits of an integer."""
    return bits(bits), lambda _context, builder, _, args: builder.ctpop(args[0])


# Shapes


@intrinsic
def lanes(_: Any, p: Any) -> Emitter:
    """Lanes per register for ``p``'s values, as a constant that LLVM can fold."""
    count = BlockType(p.dtype, 1, 1).lanes
    return types.intp(p), lambda context, *_: context.get_constant(types.intp, count)


@_shaped
def zeros(_: Any, p: Any, rows: Any, registers: Any) -> Emitter:
    """Return a block of zeros of ``p``'s type."""
    result = BlockType(p.dtype, rows.literal_value, registers.literal_value)
    return result(p, rows, registers), lambda context, *_: context.get_constant_null(result)


def _rearranged(block: Any, rows: int, registers: int, source: Callable[..., Any]) -> Emitter:
    result = BlockType(block.dtype, rows, registers)

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return result.build(builder, lambda *at: block.cell(builder, args[0], *source(*at)))

    return result(block), emit


@intrinsic
def flip(_: Any, block: Any) -> Emitter:
    """Swap the grid's axes; lanes stay where they are."""
    return _rearranged(block, block.registers, block.rows, lambda i, j: (j, i))


@intrinsic
def first_row(_: Any, block: Any) -> Emitter:
    """Return the block's first row."""
    return _rearranged(block, 1, block.registers, lambda _, j: (0, j))


@intrinsic
def roll(_: Any, block: Any) -> Emitter:
    """Move each row up by one, and the first to the end."""
    return _rearranged(block, block.rows, block.registers, lambda i, j: (i + 1, j))


# Memory. Row i of a block lies at `p + i * stride`, and its registers follow one another.


def _at(context: Any, builder: Any, args: Any, row: int, column: int, count: int) -> Any:
    """Emit the address of a vector of ``count`` values, for ``args = (p, stride, ...)``."""
    p, stride = args[:2]
    index = builder.add(builder.mul(stride, stride.type(row)), stride.type(column))
    start = address(context, builder, p, index, count)
    return builder.bitcast(start, ir.VectorType(start.type.pointee, count).as_pointer())


@_shaped
def load(_: Any, p: Any, stride: Any, rows: Any, registers: Any) -> Emitter:
    """Read a block."""
    result = BlockType(p.dtype, rows.literal_value, registers.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def read(i: int, j: int) -> Any:
            source = _at(context, builder, args, i, j * result.lanes, result.lanes)
            return builder.load(source, align=4)

        return result.build(builder, read)

    return result(p, types.intp, rows, registers), emit


@_shaped
def load_scalars(_: Any, p: Any, stride: Any, rows: Any) -> Emitter:
    """Read a ``rows x 1`` block whose row i has ``p[i * stride]`` in every lane."""
    result = BlockType(p.dtype, rows.literal_value, 1)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def read(i: int, _: int) -> Any:
            value = builder.load(_at(context, builder, args, i, 0, 1), align=4)
            return vector_math.shuffle(builder, value, value, [0] * result.lanes)

        return result.build(builder, read)

    return result(p, types.intp, rows), emit


@intrinsic
def load_transposed(_: Any, p: Any, stride: Any) -> Emitter:
    """Read a ``PANEL x 1`` block whose row i has ``p[lane * stride + i]`` in each lane."""
    result = BlockType(p.dtype, PANEL, 1)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sources = [_at(context, builder, args, lane, 0, PANEL) for lane in range(result.lanes)]
        parts = [builder.load(source, align=4) for source in sources]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [vector_math.shuffle(builder, a, b, both) for a, b in pairs]
        (joined,), size = parts, PANEL * result.lanes
        return result.build(
            builder,
            lambda i, _: vector_math.shuffle(builder, joined, joined, range(i, size, PANEL)),
        )

    return result(p, types.intp), emit


@intrinsic
def store(_: Any, p: Any, stride: Any, block: Any) -> Emitter:
    """Write a block."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for i, j in block.cells():
            target = _at(context, builder, args, i, j * block.lanes, block.lanes)
            builder.store(block.cell(builder, args[2], i, j), target, align=4)

    return types.void(p, types.intp, block), emit


def _add_at(context: Any, builder: Any, args: Any, row: int, column: int, values: Any) -> None:
    target = _at(context, builder, args, row, column, values.type.count)
    values = builder.fptrunc(values, target.type.pointee)  # nothing, if that is float64 too
    builder.store(builder.fadd(builder.load(target, align=4), values), target, align=4)


@intrinsic
def add_to(_: Any, p: Any, stride: Any, block: Any) -> Emitter:
    """Add a block to float64 memory."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for i, j in block.cells():
            values = vector_math.widen(builder, block.cell(builder, args[2], i, j))
            _add_at(context, builder, args, i, j * block.lanes, values)

    return types.void(p, types.intp, block), emit


@_shaped
def add_totals(_: Any, p: Any, stride: Any, block: Any, lower: Any) -> Emitter:
    """Add the sum of register ``(i, j)``'s lanes to ``p[i * stride + j]``.

    With ``lower``, only for ``j <= i``. LLVM then drops the work behind the other registers.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for i in range(block.rows):
            columns = range(i + 1 if lower.literal_value else block.registers)
            row = [block.cell(builder, args[2], i, j) for j in columns]
            _add_at(context, builder, args, i, 0, vector_math.sum_lanes(builder, row))

    return types.void(p, types.intp, block, lower), emit
