"""Loading and storing values inside kernels, including the 16-bit floats that numba lacks.

A uint16 array stands for float16, and an int16 array for bfloat16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload, register_jitable

# Dividing is slow, so 1/255 is applied as a part whose product with a level is exact, and a rest.
EXACT_PART, REST = np.float32(257 / 65536), np.float32(1 / 255 - 257 / 65536)


def _cpu_converts_halves() -> bool:
    """Return whether the CPU converts float16. If not, LLVM would call a missing function."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


@intrinsic
def unaligned(typing_context: Any, array: Any) -> Any:
    """Return the array, typed so that reads assume no alignment. A zip's members have none."""
    result = types.Array(array.dtype, array.ndim, array.layout, readonly=True, aligned=False)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return impl_ret_borrowed(context, builder, result, arguments[0])

    return result(array), generate


@intrinsic
def uncounted(typing_context: Any, array: Any) -> Any:
    """Return a kernel's argument as an array whose slices are not reference-counted.

    A reference count is atomic, so each change waits for all pending writes. Use this only on an
    argument, which the caller keeps alive, and return no part of the result.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = context.make_array(array)(context, builder, arguments[0])
        result.meminfo = result.meminfo.type(None)
        return result._getvalue()

    return array(array), generate


@intrinsic
def _extend_half(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), generate


@intrinsic
def _truncate_to_half(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), generate


def _half_to_float(value: Any) -> Any:
    magnitude = np.uint32(value) & 0x7FFF
    if magnitude >= 0x7C00:  # Infinity or NaN.
        result = np.uint32(magnitude << 13 | 0x7F800000).view(np.float32)
    elif magnitude >= 0x400:
        result = np.uint32((magnitude << 13) + (112 << 23)).view(np.float32)
    else:
        result = np.float32(magnitude) * np.float32(2.0**-24)
    return -result if value & 0x8000 else result


def _float_to_half(value: Any, like: Any) -> Any:
    bits = np.int64(np.float32(value).view(np.uint32))
    magnitude = bits & 0x7FFFFFFF
    if magnitude >= 143 << 23:  # Too large, infinity or NaN.
        result = np.int64(0x7E00 if magnitude > 0x7F800000 else 0x7C00)
    elif magnitude >= 113 << 23:
        result = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    else:
        result = np.int64(np.rint(abs(value) * 2.0**24))
    return np.uint16(result | (bits >> 16 & 0x8000))


def _float_to_bfloat(value: Any, like: Any) -> Any:
    bits = np.float32(value).view(np.uint32)
    rounded = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.int16(rounded if value == value else 0x7FC0)


@intrinsic
def _exact_product_plus(typing_context: Any, value: Any, factor: Any, term: Any) -> Any:
    """Return `value * factor + term` in float32, as one instruction where the CPU has such.

    The product has to be exact. Only then is the result the same on every CPU.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        kind = ir.FunctionType(single, [single] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [single], kind)
        return builder.call(function, arguments)

    return types.float32(types.float32, types.float32, types.float32), generate


@register_jitable(error_model="numpy")
def normalized(level: Any, mean: Any, std: Any, inverted: bool | None) -> Any:
    """Return `(level / 255 - mean) / std` to the last bit, for a float32 level from 0 to 255.

    `inverted` is True if `std` is given as the reciprocal of a power of two, and otherwise None.
    """
    unit = _exact_product_plus(level, EXACT_PART, level * REST)
    if inverted is None:
        return (unit - mean) / std
    return _exact_product_plus(unit, std, -mean * std)


def widen(value: Any) -> Any:
    """Return an array's item as a number that arithmetic works on."""
    raise TypeError("only kernels can call this")


def narrow(value: Any, like: Any) -> Any:
    """Return a float32 as an item for the array `like`, rounded to the nearest even."""
    raise TypeError("only kernels can call this")


def to_level(value: Any, like: Any) -> Any:
    """Return a float32 as a pixel's value in the array `like`. For uint8, halves round up."""
    raise TypeError("only kernels can call this")


@overload(widen)
def _widen(value: Any) -> Any:
    def from_half(value: Any) -> Any:
        return _extend_half(value)

    def from_bfloat(value: Any) -> Any:
        return np.uint32(np.uint32(value) << 16).view(np.float32)

    def unchanged(value: Any) -> Any:
        return value

    if value == types.uint16:
        return from_half if _cpu_converts_halves() else _half_to_float
    return from_bfloat if value == types.int16 else unchanged


@overload(narrow)
def _narrow(value: Any, like: Any) -> Any:
    def to_half(value: Any, like: Any) -> Any:
        return _truncate_to_half(value)

    def unchanged(value: Any, like: Any) -> Any:
        return value

    if like.dtype == types.uint16:
        return to_half if _cpu_converts_halves() else _float_to_half
    return _float_to_bfloat if like.dtype == types.int16 else unchanged


@overload(to_level)
def _to_level(value: Any, like: Any) -> Any:
    def to_byte(value: Any, like: Any) -> Any:
        return np.uint8(np.int32(value + np.float32(0.5)))

    def unchanged(value: Any, like: Any) -> Any:
        return value

    return to_byte if like.dtype == types.uint8 else unchanged
