"""Compiled reading of a plain number, such as -1.5e3, to the nearest float64.

The rounding is that of Lemire (2021), "Number parsing at a gigabyte per second". What it cannot
settle is declined: ties, more than 19 digits, and magnitudes near the ends of float64's range.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from fastgmm.kernels.runtime.compiler import inlined
from fastgmm.kernels.simd.pointer import Emitter, Pointer, address

_WINDOW = 32  # bytes that are looked at together, so that a number's length costs no branch
MARGIN = _WINDOW + 1  # bytes that must exist before and after the text

_LEAST_POWER, _MOST_POWER = -280, 280
_PLUS, _MINUS, _ZERO, _LOWER_E, _UPPER_E = b"+-0eE"
_TENS = np.array([float(10**n) for n in range(23)])
_BYTES = ir.VectorType(ir.IntType(8), _WINDOW)


def _power_of_ten(power: int) -> tuple[int, int, int]:
    """Return the two upper words of 10**power, and the power of two that scales the first."""
    numerator, denominator = (Fraction(10) ** power).as_integer_ratio()
    scaled = (numerator << 2000) // denominator
    excess = scaled.bit_length() - 128
    return *divmod(scaled >> excess, 2**64), (excess + 64 - 2000) % 2**64


_POWERS = np.array([_power_of_ten(p) for p in range(_LEAST_POWER, _MOST_POWER + 1)], np.uint64)


def _digit_values(context: Any, builder: Any, text: Any, start: Any) -> Any:
    """Emit the load of a window in which digits become 0 to 9, and other bytes more."""
    place = builder.bitcast(address(context, builder, text, start, _WINDOW), _BYTES.as_pointer())
    return builder.sub(builder.load(place, align=1), _BYTES([_ZERO] * _WINDOW))


@intrinsic
def _non_digits(_: Any, text: Any, start: Any) -> Emitter:
    """Return a bit for each byte from ``start`` on that is no digit, or is beyond the window."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values, word = _digit_values(context, builder, *args), ir.IntType(64)
        found = builder.icmp_unsigned(">", values, _BYTES([9] * _WINDOW))
        bits = builder.zext(builder.bitcast(found, ir.IntType(_WINDOW)), word)
        return builder.or_(bits, word(-1 << _WINDOW))

    return types.int64(text, types.intp), emit


@intrinsic
def _octets(_: Any, text: Any, end: Any, n_digits: Any, n_unbroken: Any) -> Emitter:
    """Return the digits before ``end`` in groups of eight. A mark precedes the unbroken ones."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        text, end, n_digits, n_unbroken = args

        def last(count: Any, these: Any, others: Any) -> Any:
            lane = builder.trunc(count, _BYTES.element)
            first = builder.insert_element(_BYTES(None), lane, ir.IntType(32)(0))
            counts = builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), _WINDOW)(None)
            )
            is_last = builder.icmp_signed("<", _BYTES(list(range(_WINDOW))[::-1]), counts)
            return builder.select(is_last, these, others)

        starts = (builder.sub(end, end.type(_WINDOW + skipped)) for skipped in (0, 1))
        windows = (_digit_values(context, builder, text, start) for start in starts)
        groups = last(n_digits, last(n_unbroken, *windows), _BYTES(None))
        for size in 1, 2, 4:  # neighbours join into groups of twice the size
            pairs = ir.VectorType(ir.IntType(16 * size), _WINDOW // (2 * size))
            both, bits = builder.bitcast(groups, pairs), 8 * size
            upper = builder.and_(both, pairs([2**bits - 1] * pairs.count))
            lower = builder.lshr(both, pairs([bits] * pairs.count))
            groups = builder.add(builder.mul(upper, pairs([10**size] * pairs.count)), lower)
        lanes = [builder.extract_element(groups, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(types.int64, 4)(text, types.intp, types.intp, types.intp), emit


@intrinsic
def _upper_product(_: Any, a: Any, b: Any) -> Emitter:
    """Return the upper word of a 128-bit product."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in args))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


@inlined
def _nearest(digits: Any, power: int) -> float:
    """Return ``digits * 10**power``, or NaN if that is declined."""
    if not digits:
        return 0.0
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return np.nan
    row, zeros = uint64(power - _LEAST_POWER), leading_zeros(digits)
    digits <<= zeros
    carry = _upper_product(digits, _POWERS[row, 1])
    low = digits * _POWERS[row, 0] + carry
    high = _upper_product(digits, _POWERS[row, 0]) + uint64(low < carry)
    # The product is short by less than 2 in `low`, which matters only beside a tie.
    half = uint64(512) << (high >> uint64(63))
    above = (high + uint64(1)) & (half + half - uint64(1))
    if above - half <= uint64(1) and low + uint64(2) <= uint64(2):
        return np.nan
    # The last bit stands for all that was cut off, so the conversion rounds as they demand.
    rounded = np.float64(np.int64(high >> uint64(1) | uint64(1)))
    scale = (_POWERS[row, 2] + uint64(65) - zeros) << uint64(52)
    return np.uint64(np.float64(rounded).view(np.uint64) + scale).view(np.float64)


@inlined
def read_number(text: Pointer, at: int, mark: int) -> tuple[float, int]:
    """Return the number at a position, or NaN, and the position after it."""
    is_negative = text[at] == _MINUS
    n_signs = np.int64(is_negative | (text[at] == _PLUS))
    stops = _non_digits(text, at) - n_signs
    end = at + trailing_zeros(stops)
    n_digits = n_unbroken = end - at - n_signs
    power = 0
    if text[end] == mark:
        point, end = end, at + trailing_zeros(stops & (stops - 1))
        n_unbroken = end - point - 1
        n_digits, power = n_digits + n_unbroken, -n_unbroken
    first, second, third, fourth = _octets(text, end, n_digits, n_unbroken)
    if first or second >= 1000 or not n_digits:
        return np.nan, end
    if text[end] == _LOWER_E or text[end] == _UPPER_E:
        is_down, exponent = text[end + 1] == _MINUS, 0
        start = end = end + 1 + (is_down | (text[end + 1] == _PLUS))
        while _ZERO <= text[end] <= _ZERO + 9 and end < start + 4:
            exponent, end = 10 * exponent + text[end] - _ZERO, end + 1
        if end == start:
            return np.nan, end
        power += -exponent if is_down else exponent
    if n_digits <= 15 and -len(_TENS) < power <= 0:  # both are exact, so one division rounds right
        return (third * 10**8 + fourth) / _TENS[uint64(-power)] * (1 - 2 * is_negative), end
    digits = uint64(second) * uint64(10**16) + uint64(third * 10**8 + fourth)
    return _nearest(digits, power) * (1 - 2 * is_negative), end
