"""One vector register of int16, as `beltgrade.simd` has one of float32. Nothing checks bounds.

After an edit here, touch the kernels' files: the cache does not see this one.
"""

import operator
from typing import Any, Protocol

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

from beltgrade.compiled import reads, writes
from beltgrade.simd import REGISTER, SIMD_WIDTH, native

SHORTS = 2 * SIMD_WIDTH

_VECTOR = ir.VectorType(ir.IntType(16), SHORTS)
_PLACES = ir.VectorType(ir.IntType(32), SHORTS)


class Shorts(Protocol):
    """Arithmetic is element by element, and wraps around."""

    def __add__(self, other: "Shorts") -> "Shorts": ...
    def __sub__(self, other: "Shorts") -> "Shorts": ...


class _ShortsType(numba.types.Type):  # type: ignore[misc]
    pass


_SHORTS = _ShortsType("Shorts")
register_model(_ShortsType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _VECTOR))

_binary = (_SHORTS, _SHORTS, _SHORTS)
native(*_binary, called=operator.add)(lambda builder, a, b: builder.add(a, b))
native(*_binary, called=operator.sub)(lambda builder, a, b: builder.sub(a, b))


def _address(builder: Any, array: Any, index: Any, kind: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(array, [index], inbounds=True), kind.as_pointer())


def _call(builder: Any, name: str, a: Any, b: Any) -> Any:
    signature, name = ir.FunctionType(_VECTOR, [_VECTOR] * 2), f"llvm.{name}.v{SHORTS}i16"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [a, b])


@native(_SHORTS, reads("uint8", 1), numba.intp)
def load_bytes(builder: Any, array: Any, index: Any) -> Any:
    """array[index : index + SHORTS]"""
    address = _address(builder, array, index, ir.VectorType(ir.IntType(8), SHORTS))
    return builder.zext(builder.load(address, align=1), _VECTOR)


@native(_SHORTS, reads("int16", 1), numba.intp)
def load_shorts(builder: Any, array: Any, index: Any) -> Any:
    """array[index : index + SHORTS]"""
    return builder.load(_address(builder, array, index), align=2)


@native(REGISTER, reads("int16", 1), numba.intp)
def load_as_floats(builder: Any, array: Any, index: Any) -> Any:
    """array[index : index + SIMD_WIDTH]"""
    address = _address(builder, array, index, ir.VectorType(ir.IntType(16), SIMD_WIDTH))
    return builder.sitofp(builder.load(address, align=2), ir.VectorType(ir.FloatType(), SIMD_WIDTH))


@native(numba.none, writes("int16", 1), numba.intp, _SHORTS)
def store_shorts(builder: Any, array: Any, index: Any, shorts: Any) -> None:
    builder.store(shorts, _address(builder, array, index), align=2)


@native(numba.none, reads("int16", 1), numba.intp)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Ask for array[index] to be brought into the second-level cache. It may lie out of bounds."""
    word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    address = builder.bitcast(builder.gep(array, [index]), pointer)
    builder.call(function, [address, word(0), word(2), word(1)])


@native(_SHORTS, numba.intp)
def every(builder: Any, value: Any) -> Any:
    """The value in every element."""
    short = builder.trunc(value, ir.IntType(16))
    first = builder.insert_element(_VECTOR(None), short, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _PLACES(None))


@native(*_binary)
def greater(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, "smax", a, b)


@native(*_binary)
def lesser(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, "smin", a, b)


@native(*_binary)
def excess(builder: Any, a: Any, b: Any) -> Any:
    """max(a - b, 0), where neither is negative."""
    return _call(builder, "usub.sat", a, b)


@native(*_binary)
def evens(builder: Any, a: Any, b: Any) -> Any:
    """Elements 0, 2, 4 and so on of `a`, and then those of `b`."""
    return builder.shuffle_vector(a, b, _PLACES(list(range(0, 2 * SHORTS, 2))))


@native(*_binary)
def odds(builder: Any, a: Any, b: Any) -> Any:
    return builder.shuffle_vector(a, b, _PLACES(list(range(1, 2 * SHORTS, 2))))
