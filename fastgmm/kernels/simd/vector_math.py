"""LLVM instructions for arithmetic on one vector register. Numba has no vector exp or log."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

Register: TypeAlias = Any  # an LLVM vector value
_I32 = ir.IntType(32)


def shuffle(builder: Any, a: Register, b: Register, lanes: Sequence[int]) -> Register:
    """Pick ``lanes`` from the concatenation of ``a`` and ``b``."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def splat(builder: Any, scalar: Any, lanes: int) -> Register:
    """Copy ``scalar`` into every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, lanes), None))


def fma(builder: Any, a: Register, b: Register, c: Register) -> Register:
    """``a * b + c``, fused where the CPU can."""
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    kind = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


def where_greater(builder: Any, a: Register, b: Register, yes: Register, no: Register) -> Register:
    """``yes`` where ``a > b``, and ``no`` elsewhere, NaN included."""
    return builder.select(builder.fcmp_ordered(">", a, b), yes, no)


def where_nan(builder: Any, x: Register, yes: Register, no: Register) -> Register:
    """``yes`` where ``x`` is NaN, and ``no`` elsewhere."""
    return builder.select(builder.fcmp_unordered("uno", x, x), yes, no)


def widen(builder: Any, x: Register) -> Register:
    """Convert to float64."""
    return builder.fpext(x, ir.VectorType(ir.DoubleType(), x.type.count))


def sum_lanes(builder: Any, registers: Sequence[Register]) -> Register:
    """Add up each register's lanes, and return the sums as one float64 vector.

    Registers are folded in pairs, so n sums take about 3n instructions, not 7n.
    """
    count, lanes = len(registers), registers[0].type.count
    parts = [*registers, *[registers[-1]] * ((1 << (count - 1).bit_length()) - count)]
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    (joined,) = parts
    while lanes > 1:
        lanes //= 2
        low = [i for i in range(joined.type.count) if not i & lanes]
        halves = (
            shuffle(builder, joined, joined, low),
            shuffle(builder, joined, joined, [i + lanes for i in low]),
        )
        joined = builder.fadd(*halves)
    return widen(builder, shuffle(builder, joined, joined, range(count)))


def _constant(builder: Any, like: Register, value: float) -> Register:
    return splat(builder, like.type.element(value), like.type.count)


def _polynomial(builder: Any, x: Register, coefficients: Sequence[float]) -> Register:
    """Evaluate the even and the odd terms side by side, which halves the chain of latencies."""
    square, halves = builder.fmul(x, x), []
    for terms in coefficients[::2], coefficients[1::2]:
        half = _constant(builder, x, terms[-1])
        for term in terms[-2::-1]:
            half = fma(builder, half, square, _constant(builder, x, term))
        halves.append(half)
    return fma(builder, halves[1], x, halves[0])


def _format(x: Register) -> tuple[bool, int, ir.VectorType]:
    """Return whether ``x`` is float64, its mantissa bits, and the integer type of its width."""
    double = x.type.element == ir.DoubleType()
    return (
        double,
        52 if double else 23,
        ir.VectorType(ir.IntType(64 if double else 32), x.type.count),
    )


@cache
def _exp_coefficients(degree: int) -> list[float]:
    """Economise the Taylor series on |x| < ln(2) / 2, keeping exp(0) exactly 1."""
    tail = np.polynomial.Polynomial([1 / math.factorial(n + 1) for n in range(18)])
    series = tail.convert(domain=[-0.35, 0.35], kind=np.polynomial.Chebyshev).truncate(degree)
    return [1.0, *map(float, series.convert(kind=np.polynomial.Polynomial).coef)]


def exp(builder: Any, x: Register) -> Register:
    """``exp(x)``, for results that are normal numbers."""
    double, mantissa, integers = _format(x)
    # Adding this constant rounds to an integer, which is left in the low bits.
    rounder = _constant(builder, x, 1.5 * 2.0**mantissa)
    power = fma(builder, x, _constant(builder, x, 1 / math.log(2)), rounder)
    rest = fma(builder, builder.fsub(power, rounder), _constant(builder, x, -math.log(2)), x)
    bits = builder.bitcast(
        _polynomial(builder, rest, _exp_coefficients(11 if double else 6)), integers
    )
    exponent = builder.shl(builder.bitcast(power, integers), _constant(builder, bits, mantissa))
    return builder.bitcast(builder.add(bits, exponent), x.type)


def log(builder: Any, x: Register) -> Register:
    """``log(x)``, for positive normal ``x``."""
    double, mantissa, integers = _format(x)
    bits = builder.bitcast(x, integers)
    shift = _constant(builder, bits, mantissa)
    # x = 2**power * m, with m between sqrt(1/2) and sqrt(2).
    lowest = builder.bitcast(_constant(builder, x, math.sqrt(0.5)), integers)
    power = builder.ashr(builder.sub(bits, lowest), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), x.type)
    one = _constant(builder, x, 1.0)
    t = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    odd_terms = [2 / (2 * n + 1) for n in range(10 if double else 5)]  # log m = 2 atanh t
    log_m = builder.fmul(t, _polynomial(builder, builder.fmul(t, t), odd_terms))
    whole = builder.sitofp(builder.trunc(power, ir.VectorType(_I32, x.type.count)), x.type)
    return fma(builder, whole, _constant(builder, x, math.log(2)), log_m)
