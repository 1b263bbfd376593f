"""Loads, copies and cache hints on raw addresses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollreg.kernels.intrinsics import CACHE_LINE


@intrinsic
def load_int64(typing_context: Any, address: Any, index: Any) -> Any:
    """Load item `index` of the int64 array at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(array, [arguments[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def memcpy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes from the address `source` to the address `target`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch_address(typing_context: Any, address: Any) -> Any:
    """Ask the CPU to bring the memory at `address` into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32 = cgutils.int32_t
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_reading, to_level_2, as_data = int32(0), int32(2), int32(1)
        builder.call(function, [pointer, for_reading, to_level_2, as_data])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@intrinsic
def stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Fill the cache line at `target` with a non-temporal store, which bypasses the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), CACHE_LINE // 8).as_pointer()
        to, start = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(start, align=1), to, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@intrinsic
def fence(typing_context: Any) -> Any:
    """Wait until other threads can see the lines that this one has streamed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), generate
