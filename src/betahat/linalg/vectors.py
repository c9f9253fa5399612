"""Vector registers as values inside kernels.

LLVM will not vectorise a compensated sum by itself, since that means reordering it. So kernels name
their registers: a `Registers` value is a few of them, and arithmetic applies to every lane of each.
They are made with numba's documented interface for extensions.
"""

import inspect
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from betahat.linalg.jit import Function, note_source

_features = config.CPU_FEATURES
_AVX512 = "+avx512f" in (binding.get_host_cpu_features().flatten() if _features is None else _features)

LANES = 8 if _AVX512 else 4
# A tile of products keeps two registers for each, and must leave room for its operands in the 32 or 16.
TILE_ROWS, TILE_COLUMNS = (3, 3) if _AVX512 else (2, 2)
TILE_LANES = TILE_ROWS * TILE_COLUMNS * LANES

_DOUBLE, _INT32 = ir.DoubleType(), ir.IntType(32)


class Registers(types.Type):
    """`count` registers of `lanes` float64 values each."""

    def __init__(self, count: int, lanes: int) -> None:
        self.count, self.lanes = count, lanes
        self.register = ir.VectorType(_DOUBLE, lanes)
        super().__init__(name=f"float64x{lanes}x{count}")

    def join(self, builder: Any, registers: list[Any]) -> Any:
        """Return registers as one value."""
        return cgutils.pack_array(builder, registers)

    def split(self, builder: Any, value: Any) -> list[Any]:
        """Return the registers of a value; a plain float fills every lane of each."""
        if value.type == _DOUBLE:
            return [self.assemble(builder, [value] * self.lanes)] * self.count
        return [builder.extract_value(value, k) for k in range(self.count)]

    def assemble(self, builder: Any, scalars: list[Any]) -> Any:
        """Return one register from a float for each lane."""
        register = ir.Constant(self.register, ir.Undefined)
        for lane, scalar in enumerate(scalars):
            register = builder.insert_element(register, scalar, _INT32(lane))
        return register


@register_model(Registers)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Registers) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.register, kind.count))


_TILE, _QUAD = Registers(TILE_ROWS * TILE_COLUMNS, LANES), Registers(1, 4)
_CELLS = [(row, column) for row in range(TILE_ROWS) for column in range(TILE_COLUMNS)]


class _Traced:
    """Stands in for a number while an `arithmetic` function runs, and emits what is done to it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __add__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.builder, self.builder.fadd(self.value, other.value))

    def __sub__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.builder, self.builder.fsub(self.value, other.value))

    def __mul__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.builder, self.builder.fmul(self.value, other.value))

    def __truediv__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.builder, self.builder.fdiv(self.value, other.value))

    def __neg__(self) -> "_Traced":
        return _Traced(self.builder, self.builder.fneg(self.value))

    def above(self, bound: "_Traced", then: "_Traced", otherwise: "_Traced") -> "_Traced":
        test = self.builder.fcmp_ordered(">", self.value, bound.value)
        return _Traced(self.builder, self.builder.select(test, then.value, otherwise.value))

    def call(self, name: str, *others: "_Traced") -> "_Traced":
        kind, operands = self.value.type, [each.value for each in (self, *others)]
        name = f"llvm.{name}.{'' if kind == _DOUBLE else f'v{kind.count}'}f64"
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return _Traced(self.builder, self.builder.call(function, operands))


def arithmetic(function: Function) -> Function:
    """Make straight-line arithmetic usable in kernels, on floats and on registers alike.

    The function returns one value, or a pair if so annotated. It is expanded in place, in the order
    written and with no fast-math licence, at almost no cost in compile time.
    """
    note_source(function)
    arity = function.__code__.co_argcount
    paired = getattr(function.__annotations__["return"], "__origin__", None) is tuple

    def result_type(*kinds: Any) -> Any:
        kind = next((each for each in kinds if isinstance(each, Registers)), types.float64)
        return types.UniTuple(kind, 2) if paired else kind

    result_type.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda _: result_type)

    @lower_builtin(function, *[types.Any] * arity)
    def expand(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.return_type.dtype if paired else signature.return_type
        values = [
            value if isinstance(given, Registers) else context.cast(builder, value, given, types.float64)
            for value, given in zip(values, signature.args, strict=True)
        ]

        def trace(*operands: Any) -> list[Any]:
            result = function(*(_Traced(builder, operand) for operand in operands))
            return [each.value for each in (result if paired else [result])]

        if isinstance(kind, Registers):
            each_register = map(trace, *(kind.split(builder, value) for value in values))
            results = [kind.join(builder, list(parts)) for parts in zip(*each_register, strict=True)]
        else:
            results = trace(*values)
        return context.make_tuple(builder, signature.return_type, results) if paired else results[0]

    return function


@arithmetic
def fma(a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, rounded once."""
    return a.call("fma", b, c)


