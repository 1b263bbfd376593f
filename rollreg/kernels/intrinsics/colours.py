"""SIMD operations that split or interleave pixels' channels, which numba does slowly."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollreg.kernels.intrinsics import CACHE_LINE, STREAMED_PIXELS, YUV_COLUMNS
from rollreg.kernels.intrinsics.numbers import EXACT_PART, REST
from rollreg.kernels.intrinsics.vectors import item_address, vector_of


def _load(builder: Any, address: Any, count: int) -> Any:
    """Return a vector of the items from an address on, which need not be aligned."""
    kind = ir.VectorType(address.type.pointee, count)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _picked(builder: Any, lanes: Sequence[int], first: Any, second: Any = None) -> Any:
    """Return these lanes of a vector, or of two that are laid end to end."""
    mask = ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _integers(bits: int, like: Any) -> Any:
    """Return the type of a vector of integers with as many lanes as another."""
    return ir.VectorType(ir.IntType(bits), like.type.count)


def _upper_product(builder: Any, values: Any, factor: Any) -> Any:
    """Return `values * factor >> 16`, for a vector and a number that are int16."""
    wide, factors = _integers(32, values), vector_of(builder, [factor] * values.type.count)
    product = builder.mul(builder.sext(values, wide), builder.sext(factors, wide))
    return builder.trunc(builder.lshr(product, wide(16)), values.type)


def _saturated(builder: Any, values: Any) -> Any:
    """Return a vector of int16 as uint8, clipped to that range."""
    for comparison, bound in (">", values.type(0)), ("<", values.type(255)):
        values = builder.select(builder.icmp_signed(comparison, values, bound), values, bound)
    return builder.trunc(values, _integers(8, values))


@intrinsic
def stream_pixels(
    typing_context: Any, out: Any, at: Any, plane_size: Any, levels: Any, start: Any,
    mean: Any, std: Any, inverted: Any,
) -> Any:  # fmt: skip
    """Do `normalized` for the 16 pixels from `levels.flat[start]` on, with non-temporal stores.

    They go to `out.flat[at]`, which starts a cache line: as they are if `plane_size` is None, and
    else each channel so many values after the one before. `mean` and `std` are tuples.
    """
    channels, to_planes = len(mean), plane_size != types.none
    floats = ir.VectorType(ir.FloatType(), STREAMED_PIXELS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, kind = channels * STREAMED_PIXELS, ir.FunctionType(floats, [floats] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v16f32")
        pixels = _load(builder, item_address(context, builder, levels, *arguments[3:5]), count)
        target = item_address(context, builder, out, *arguments[:2])
        terms = [cgutils.unpack_tuple(builder, values) for values in arguments[5:7]]
        for line in range(channels):
            in_order = range(count)[line * STREAMED_PIXELS :][:STREAMED_PIXELS]
            own = range(line, count, channels) if to_planes else in_order
            level = builder.uitofp(_picked(builder, own, pixels), floats)
            shift, scale = (vector_of(builder, [each[i % channels] for i in own]) for each in terms)
            rest = builder.fmul(level, floats(float(REST)))
            unit = builder.call(multiply_add, [level, floats(float(EXACT_PART)), rest])
            if inverted == types.none:
                value = builder.fdiv(builder.fsub(unit, shift), scale)
            else:
                offset = builder.fneg(builder.fmul(shift, scale))
                value = builder.call(multiply_add, [unit, scale, offset])
            store = builder.store(value, builder.bitcast(target, floats.as_pointer()), CACHE_LINE)
            store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
            step = arguments[2] if to_planes else cgutils.intp_t(STREAMED_PIXELS)
            target = builder.gep(target, [step])

    whole = types.intp
    return types.none(out, whole, plane_size, levels, whole, mean, std, inverted), generate


@intrinsic
def yuv_block(
    typing_context: Any, out: Any, at: Any, data: Any, planes: Any, width: Any, coefficients: Any
) -> Any:
    """Convert two rows of 32 pixels from YUV 4:2:0 to RGB, which goes to `out.flat[at]`.

    `planes` has the places in `data.flat` of their first Y, U and V, and `width` is the frame's.
    `coefficients` is a tuple of what `kernels.yuv.coefficients` returns, as int16.
    """
    count = YUV_COLUMNS

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def levels(start: Any, lanes: int, zero: Any) -> Any:
            stored = _load(
                builder, item_address(context, builder, data, arguments[2], start), lanes
            )
            words = _integers(16, stored)
            scaled = builder.shl(builder.zext(stored, words), words(3))
            return builder.sub(scaled, vector_of(builder, [zero] * lanes))

        def times(values: Any, factor: Any) -> Any:
            return _upper_product(builder, values, factor)

        y_at, *chroma_at = cgutils.unpack_tuple(builder, arguments[3])
        black, luma, red, green_u, green_v, blue = cgutils.unpack_tuple(builder, arguments[5])
        u, v = (levels(start, count // 2, ir.IntType(16)(128 * 8)) for start in chroma_at)
        added = [times(v, red), builder.add(times(u, green_u), times(v, green_v)), times(u, blue)]
        added = [_picked(builder, [x // 2 for x in range(count)], each) for each in added]
        for row in cgutils.intp_t(0), arguments[4]:
            y = times(levels(builder.add(y_at, row), count, black), luma)
            r, g, b = (_saturated(builder, builder.add(y, each)) for each in added)
            halves = _picked(builder, range(2 * count), r, g), _picked(builder, range(2 * count), b)
            pixels = _picked(builder, [i % 3 * count + i // 3 for i in range(3 * count)], *halves)
            start = builder.add(arguments[1], builder.mul(row, cgutils.intp_t(3)))
            target = item_address(context, builder, out, arguments[0], start)
            builder.store(pixels, builder.bitcast(target, pixels.type.as_pointer()), align=1)

    whole = types.intp
    return types.none(out, whole, data, planes, whole, coefficients), generate
