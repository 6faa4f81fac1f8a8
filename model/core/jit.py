"""Decorators that compile numba kernels, and intrinsics for instructions that numba lacks.

A kernel calls only kernels of its own file and the intrinsics here: numba's cache does not detect a
change to a callee in another file. With NUMBA_DISABLE_JIT=1 a kernel runs as plain Python, where
arithmetic on integers of under 64 bits is not widened, so it must not overflow them.
"""

import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, config, event, types
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

_JIT_DISABLED: bool = cast(Any, config).DISABLE_JIT  # set by NUMBA_DISABLE_JIT
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)

_njit: Any = partial(cast(Any, numba.njit), error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: F) -> F:
    """Compile `function` without reference counting. It must not allocate arrays.

    Reference counting is atomic, and dominates the cost of a loop that calls or slices.
    """
    return _compile_with_cache(function, use_refcounts=False)


def allocating_kernel(function: F) -> F:
    """Compile `function` as a kernel that may allocate and return arrays."""
    return _compile_with_cache(function, use_refcounts=True)


def _compile_with_cache(function: F, use_refcounts: bool) -> F:
    if _JIT_DISABLED:  # compiled code wraps integers and divides by zero without a warning
        return np.errstate(all="ignore")(function)
    compiled: Any = _njit(_nrt=use_refcounts, nogil=True)(function)
    with suppress(RuntimeError):  # no directory is writable, so each run compiles
        compiled._cache = _FaultTolerantCache(function)
        _FaultTolerantCache.is_usable = True
    return compiled


class _FaultTolerantCache(caching.FunctionCache):
    """A numba cache in which a full disk or a corrupt file only causes a recompilation."""

    is_usable = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except _CACHE_ERRORS:
            self._delete_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except BaseException as error:
            # The index is written first, so it may now refer to stale compiled code.
            self._delete_index()
            if not isinstance(error, _CACHE_ERRORS):
                raise

    def _delete_index(self) -> None:
        with suppress(OSError):
            os.unlink(self._cache_file._index_path)


def inline(function: F) -> F:
    """Compile `function` to be inlined into the kernels that call it."""
    if _JIT_DISABLED:
        return function
    compiled = _njit(_nrt=False, forceinline=True, no_cpython_wrapper=True)(function)
    # Otherwise numba compiles a specialization for each literal argument.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return cast(F, compiled)


def make_loop_extent(size: int) -> Any:
    """Return a placeholder of length `size`, to bound a kernel's innermost loops over classes.

    For the common size 2 it is a tuple, whose length is part of its type, so the loops are
    unrolled.
    """
    return (0, 0) if size == 2 else np.empty(size, np.uint8)


def _replace_with_intrinsic(generate_code: Callable[..., Any]) -> Callable[[F], F]:
    """Return a decorator. The decorated function is the equivalent for NUMBA_DISABLE_JIT=1."""
    return lambda function: function if _JIT_DISABLED else cast(F, intrinsic(generate_code))


def _generate_popcount(_context: Any, word: Any) -> Any:
    return types.int64(word), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@_replace_with_intrinsic(_generate_popcount)
def popcount(word: Any) -> int:
    return (int(word) % (1 << 64)).bit_count()


def _generate_lowest_bit(_context: Any, word: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(word), emit


@_replace_with_intrinsic(_generate_lowest_bit)
def find_lowest_bit(word: Any) -> int:
    return popcount(~int(word) & (int(word) - 1))


def _generate_prefetch(_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, args[1:])
        byte_pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, high_locality, is_data = (ir.Constant(int32, n) for n in (0, 3, 1))
        builder.call(
            function, [builder.bitcast(pointer, byte_pointer), for_reading, high_locality, is_data]
        )
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp), emit


@_replace_with_intrinsic(_generate_prefetch)
def prefetch(_matrix: Any, _row: Any, _column: Any) -> None:
    """Hint to the processor that this element will soon be read."""


def _generate_read_word(_context: Any, data: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        pointer = builder.gep(array.data, [args[1]])
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), emit


@_replace_with_intrinsic(_generate_read_word)
def read_word(data: Any, index: int) -> Any:
    return data[index : index + 8].view(np.uint64)[0]


def _generate_add_four(_context: Any, array: Any, index: Any, terms: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        vector_type = ir.VectorType(ir.DoubleType(), 4)
        pointer = builder.bitcast(builder.gep(data, [args[1]]), vector_type.as_pointer())
        vector = ir.Constant(vector_type, ir.Undefined)
        for i, term in enumerate(cgutils.unpack_tuple(builder, args[2])):
            vector = builder.insert_element(vector, term, ir.Constant(ir.IntType(32), i))
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)
        return context.get_dummy_value()

    return types.void(array, types.uint64, types.UniTuple(types.float64, 4)), emit


@_replace_with_intrinsic(_generate_add_four)
def add_four(array: Any, index: Any, terms: Any) -> None:
    """Add four `terms` to consecutive elements, as one vector instruction."""
    array[index : index + 4] += terms


first_compile_callbacks: list[Callable[[], None]] = []
"""Called when the first kernel is compiled, if the cache is usable."""


class _FirstCompileListener(event.Listener):
    """On the first compilation, runs the callbacks and logs why the run is slow."""

    has_fired = False

    def on_start(self, event: Any) -> None:
        is_rulemill_kernel = event.data["dispatcher"].py_func.__module__.startswith("rulemill.")
        if is_rulemill_kernel and not self.has_fired:
            self.has_fired = True
            for callback in list(first_compile_callbacks) if _FaultTolerantCache.is_usable else ():
                callback()
            logging.getLogger("rulemill").info(
                "Compiling kernels for later runs to reuse."
                if _FaultTolerantCache.is_usable
                else "Compiling kernels. To cache them, "
                "set NUMBA_CACHE_DIR to a writable directory."
            )

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _FirstCompileListener())
