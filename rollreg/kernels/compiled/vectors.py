"""Operations inside kernels that numba would not turn into the CPU's wide instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 4
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Return a pointer to an item of a contiguous array, counting through all its axes."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def copy_items(
    typing_context: Any, target: Any, at: Any, source: Any, start: Any, count: Any
) -> Any:
    """Do `target[at : at + count] = source[start : start + count]`, for arrays of one dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, target, *arguments[:2])
        out_of = _address(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, into, out_of, arguments[4], target.dtype.bitwidth // 8)

    return types.none(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def blend_pixels(
    typing_context: Any, out: Any, at: Any, line: Any, starts: Any, weights: Any, first: Any,
    count: Any,
) -> Any:  # fmt: skip
    """Set `out[at : at + 4]` to a weighted sum of `count` runs of four float32 values in `line`.

    Run k begins at `starts.flat[first + k]`, and has the weight `weights.flat[first + k]`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def four_at(kind: Any, array: Any, index: Any) -> Any:
            address = _address(context, builder, kind, array, index)
            return builder.bitcast(address, _FLOATS.as_pointer())

        def term(k: Any) -> Any:
            tap = builder.add(arguments[5], k)
            start = builder.load(_address(context, builder, starts, arguments[3], tap))
            weight = builder.load(_address(context, builder, weights, arguments[4], tap))
            in_every_lane = _FLOATS(ir.Undefined)
            for lane in range(LANES):
                in_every_lane = builder.insert_element(in_every_lane, weight, cgutils.int32_t(lane))
            values = builder.load(four_at(line, arguments[2], start), align=4)
            return builder.fmul(values, in_every_lane)

        total = cgutils.alloca_once_value(builder, term(cgutils.intp_t(0)))
        with cgutils.for_range(builder, arguments[6], start=cgutils.intp_t(1)) as loop:
            builder.store(builder.fadd(builder.load(total), term(loop.index)), total)
        builder.store(builder.load(total), four_at(out, *arguments[:2]), align=4)

    return types.none(out, types.intp, line, starts, weights, types.intp, types.intp), generate
