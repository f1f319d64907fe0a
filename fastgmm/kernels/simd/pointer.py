"""Pointers for compiled code: ``p + n``, ``p[i]`` and ``p[i] = x``.

Tile kernels take pointers, not arrays: an array is seven words with wrap-around indexing, which
slows both the compiler and the loops. With ``NUMBA_BOUNDSCHECK=1`` every access through a
pointer, vectors included, is checked against the end of its memory.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastgmm.kernels.simd.host import CACHE_LINE

Pointer: TypeAlias = Any  # annotates values that exist in compiled code only
Emitter: TypeAlias = tuple[Any, Callable[..., Any]]  # an intrinsic's signature and code generator


class PointerType(types.Type):
    """An address, and the number of elements that may be reached from it."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"fastgmm.pointer[{dtype}]")


@register_model(PointerType)
class _PointerModel(models.StructModel):
    def __init__(self, manager: Any, kind: PointerType) -> None:
        members = [("address", types.CPointer(kind.dtype)), ("size", types.intp)]
        super().__init__(manager, kind, members)


def address(context: Any, builder: Any, pointer: Any, index: Any, count: int = 1) -> Any:
    """Emit the address of the ``count`` elements that start at ``pointer[index]``."""
    start, size = cgutils.unpack_tuple(builder, pointer, 2)
    if context.enable_boundscheck:
        before = builder.icmp_signed("<", index, index.type(0))
        beyond = builder.icmp_signed(">", builder.add(index, index.type(count)), size)
        with cgutils.if_unlikely(builder, builder.or_(before, beyond)):
            context.call_conv.return_user_exc(builder, IndexError, ("pointer out of bounds",))
    return builder.gep(start, [index], inbounds=True)


def _advance(builder: Any, pointer: Any, count: Any) -> Any:
    start, size = cgutils.unpack_tuple(builder, pointer, 2)
    moved = [builder.gep(start, [count]), builder.sub(size, count)]
    return cgutils.make_anonymous_struct(builder, moved)


@intrinsic
def pointer(_: Any, array: Any) -> Emitter:
    """Point at the first element of a contiguous array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        struct = context.make_array(array)(context, builder, args[0])
        return cgutils.make_anonymous_struct(builder, [struct.data, struct.nitems])

    return PointerType(array.dtype)(array), emit


@intrinsic
def carve(_: Any, memory: Any, size: Any) -> Emitter:
    """Cut ``size`` elements from ``memory``, starting on a cache line: ``(piece, rest)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = args[1].type
        location = builder.ptrtoint(builder.extract_value(args[0], 0), word)
        gap = builder.and_(builder.neg(location), word(CACHE_LINE - 1))
        start = _advance(builder, args[0], builder.udiv(gap, word(memory.dtype.bitwidth // 8)))
        address(context, builder, start, args[1], count=0)
        pieces = [builder.insert_value(start, args[1], 1), _advance(builder, start, args[1])]
        return context.make_tuple(builder, signature.return_type, pieces)

    return types.UniTuple(memory, 2)(memory, types.intp), emit


@intrinsic
def take_ticket(_: Any, counter: Any) -> Emitter:
    """Increment ``counter[0]`` atomically, and return the value that it had."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        cell = builder.extract_value(args[0], 0)
        return builder.atomic_rmw("add", cell, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), emit


@intrinsic
def prefetch(_: Any, p: Any) -> Emitter:
    """Ask for a cache line to be brought to L2. Any address is allowed."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        word, start = ir.IntType(32), builder.extract_value(args[0], 0)
        start = builder.bitcast(start, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [start, word(0), word(2), word(1)])

    return types.void(p), emit


@intrinsic
def box(_: Any, value: Any) -> Emitter:
    """Copy a value to the caller's stack, and return its address as an integer."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        place = cgutils.alloca_once(builder, args[0].type)
        builder.store(args[0], place)
        return builder.ptrtoint(place, cgutils.intp_t)

    return types.intp(value), emit


def unboxer(kind: types.Type) -> Callable[[int], Any]:
    """Return the function that undoes `box` for one type. Only the fields in use are read."""

    @intrinsic
    def unbox(_: Any, place: Any) -> Emitter:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.load(
                builder.inttoptr(args[0], context.get_value_type(kind).as_pointer())
            )

        return kind(types.intp), emit

    return unbox


@intrinsic
def call(_: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Emitter:
    """Call the kernel of four integers at a `native_address`, and pass on its error."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        convention, kinds = context.call_conv, [types.intp] * 4
        callee = builder.inttoptr(
            args[0], convention.get_function_type(types.void, kinds).as_pointer()
        )
        callee.args = callee.function_type.args  # Numba expects these of a function
        status, _ = convention.call_function(builder, callee, types.void, kinds, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(*[types.intp] * 5), emit


def _is_indexing(pointer: Any, index: Any) -> bool:
    return isinstance(pointer, PointerType) and isinstance(index, types.Integer)


# These are typed and lowered directly, since each `@overload` would compile a function.
@type_callable(operator.add)
def _type_add(_: Any) -> Callable[..., Any]:
    return lambda p, count: p(p, types.intp) if _is_indexing(p, count) else None


@type_callable(operator.getitem)
def _type_read(_: Any) -> Callable[..., Any]:
    return lambda p, index: p.dtype(p, types.intp) if _is_indexing(p, index) else None


@type_callable(operator.setitem)
def _type_write(_: Any) -> Callable[..., Any]:
    return lambda p, i, x: types.void(p, types.intp, p.dtype) if _is_indexing(p, i) else None


@lower_builtin(operator.add, PointerType, types.intp)
def _add(_context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> Any:
    return _advance(builder, *args)


@lower_builtin(operator.getitem, PointerType, types.intp)
def _read(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> Any:
    return builder.load(address(context, builder, *args))


@lower_builtin(operator.setitem, PointerType, types.intp, types.Number)
def _write(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> Any:
    builder.store(args[2], address(context, builder, *args[:2]))
    return context.get_dummy_value()
