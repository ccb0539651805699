"""How numba kernels are declared: one fixed signature, compiled on first use, cached on disk.

The cache only notices edits to a kernel's own file, so keep its `inline` helpers in that file.
"""

import pickle
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import nrt

P = ParamSpec("P")
R = TypeVar("R")

# Sums vectorise only with reassoc. nnan and ninf stay off: they would delete our own guards.
VECTOR_SUMS = frozenset({"reassoc", "contract", "nsz"})


def reads(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous input array; writable arrays are accepted too."""
    return numba.types.Array(getattr(numba, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array that the kernel fills."""
    return numba.types.Array(getattr(numba, dtype), dimensions, "C")


class _CheckedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Ends each file with a checksum. numba would run whatever machine code it found there."""

    def _dump(self, value: Any) -> bytes:
        data: bytes = super()._dump(value)
        return data + zlib.crc32(data).to_bytes(4)

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        if data[-4:] != zlib.crc32(data[:-4]).to_bytes(4):
            raise ValueError(f"the cached kernel {name} is damaged")
        return pickle.loads(data)


class _LeanCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without starting the compiler, which saves a board 40 MB.

    numba starts it by itself as soon as something has to be compiled.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        _name_runtime_functions()
        loaded = self._load_overload(signature, context)
        if loaded:
            # Its intermediate code, for linking into another kernel. None calls one.
            loaded.library._shared_module = None
        return loaded


@cache
def _name_runtime_functions() -> None:
    """Machine code finds numba's allocator by these names."""
    for name, address in nrt._nrt.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class Kernel(Generic[P, R]):
    def __init__(
        self, function: Callable[P, R], types: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.function = function
        self.types = tuple(getattr(numba, t) if isinstance(t, str) else t for t in types)
        self.options = {"nogil": True, "error_model": "numpy", **options}

    @cached_property
    def _compiled(self) -> Callable[P, R]:
        try:
            dispatcher = numba.njit(cache=True, **self.options)(self.function)
            dispatcher._cache.__class__ = _LeanCache
            dispatcher._cache._cache_file.__class__ = _CheckedCacheFile
            try:
                dispatcher.compile(self.types)
            except Exception:  # noqa: BLE001 - a torn cache file can raise anything as it unpickles
                dispatcher.recompile()  # empties this kernel's cache index
                dispatcher.compile(self.types)
        except (OSError, RuntimeError):
            # A full or read-only disk costs start-up time; it must not stop the sorting.
            dispatcher = self.compile_uncached()
        dispatcher.disable_compile()
        return cast(Callable[P, R], dispatcher)

    def compile(self) -> None:
        """Do now what the first call would: load the machine code, or make and cache it."""
        _ = self._compiled

    def compile_uncached(self) -> Any:
        """Compile afresh. Only such a dispatcher can show its machine code."""
        return numba.njit(self.types, **self.options)(self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._compiled(*args, **kwargs)


def kernel(
    *types: Any, fastmath: frozenset[str] = frozenset(), allocates: bool = True
) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Declare a serial, GIL-free kernel. Types are `reads`, `writes` or names such as "int64".

    A kernel that makes no arrays can say so, and its slices then skip reference counting.
    """
    options = {"fastmath": set(fastmath), "_nrt": allocates}
    return lambda function: Kernel(function, types, options)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Declare a helper for kernels; it takes on the caller's fastmath flags."""
    return cast(Callable[P, R], numba.njit(inline="always")(function))
