"""Words of 64 bits as sets, inside kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD = 64


@intrinsic
def ones(_: Any, word: Any) -> Any:
    """Return the number of bits that are set."""
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def matches(_: Any, address: Any, byte: Any) -> Any:
    """Return a word whose bit i says whether the i-th of the 64 bytes at an address is this one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, lanes = ir.VectorType(ir.IntType(8), WORD), ir.VectorType(ir.IntType(32), WORD)
        text = builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=1)
        first = builder.insert_element(kind(None), values[1], ir.IntType(32)(0))
        equal = builder.icmp_unsigned("==", text, builder.shuffle_vector(first, first, lanes(None)))
        return builder.bitcast(equal, ir.IntType(WORD))

    return types.int64(types.intp, types.uint8), generate