@arithmetic
def square_root(a: Any) -> Any:
    """√a."""
    return a.call("sqrt")


@arithmetic
def minus(a: Any, b: Any) -> Any:
    """a - b."""
    return a - b


@arithmetic
def if_above(a: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if a > bound else otherwise`, lane by lane."""
    return a.above(bound, then, otherwise)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, offset: Any, width: int) -> Any:
    """Point `offset` past the flat index (the second argument) into the array or `pointer_to` (the first)."""
    data, index = values[0], builder.add(values[1], offset)
    if isinstance(signature.args[0], types.Array):
        array = context.make_array(signature.args[0])(context, builder, data)
        data = array.data
        for end in (index, builder.add(index, index.type(width - 1))) if config.BOUNDSCHECK else ():
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    pointer = builder.gep(data, [index])
    return pointer if width == 1 else builder.bitcast(pointer, ir.VectorType(_DOUBLE, width).as_pointer())


def _loader(kind: Registers, steps: list[int], broadcast: bool = False) -> Any:
    """Return `load(array, index, stride)`, whose register k starts at index + steps[k]·stride."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = {}
        for step in dict.fromkeys(steps):
            offset = builder.mul(values[2], values[2].type(step))
            pointer = _pointer(context, builder, signature, values, offset, 1 if broadcast else kind.lanes)
            value = builder.load(pointer, align=8)
            loaded[step] = kind.split(builder, value)[0] if broadcast else value
        return kind.join(builder, [loaded[step] for step in steps])

    return intrinsic(lambda _, array, index, stride: (kind(array, types.intp, types.intp), generate))


# The register for cell (row, column) of a tile reads from index + row·stride, or + column·stride.
load_down = _loader(_TILE, [row for row, _ in _CELLS])
load_across = _loader(_TILE, [column for _, column in _CELLS])
fill_down = _loader(_TILE, [row for row, _ in _CELLS], broadcast=True)
fill_across = _loader(_TILE, [column for _, column in _CELLS], broadcast=True)
# With a stride of LANES, TILE_LANES consecutive values.
load_run = _loader(_TILE, list(range(_TILE.count)))
load_quad = _loader(_QUAD, [0])
# With a stride of LANES, 2·LANES consecutive values: few enough to work on in double-double without spilling.
load_two = _loader(Registers(2, LANES), [0, 1])


@intrinsic
def gather_quad(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """Return one register of four values that lie `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [builder.mul(values[2], values[2].type(lane)) for lane in range(4)]
        scalars = [builder.load(_pointer(context, builder, signature, values, at, 1)) for at in offsets]
        return _QUAD.join(builder, [_QUAD.assemble(builder, scalars)])

    return _QUAD(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, registers: Any) -> Any:
    """Write all lanes of all registers, one after another."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for k, register in enumerate(registers.split(builder, values[2])):
            offset = values[1].type(k * registers.lanes)
            builder.store(register, _pointer(context, builder, signature, values, offset, registers.lanes), 8)

    return types.void(array, types.intp, registers), generate


@intrinsic
def store_sums(_: Any, array: Any, index: Any, stride: Any, tile: Any) -> Any:
    """Write the sum of the lanes of cell (row, column) at index + row·stride + column."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for (row, column), register in zip(_CELLS, _TILE.split(builder, values[3]), strict=True):
            while (half := register.type.count // 2) > 0:
                masks = (ir.VectorType(_INT32, half)(list(range(at, at + half))) for at in (0, half))
                register = builder.fadd(*(builder.shuffle_vector(register, register, mask) for mask in masks))
            offset = builder.add(builder.mul(values[2], values[2].type(row)), values[2].type(column))
            pointer = _pointer(context, builder, signature, values, offset, 1)
            builder.store(builder.extract_element(register, _INT32(0)), pointer)

    return types.void(array, types.intp, types.intp, tile), generate


@intrinsic
def pointer_to(_: Any, address: Any, element: Any) -> Any:
    """Return the memory at an address as a pointer to elements of a numpy type, such as `np.float64`."""
    kind = types.CPointer(element.instance_type)
    return kind(types.intp, element), lambda c, builder, _, values: builder.inttoptr(values[0], c.get_value_type(kind))


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy from one address to another. A loop would be vectorised anew in every kernel that has it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(each, cgutils.voidptr_t) for each in values[:2]), values[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to bring an address into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(types.intp), generate


@intrinsic
def opaque(_: Any, index: Any) -> Any:
    """Return the index, hidden from LLVM: a loop it cannot count it does not unroll, and so does not spill."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return types.intp(types.intp), generate
