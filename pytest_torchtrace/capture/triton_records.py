"""Log each Triton kernel that a test compiles or launches, once, wherever its binary came from."""

from __future__ import annotations

import functools
import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from pytest_torchtrace.capture.patching import hidden_from_dynamo, replace, when_imported
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.capture.triton_compiles import describe, emit_build, read_stages

_recorders: list[_Recorder] = []


def install(undo: ExitStack) -> None:
    if _recorders:
        # A capture inside another shares its hooks, and has to hear of the kernels that the outer one knows.
        _recorders[0].seen.clear()
        return
    recorder = _Recorder(undo)
    _recorders.append(recorder)
    undo.callback(_recorders.clear)
    when_imported(undo, "triton", recorder.hook_triton)
    when_imported(undo, "torch._inductor.runtime.triton_heuristics", recorder.hook_inductor)


class _Launch(threading.local):
    """What the listener heard during the launch that this thread is in. The grid is only known afterwards."""

    heard: list[dict[str, Any]] | None = None
    autotuned = False


class _Recorder:
    def __init__(self, undo: ExitStack) -> None:
        self.seen: set[object] = set()
        self._undo = undo
        self._launch = _Launch()
        self._predicted: dict[str, str] = {}

    def hook_triton(self, triton: Any) -> None:
        with reported("Triton's kernels"):
            knobs, jit, tuner = triton.knobs.compilation, triton.runtime.JITFunction, triton.runtime.Autotuner
            replace(self._undo, knobs, "listener", functools.partial(self._listen, knobs.listener))
            replace(self._undo, jit, "run", self._jit_run(jit.run))
            replace(self._undo, tuner, "run", self._autotuner_run(tuner.run))
            compiled = triton.compiler.CompiledKernel
            replace(self._undo, compiled, "__getitem__", self._compiled_launcher(compiled.__getitem__))

    def hook_inductor(self, heuristics: Any) -> None:
        """Inductor's kernels bypass Triton's launcher, and are compiled by workers or loaded from its own cache."""
        with reported("Inductor's Triton kernels"):
            tuner = heuristics.CachingAutotuner
            for name in ("_make_launchers", "run"):
                replace(self._undo, tuner, name, self._inductor_method(getattr(tuner, name)))

    def _listen(self, previous: Callable[..., None] | None, **event: Any) -> None:
        if self._launch.heard is not None:
            self._launch.heard.append(event)
        else:
            self._log_event(event)
        if previous is not None:
            previous(**event)

    @contextmanager
    def _hearing(self) -> Iterator[list[dict[str, Any]]]:
        outer, self._launch.heard = self._launch.heard, []
        try:
            yield self._launch.heard
        finally:
            self._launch.heard = outer

    def _jit_run(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @hidden_from_dynamo
        def recorded_run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            sizes = None if warmup or callable(grid) else grid

            def evaluate(arguments: Any) -> Any:
                nonlocal sizes
                sizes = grid(arguments)
                return sizes

            with self._hearing() as heard:
                try:
                    kernel = run(function, *args, grid=evaluate if callable(grid) else grid, warmup=warmup, **kwargs)
                finally:
                    for event in heard:
                        self._log_event(event, sizes)
            # Under Triton's asynchronous mode a warm-up gives a future, which the listener hears of later.
            if type(kernel).__name__ == "CompiledKernel":
                self._log_kernel(kernel, sizes)
            return kernel

        return recorded_run

    def _compiled_launcher(self, launcher_for: Callable[..., Any]) -> Callable[..., Any]:
        @hidden_from_dynamo
        def recorded_launcher(kernel: Any, grid: Any) -> Any:
            self._log_kernel(kernel, grid)
            return launcher_for(kernel, grid)

        return recorded_launcher

    def _autotuner_run(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @hidden_from_dynamo
        def recorded_run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            outer, self._launch.autotuned = self._launch.autotuned, len(tuner.configs) > 1
            try:
                call = (id(tuner), *map(_specialised_on, (*args, *kwargs.values())))
                if self._launch.autotuned and call not in self.seen:
                    self.seen.add(call)
                    _compile_candidates(tuner, args, kwargs)
                return run(tuner, *args, **kwargs)
            finally:
                self._launch.autotuned = outer

        return recorded_run

    def _inductor_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def recorded(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            if (step := (id(tuner), method.__name__, str(tuner.compile_id))) not in self.seen:
                self.seen.add(step)
                self._undo.callback(id, tuner)  # Keeps it alive, so that its id stays its own.
                with reported("One of Inductor's Triton kernels"):
                    self._log_inductor(tuner, args)
            return method(tuner, *args, **kwargs)

        return recorded

    def _log_inductor(self, tuner: Any, args: tuple[Any, ...]) -> None:
        from triton.runtime.cache import get_cache_manager

        autotuned = (tuner.autotune_cache_info or {}).get("autotune_cache_state") != "only 1 config"
        arguments = dict(zip(tuner.triton_meta["signature"], args, strict=False))
        for result in tuner.compile_results:
            kernel, meta = result.kernel, result.compile_meta
            # A statically launched kernel keeps little more than its hash. The rest is in Triton's cache.
            files = get_cache_manager(kernel.hash).get_group(f"{kernel.name[:150]}.json")
            if not files:
                raise FileNotFoundError(f"{kernel.name} is not in Triton's cache")
            metadata = json.loads(Path(files[f"{kernel.name[:150]}.json"]).read_text(encoding="utf-8"))
            src = SimpleNamespace(signature=meta["signature"], constants=meta["constants"], attrs=meta["configs"][0])
            spent = tuner.precompile_time_taken_ns / 1e9
            facts = {"autotuned": autotuned, "generated": True, "seconds": spent, "cache_hit": not spent}
            grid = inductor_grid(tuner, result.config, arguments) if args else None
            self._log(tuner.fn, src, metadata, read_stages(files), grid, facts, tuner.compile_id)

    def _log_event(self, event: Mapping[str, Any], grid: Any = None) -> None:
        with reported("A Triton kernel"):
            src, metadata = event["src"], event["metadata"]
            driver = _active_driver()
            # A kernel that the test compiles for a target of its own choice is no prediction.
            if metadata["target"] is getattr(driver, "predicted_target", None):
                self._predicted[metadata["hash"]] = driver.predicted_for
            facts = {"seconds": event["times"].total / 1e6, "cache_hit": event["cache_hit"]}
            self._log(getattr(src, "fn", None), src, metadata, read_stages(event["metadata_group"]), grid, facts)

    def _log_kernel(self, kernel: Any, grid: Any) -> None:
        if (kernel.hash, grid is not None) in self.seen:
            return
        with reported(f"The Triton kernel {kernel.name}"):
            facts = {"seconds": 0.0, "cache_hit": True}
            function = getattr(kernel.src, "fn", None)
            # The cache that it was loaded from may be gone by now, but the kernel keeps each stage in memory.
            self._log(function, kernel.src, kernel.metadata._asdict(), kernel.asm, grid, facts)

    def _log(
        self,
        function: Any,
        src: Any,
        metadata: Mapping[str, Any],
        stages: Mapping[str, Any],
        grid: Any,
        facts: dict[str, Any],
        compile_id: Any = None,
    ) -> None:
        digest = metadata["hash"]
        is_news = (digest, grid is not None) not in self.seen
        if not is_news and "autotuned" not in facts:
            return
        # Two compiles can share a kernel, and each needs its IR.
        known = (digest, str(compile_id)) in self.seen
        self.seen.update({(digest, False), (digest, grid is not None), (digest, str(compile_id))})
        build, ir = describe(function, src, metadata, stages)
        facts = {"autotuned": self._launch.autotuned, "predicted": self._predicted.get(digest, ""), **facts}
        facts["grid"] = None if grid is None else (*map(int, grid), 1, 1)[:3]
        emit_build(msgspec.structs.replace(build, **facts), {} if known else ir, compile_id)


def inductor_grid(tuner: Any, config: Any, arguments: Mapping[str, Any]) -> tuple[int, ...] | None:
    """None if it depends on a size that is not among the arguments."""
    from torch._inductor.runtime.triton_heuristics import GridExpr

    sizes = {name: value for name, value in arguments.items() if isinstance(value, int)}
    try:
        return tuple(GridExpr.from_meta(tuner.inductor_meta, config).eval_slow({**sizes, **config.kwargs}))
    except NameError:
        return None


def _active_driver() -> Any:
    """Without starting one, which fails where there is no GPU."""
    return sys.modules["triton"].runtime.driver._active


def _specialised_on(argument: Any) -> object:
    if hasattr(argument, "data_ptr"):
        return argument.dtype, argument.data_ptr() % 16
    return argument if isinstance(argument, int | float | str) else type(argument)


def _compile_candidates(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """An autotuner that remembers its winner launches no other, and which one won is a matter of timing."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    for config in tuner.prune_configs(kwargs):
        with suppress(Exception):  # The autotuner decides what a candidate that does not compile means.
            compile_candidate(tuner, config, args, kwargs)


def compile_candidate(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arguments = {**kwargs, **config.all_kwargs(), "warmup": True}
    # A descriptor gets its block shape, which is part of its type, from this hook.
    if config.pre_hook and any(hasattr(value, "block_shape") for value in (*args, *kwargs.values())):
        config.pre_hook({**tuner.nargs, **arguments})
    return tuner.fn.run(*args, **arguments)
