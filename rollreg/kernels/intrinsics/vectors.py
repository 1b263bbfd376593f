"""Operations inside kernels that numba would not turn into SIMD or prefetch instructions."""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from rollreg.kernels.intrinsics import LANES, LINES

IS_ZEN = cpu_target.target_context.codegen().magic_tuple()[1].startswith("znver")
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def item_address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Return a pointer to an item of a contiguous array, counting through all its axes."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def vector_of(builder: Any, lanes: Sequence[Any]) -> Any:
    """Return a vector of these values."""
    vector = ir.VectorType(lanes[0].type, len(lanes))(ir.Undefined)
    for lane, value in enumerate(lanes):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


@intrinsic
def copy_items(
    typing_context: Any, target: Any, at: Any, source: Any, start: Any, count: Any
) -> Any:
    """Do `target[at : at + count] = source[start : start + count]`, for arrays of one dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = item_address(context, builder, target, *arguments[:2])
        out_of = item_address(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, into, out_of, arguments[4], target.dtype.bitwidth // 8)

    return types.none(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    """Start to bring `array[at]` into the CPU's cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            item_address(context, builder, array, *arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        to_write, to_keep, as_data = map(cgutils.int32_t, (1, 3, 1))
        builder.call(function, [address, to_write, to_keep, as_data])

    return types.none(array, types.intp), generate


@intrinsic
def blend_pixels(
    typing_context: Any, out: Any, at: Any, lines: Any, offset: Any,
    starts: Any, weights: Any, first: Any, count: Any,
) -> Any:  # fmt: skip
    """Set `out[:, at : at + 4]` to a weighted sum of `count` slices of `lines`, each four wide.

    Slice k begins at `offset + starts.flat[first + k]`, and has the weight `weights.flat[first +
    k]`. Both `out` and `lines` are float32, with `LINES` rows.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def four_in_each_row(kind: Any, array: Any, column: Any) -> Iterator[Any]:
            width = builder.extract_value(
                context.make_array(kind)(context, builder, array).shape, 1
            )
            for row in map(cgutils.intp_t, range(LINES)):
                start = item_address(context, builder, kind, array, builder.mul(row, width))
                yield builder.bitcast(builder.gep(start, [column]), _FLOATS.as_pointer())

        def terms(k: Any) -> list[Any]:
            tap = builder.add(arguments[6], k)
            start = builder.load(item_address(context, builder, starts, arguments[4], tap))
            weight = builder.load(item_address(context, builder, weights, arguments[5], tap))
            in_every_lane = vector_of(builder, [weight] * LANES)
            places = four_in_each_row(lines, arguments[2], builder.add(arguments[3], start))
            return [builder.fmul(builder.load(place, align=4), in_every_lane) for place in places]

        totals = [cgutils.alloca_once_value(builder, term) for term in terms(cgutils.intp_t(0))]
        with cgutils.for_range(builder, arguments[7], start=cgutils.intp_t(1)) as loop:
            for total, term in zip(totals, terms(loop.index), strict=True):
                builder.store(builder.fadd(builder.load(total), term), total)
        for total, place in zip(totals, four_in_each_row(out, *arguments[:2]), strict=True):
            builder.store(builder.load(total), place, align=4)

    whole = types.intp
    return types.none(out, whole, lines, whole, starts, weights, whole, whole), generate
