"""`--torchtrace-no-build`: let Inductor generate its code, build none of it, and run the ATen graph eagerly."""

from __future__ import annotations

import functools
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pytest_torchtrace.capture.emit import emit_notice
from pytest_torchtrace.capture.patching import Original, Patches, when_imported

# The stand-ins below are global, and lazy backward passes compile in autograd's threads.
_generating = threading.RLock()


def install(undo: ExitStack) -> None:
    """Imports nothing: it waits for Inductor."""

    def hook_or_warn(compile_fx: Any) -> None:
        patches = undo.enter_context(Patches("no_build"))
        try:
            _switch_caches_off(patches)
            patches.wrap("fx_codegen_and_compile", _generate_only)
            # Code generation in another process would escape the stand-ins.
            patches.replace("fx_compile_mode", compile_fx.FxCompileMode.NORMAL)
            patches.replace("fx_compile_async", False)
            patches.replace("fx_compile_progressive", False)
        except Exception as error:  # It would fail the user's import.
            patches.close()
            warnings.warn(_unavailable(error), stacklevel=1)

    when_imported(undo, "torch._inductor.compile_fx", hook_or_warn)


def _unavailable(error: Exception) -> str:
    return f"--torchtrace-no-build is not available on this torch, so kernels were built and run after all: {error!r}"


def _generate_only(generate: Original, gm: Any, example_inputs: Any, /, *args: Any, **kwargs: Any) -> Any:
    from torch._inductor.virtualized import V

    if V.aot_compilation:  # The library is what the caller of AOTInductor asked for.
        return generate(gm, example_inputs, *args, **kwargs)
    with _generating, Patches("no_build") as patches:
        try:
            from pytest_torchtrace.capture.inductor.eager_graph import EagerGraph

            eager = EagerGraph(gm, example_inputs, is_backward=bool(kwargs.get("is_backward")))
            _assume_a_compiler(patches)
            _load_instead(patches, gm, eager)
        except Exception as error:
            patches.close()
            emit_notice(_unavailable(error), hook="no_build")
            return generate(gm, example_inputs, *args, **kwargs)
        compiled = generate(gm, example_inputs, *args, **kwargs)
    eager.output_strides = compiled.output_strides or ()
    # An eager graph may read values back, which a CUDA graph cannot capture.
    compiled.disabled_cudagraphs_reason = compiled.disabled_cudagraphs_reason or "--torchtrace-no-build"
    return compiled


def _switch_caches_off(patches: Patches) -> None:
    """A hit would build and run the kernels, and an entry would claim that they had been built."""
    for name in ("fx_graph_cache", "fx_graph_remote_cache", "bundled_autotune_remote_cache", "caching_precompile"):
        patches.force(name, False)
    for name in ("enable_autograd_cache", "enable_remote_autograd_cache", "bundled_autograd_cache"):
        patches.force(name, False)


def _load_instead(patches: Patches, gm: Any, call: Callable[..., Any]) -> None:
    """Loading the wrapper module is what builds its kernels."""
    from torch._inductor.codecache import code_hash

    def write(code: str, extra: str = "") -> tuple[str, str]:
        key = code_hash(code, extra)
        path = Path(folder, f"{key}.py")
        path.write_text(code, encoding="utf-8")
        return key, str(path)

    def load(key: str, path: str, *args: Any, **kwargs: Any) -> Any:
        return SimpleNamespace(call=call, key=key, __file__=path)

    def log_lines(compile_lines: Original, lowering: Any, /, *args: Any, **kwargs: Any) -> Any:
        with Patches("no_build") as meanwhile:
            if lowering.module is gm:  # Any other graph is an autotuner's candidate, which has to run.
                meanwhile.replace("PyCodeCache.write", write)
                meanwhile.replace("PyCodeCache.load_by_key_path", load)
            return compile_lines(lowering, *args, **kwargs)

    folder = patches.enter_context(tempfile.TemporaryDirectory(prefix="torchtrace-"))
    patches.wrap("GraphLowering._compile_to_module_lines", log_lines)
    # With a pool, Triton kernels are sent off to be built as soon as they are generated.
    patches.replace("AsyncCompile.use_process_pool", lambda: False)


def _assume_a_compiler(patches: Patches) -> None:
    """Inductor builds a probe for each instruction set that the CPU reports. We take the CPU's word for it.

    torch remembers these answers for the life of the process, so its memos are bypassed and never filled.
    """
    from torch._inductor import cpp_builder, cpu_vec_isa

    for kind in vars(cpu_vec_isa).values():
        is_isa = isinstance(kind, type) and issubclass(kind, cpu_vec_isa.VecISA)
        if is_isa and kind is not cpu_vec_isa.InvalidVecISA:
            patches.replace("VecISA.__bool__", lambda _: True, on=kind)
    patches.replace("valid_vec_isa_list", functools.cache(cpu_vec_isa.valid_vec_isa_list.__wrapped__))
    for name, platform in (("is_gcc", "linux"), ("is_msvc_cl", "win32")):
        patches.replace(name, _or_usual(getattr(cpp_builder, name), sys.platform == platform))


def _or_usual(ask_compiler: Callable[[], bool], usual: bool) -> Callable[[], bool]:
    """The generated C++ differs a little between compilers. With none installed, write for the platform's own."""

    @functools.cache
    def ask() -> bool:
        try:
            return ask_compiler()
        except RuntimeError:
            return usual

    return ask
