"""The decorators that mark a function for compilation."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

import numba

from ctxstream.jit.cache import PackageCache
from ctxstream.jit.compiler_pipeline import (
    COMPILER_OPTIONS,
    KernelCompiler,
    compile_kernel,
    emit_call,
)
from ctxstream.jit.simd_lowering import register_intrinsic


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from compiled code. A call from Python runs it uncompiled.

    An array index or slice bound in a kernel must not be negative: see `array_lowering`.
    """
    register_intrinsic(
        function,
        lambda *arg_types: compile_kernel(function, arg_types).signature,
        functools.partial(emit_call, function),
    )
    return function


def build_dispatcher(function: Callable[..., Any]) -> Any:
    """Return a callable that compiles `function` and the kernels that it reaches."""
    return numba.njit(pipeline_class=KernelCompiler, **COMPILER_OPTIONS)(function)


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` and its callees at the first call, and cache the result on disk."""
    dispatcher = build_dispatcher(function)
    dispatcher._cache = PackageCache(function)
    return cast(Function, dispatcher)


def specialize_entry_point(dispatcher: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return `dispatcher` compiled for the types of `arguments`, without the per-call dispatch.

    With `NUMBA_DISABLE_JIT=1` an entry point is a plain function, which is returned unchanged.
    """
    if not numba.extending.is_jitted(dispatcher):
        return cast(Callable[..., Any], dispatcher)
    arg_types = tuple(map(dispatcher.typeof_pyval, arguments))
    return cast(Callable[..., Any], dispatcher.compile(arg_types))


def chain_kernels(functions: Iterable[Callable[..., None]]) -> Callable[..., None]:
    """Return a kernel that calls each of `functions`, in order, with its own arguments.

    Compiled code cannot iterate over functions, so this unrolls the loop over a registry.
    """
    steps = tuple(functions)

    def call_steps(*arguments: Any) -> None:
        for step in steps:
            step(*arguments)

    def emit_calls(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for step in steps:
            emit_call(step, context, builder, signature, arguments)
        return context.get_dummy_value()

    register_intrinsic(call_steps, numba.types.none, emit_calls)
    return call_steps
