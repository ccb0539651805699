"""One vector register of float32, as a type for numba kernels.

Left to itself the compiler vectorises one loop at a time, and adds up the register after each. With
`Register` a kernel keeps its elements apart, and may branch inside a loop. Nothing checks bounds.
After an edit here, touch the kernels' files: the cache does not see this one.
"""

import operator
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from beltgrade.compiled import reads, writes

P = ParamSpec("P")
R = TypeVar("R")

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
# Any count gives right answers on any processor; the register's own is the quickest.
SIMD_WIDTH = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

_FLOATS = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_BITS = ir.VectorType(ir.IntType(32), SIMD_WIDTH)
_ONE_BITS = 127 << 23
_ALL_BUT_SIGN = 0x7FFFFFFF


class Register(Protocol):
    """Arithmetic is element by element, and a product that is added becomes one instruction."""

    def __add__(self, other: "Register") -> "Register": ...
    def __sub__(self, other: "Register") -> "Register": ...
    def __mul__(self, other: "Register") -> "Register": ...


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """As `compiled.inline`, but quicker to compile: these kernels have no fastmath to pass on."""
    private = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(forceinline=True, error_model="numpy", **private)(function)
    return cast(Callable[P, R], compiled)


class _RegisterType(numba.types.Type):  # type: ignore[misc]
    pass


REGISTER = _RegisterType("Register")
register_model(_RegisterType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _FLOATS))


def native(
    result: Any, *arguments: Any, called: Any = None
) -> Callable[..., Callable[..., Register]]:
    """Let kernels call a function that emits its own instructions. An array arrives as a pointer.

    Kernels leave out its first argument, the builder.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        class Typing(templates.ConcreteTemplate):  # type: ignore[misc]
            key = called or emit
            cases = (result(*arguments),)

        def lower(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
            given = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, numba.types.Array)
                else value
                for kind, value in zip(arguments, values, strict=True)
            ]
            return emit(builder, *given) or context.get_dummy_value()

        templates.infer_global(Typing.key, numba.types.Function(Typing))
        lower_builtin(Typing.key, *arguments)(lower)
        return emit

    return register


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{SIMD_WIDTH}{'f32' if kind == _FLOATS else 'i32'}"
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def _address(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index], inbounds=True), _FLOATS.as_pointer())


_binary = (REGISTER, REGISTER, REGISTER)
native(*_binary, called=operator.add)(lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
native(*_binary, called=operator.sub)(lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
native(*_binary, called=operator.mul)(lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))


@native(REGISTER, reads("float32", 1), numba.intp)
def load(builder: Any, array: Any, index: Any) -> Any:
    """array[index : index + SIMD_WIDTH]"""
    return builder.load(_address(builder, array, index), align=4)


@native(numba.none, writes("float32", 1), numba.intp, REGISTER)
def store(builder: Any, array: Any, index: Any, values: Any) -> None:
    builder.store(values, _address(builder, array, index), align=4)


@native(REGISTER, numba.float32)
def spread(builder: Any, value: Any) -> Any:
    """The value in every element."""
    first = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _BITS(None))


@native(REGISTER, REGISTER)
def root(builder: Any, values: Any) -> Any:
    return _call(builder, "sqrt", values)


def _bound_size(builder: Any, name: str, values: Any, bound: Any) -> Any:
    # Non-negative floats order as their bits do, and integers need no rule for NaN.
    size = builder.and_(builder.bitcast(values, _BITS), _BITS(_ALL_BUT_SIGN))
    return builder.bitcast(_call(builder, name, size, builder.bitcast(bound, _BITS)), _FLOATS)


@native(*_binary)
def size_at_least(builder: Any, values: Any, least: Any) -> Any:
    """max(|values|, least)"""
    return _bound_size(builder, "smax", values, least)


@native(*_binary)
def clip(builder: Any, values: Any, most: Any) -> Any:
    """Limit to between -most and most."""
    return _call(builder, "copysign", _bound_size(builder, "smin", values, most), values)


@native(REGISTER, REGISTER)
def bits_above_one(builder: Any, values: Any) -> Any:
    """The floats' bits less those of 1.0, as numbers: 2^23 times a piecewise linear log2."""
    return builder.sitofp(builder.sub(builder.bitcast(values, _BITS), _BITS(_ONE_BITS)), _FLOATS)
