"""The numba pipeline for kernels, which are optimised and assembled only within an entry point.

By default numba links, optimises and assembles at every level of the call graph, which takes
several times as long.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder, Flags, compile_extra
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.typed_passes import BaseNativeLowering, NativeLowering

from ctxstream.jit.array_lowering import KernelLower

# Kernels allocate nothing, so reference counting is disabled. `fastmath` stays off, because
# recovery on another machine must reproduce every bit.
COMPILER_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# They serve closures, `with` blocks, array expressions and literal types, which no kernel has.
_UNUSED_PASSES = {
    "dead_branch_prune",
    "find_literally",
    "inline_closure_likes",
    "inline_inlinables",
    "inline_overloads",
    "literal_unroll",
    "nopython_rewrites",
    "with_lifting",
}


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """One kernel's IR, without that of its callees."""

    def finalize(self) -> None:
        self._finalized = True


class _EntryPointLibrary(JITCodeLibrary):  # type: ignore[misc]
    """An entry point's IR, with that of every kernel that it reaches."""

    def finalize(self) -> None:
        # The linker omits a function that nothing refers to yet, so callers must come first.
        self._linking_libraries = list(_sort_callees_first(self, {}))[-2::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        # Each kernel's constant loops are unrolled already. Unrolling others only adds code.
        options.loop_unrolling = options.loop_interleaving = False
        pass_builder = binding.create_pass_builder(self._codegen._tm, options)
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


def _sort_callees_first(library: Any, ordered: dict[Any, None]) -> dict[Any, None]:
    for callee in library._linking_libraries:
        if callee not in ordered:
            _sort_callees_first(callee, ordered)
    ordered[library] = None
    return ordered


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(BaseNativeLowering):  # type: ignore[misc]
    _name = "kernel_lowering"
    lowering_class = KernelLower

    def run_pass(self, state: Any) -> Any:
        if state.library is None:
            codegen = state.targetctx.codegen()
            state.library = _EntryPointLibrary(codegen, state.func_id.func_qualname)
            state.library.enable_object_caching()
        return super().run_pass(state)


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    """Numba's nopython pipeline, with `KernelLower` and without the unused passes."""

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_KernelLowering if compiler_pass is NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass.name() not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


@functools.cache
def compile_kernel(function: Callable[..., Any], arg_types: tuple[Any, ...]) -> Any:
    """Return numba's `CompileResult` of `function` for `arg_types`."""
    options = COMPILER_OPTIONS | {"nopython": True, "no_cpython_wrapper": True}
    flags = cpu_target.options.parse_as_flags(Flags(), options)
    flags.no_compile = True
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _KernelLibrary(target.codegen(), function.__qualname__)
    return compile_extra(
        typing, target, function, arg_types, None, flags, {}, library, KernelCompiler
    )


def emit_call(
    function: Callable[..., Any], context: Any, builder: Any, signature: Any, arguments: Any
) -> Any:
    """Emit a call of the kernel `function`, and record it as a callee of the current library."""
    callee = compile_kernel(function, signature.args)
    context.add_linking_libs([callee.library])
    return context.call_internal(builder, callee.fndesc, callee.signature, arguments)
