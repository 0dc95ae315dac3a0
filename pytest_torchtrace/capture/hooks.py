"""Everything that we patch, or read although it is private, in torch, Triton, Thunder, pytest and syrupy.

`patching.Patches` finds its targets here and refuses any other. A fact names the features that it needs, and counts as
"could not be measured" once one of them has failed.
"""

from __future__ import annotations

from typing import NamedTuple

Version = tuple[int, int]


class Hook(NamedTuple):
    module: str
    name: str  # Such as `Class.method`. It may also be an attribute that only instances of the class have.
    is_patched: bool
    since: Version  # The first torch that has it.
    before: Version  # The first torch that no longer has it.
    is_added: bool = False  # Its class has no such method until we give it one.


class Feature(NamedTuple):
    purpose: str  # Begins a notice: "... is not available on this torch".
    hooks: list[Hook]


def patched(module: str, *names: str, since: Version = (0, 0), before: Version = (99, 0)) -> list[Hook]:
    return [Hook(module, name, True, since, before) for name in names]


def read(module: str, *names: str, since: Version = (0, 0), before: Version = (99, 0)) -> list[Hook]:
    return [Hook(module, name, False, since, before) for name in names]


def added(module: str, *names: str) -> list[Hook]:
    return [hook._replace(is_added=True) for hook in patched(module, *names)]


def _feature(purpose: str, *rows: list[Hook]) -> Feature:
    return Feature(purpose, [hook for row in rows for hook in row])


_OUTPUT_GRAPH = "torch._dynamo.output_graph"
_AOT_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_CODECACHE = "torch._inductor.codecache"
_COMPILE_FX = "torch._inductor.compile_fx"
_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
_INTERPRETER = "triton.runtime.interpreter"
_OUTPUT_CODE = "torch._inductor.output_code"
_FAKE = "torch._subclasses.fake_tensor"
_REGIONS = "torch._dynamo.variables.invoke_subgraph"

FEATURES = {
    "records": _feature(
        "Hearing torch's structured trace",
        patched("torch._logging._internal", "trace_log.__class__", "LOG_TRACE_HANDLER.root_dir"),
        read("torch._logging", "trace_structured"),
        read("torch._logging.structured", "INTERN_TABLE"),
        read("torch._guards", "CompileContext.try_get", "CompileContext.current_compile_id", "TracingContext.try_get"),
        read("torch._C", "_current_graph_task_id"),
        read("torch._C._dynamo", "eval_frame.set_code_exec_strategy", "eval_frame._FrameExecStrategy"),
        read("torch._C._dynamo", "eval_frame._FrameAction"),
    ),
    "isolation": _feature(
        "Giving each test an empty Dynamo",
        read("torch._dynamo", "reset", "callback_handler.start_callbacks", "callback_handler.end_callbacks"),
        read("torch._dynamo.config", "disable"),
        read("torch._dynamo.convert_frame", "FRAME_COMPILE_COUNTER", "input_codes.seen"),
        read("torch._dynamo.eval_frame", "_stance.stance"),
        read("torch._dynamo.variables.functions", "get_pytree_SUPPORTED_NODES_source", since=(2, 13)),
    ),
    "frames": _feature(
        "Naming functions behind wrappers",
        read("torch._dynamo.convert_frame", "_compile"),
        read("torch._dynamo.eval_frame", "_TorchDynamoContext.compile_wrapper"),
        read("torch.nn", "Module._wrapped_call_impl", "Module._call_impl"),
    ),
    "backward": _feature(
        "Telling whether a backward pass ran",
        patched("torch._functorch._aot_autograd.runtime_wrappers", "RuntimeWrapper.post_compile"),
        patched("torch._functorch._aot_autograd.runtime_wrappers", "_backward_impl"),
        read("torch._functorch._aot_autograd.runtime_wrappers", "RuntimeWrapper.trace_joint"),
        read("torch._functorch._aot_autograd.schemas", "AOTConfig.enable_log"),
    ),
    "shape_guards": _feature(
        "Telling Dynamo's shape guards from Inductor's",
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler"),
        read(_OUTPUT_GRAPH, "OutputGraph.shape_env", "OutputGraph.export"),
        read("torch.fx.experimental.symbolic_shapes", "ShapeEnv.produce_guards_verbose", "ShapeEnv.tracked_fakes"),
        read("torch.fx.experimental.symbolic_shapes", "ShapeEnv.var_to_range", "ConstraintViolationError"),
    ),
    "guard_owners": _feature(
        "Telling whose state a guard is about",
        patched("torch._dynamo.guards", "CheckFunctionManager.build_guards"),
        patched("torch._dynamo.symbolic_convert", "InliningInstructionTranslator.build_inline_tracer"),
        read("torch._dynamo.guards", "GuardBuilder.get", "GuardBuilder.scope", "GuardBuilder._cached_guard_managers"),
        read("torch._guards", "TracingContext.extract_stack"),
    ),
    "shape_profiles": _feature(
        "Ignoring shapes learnt in earlier runs",
        patched("torch._dynamo.pgo", "get_cache_key"),
    ),
    "cpu_guards": _feature(
        "Keeping shape guards independent of the CPU",
        patched("torch._inductor.codegen.cpp", "TilingSelect.select_tiling", "CppKernel.need_use_acc_helper"),
        patched("torch._inductor.sizevars", "SizeVarAllocator.check_lt"),
        read("torch._inductor", "config.cpp.dynamic_threads"),
        read("torch._inductor.virtualized", "V"),
    ),
    "scatter_threads": _feature(
        "Keeping kernels independent of the thread count",
        patched("torch._inductor.lowering", "use_scatter_fallback"),
        patched("torch._inductor.decomposition", "use_scatter_fallback"),
    ),
    "cache_keys": _feature(
        "Keeping look-alike graphs apart in the caches",
        patched(_CODECACHE, "compiled_fx_graph_hash", "FxGraphCache.iterate_over_candidates"),
        patched(_AOT_CACHE, "autograd_cache_key", "AOTAutogradCache.iterate_over_candidates"),
        patched(_AOT_CACHE, "AOTAutogradCache.try_load"),
        read(_CODECACHE, "FxGraphCache._get_shape_env"),
        read("torch._inductor", "debug.log_runtime_and_tensor_meta"),
        read("torch._C", "_has_storage"),
        read("torch._functorch._aot_autograd.schemas", "AOTConfig.decompositions"),
        read("torch._inductor.decomposition", "select_decomp_table"),
        read("torch._inductor.lowering", "lowerings", "_is_fallback_handler"),
        read("torch._ops", "OpOverload", "OpOverloadPacket._qualified_op_name"),
        read("torch.utils._pytree", "tree_leaves"),
    ),
    "cache_key_parts": _feature(
        "Naming the parts of a cache key",
        patched(_AOT_CACHE, "_get_debug_lines_for_cache_key", since=(2, 13)),
        read(_CODECACHE, "FxGraphCachePickler.debug_lines"),
        read("torch._inductor.runtime.runtime_utils", "cache_dir"),
    ),
    "cache_bypasses": _feature(
        "Finding cache bypasses while the caches are off",
        patched("torch._functorch.aot_autograd", "should_use_local_autograd_cache"),
        patched("torch._functorch.config", "strict_autograd_cache"),
        patched(_AOT_CACHE, "AOTAutogradCache.try_load", "autograd_cache_key", "should_use_remote_fx_graph_cache"),
        patched(_CODECACHE, "torch_key", "CacheBase.get_system", "FxGraphCachePickler.debug_lines"),
        patched(_COMPILE_FX, "_compile_fx_inner"),
        read(_AOT_CACHE, "BypassAOTAutogradCache", "should_use_remote_autograd_cache"),
        read(_CODECACHE, "FxGraphCache.prepare_key"),
        read("torch._dynamo", "config.caching_precompile"),
        read("torch._dynamo.utils", "counters", "count_calls"),
        read("torch._functorch", "config.bundled_autograd_cache"),
        read("torch._inductor", "config.fx_graph_cache", "utils.should_use_remote_fx_graph_cache"),
    ),
    "cache_replay": _feature(
        "Replaying artifacts on a cache hit",
        patched("torch._logging._internal", "trace_log.debug"),
        patched(_AOT_CACHE, "AOTAutogradCache.try_load", "AOTAutogradCache._lookup", "AOTAutogradCache.save"),
        patched(_AOT_CACHE, "CompiledBackward.load"),
        patched(_CODECACHE, "FxGraphCache.cache_hit_post_compile"),
        patched(_COMPILE_FX, "fx_codegen_and_compile"),
        patched("torch._inductor.config", "log_tlparse"),
        read(_AOT_CACHE, "CompiledBackward.num_symints_saved_for_bw_"),
        read("torch._functorch", "config.force_non_lazy_backward_lowering", since=(2, 13)),
    ),
    "subgraphs": _feature(
        "Recording subgraphs",
        patched("torch._dynamo.variables.higher_order_ops", "get_hop_args", since=(2, 13)),
        patched(_OUTPUT_GRAPH, "OutputGraph.compile_subgraph", since=(2, 13)),
        patched(_REGIONS, "InvokeSubgraphHigherOrderVariable._call_function", "is_reusable", "hc_log", since=(2, 13)),
        read(_OUTPUT_GRAPH, "SubgraphTracer.traced_sources", "SubgraphTracer.lifted_freevars", since=(2, 13)),
        read(_OUTPUT_GRAPH, "SubgraphTracer.has_input_mutation", "OutputGraph.resolve_source_value", since=(2, 13)),
        read("torch._dynamo.side_effects", "SideEffects.mutated_sources", since=(2, 13)),
        read("torch._dynamo.guards", "extract_tensor_metadata", since=(2, 13)),
        read("torch._ops", "OperatorBase", "OpOverloadPacket"),
    ),
    "break_witness": _feature(
        "Telling whether a graph ends in a break",
        patched(_OUTPUT_GRAPH, "OutputGraph.compile_subgraph"),
        read(_OUTPUT_GRAPH, "OutputGraph.compile_subgraph_reason", "GraphCompileReason.graph_break"),
    ),
    "graph_runs": _feature(
        "Recording the order in which graphs run",
        patched(_OUTPUT_GRAPH, "OutputGraph.install_global_unsafe"),
        read("torch._dynamo", "disable"),
    ),
    "cost": _feature(
        "Measuring costs",
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler", "OutputGraph.install_global_unsafe"),
        patched("torch._dynamo.backends.common", "aot_module_simplified"),
        patched("torch._functorch._aot_autograd.runtime_wrappers", "RuntimeWrapper.post_compile"),
        patched("torch.autograd", "Function.backward"),
        patched(_COMPILE_FX, "fx_codegen_and_compile"),
        patched("torch._inductor.output_code", "CompiledFxGraph.__init__", "CompiledFxGraph.post_compile"),
        read("torch._functorch._aot_autograd.schemas", "SerializableAOTDispatchCompiler"),
        read("torch._guards", "TracingContext.get"),
        read("torch._inductor.ir", "IRNode", "Layout", "MultiOutput", "MultiOutputLayout", "Subgraph", "WhileLoop"),
        read("torch._inductor.scheduler", "FusedSchedulerNode", "NopKernelSchedulerNode", "Scheduler.name_to_buf"),
        read("torch._inductor.dependencies", "MemoryDep.get_numel", "MemoryDep.is_indirect", "WeakDep"),
        read("torch._inductor.virtualized", "V"),
        read("torch._dynamo", "disable", "eval_frame.skip_code"),
        read("torch._inductor.codegen.wrapper", "KernelCallLine"),
        read("torch._ops", "OperatorBase", "OpOverload", "HigherOrderOperator"),
        read("torch._C", "StorageBase._cdata"),
        read("torch.fx.experimental.symbolic_shapes", "SYMPY_INTERP"),
        read("torch.utils._python_dispatch", "_disable_current_modes", "is_traceable_wrapper_subclass"),
        read("torch.utils._pytree", "tree_leaves"),
        read("torch.utils._sympy.printers", "PythonPrinter"),
    ),
    "run": _feature(
        "Measuring the run",
        patched(_OUTPUT_CODE, "CompiledFxGraph.__call__"),
        patched("torch", "UntypedStorage.resize_", "Tensor.__new__"),
        patched("torch.autograd", "_engine_run_backward"),
        patched("torch.utils.checkpoint", "_CheckpointFrame.__init__"),
        patched("torch.distributed.distributed_c10d", "_update_default_pg"),
        patched("torch._dynamo.guards", "CheckFunctionManager.__init__", "get_tensor_guard_code_part", before=(2, 13)),
        patched("torch._dynamo.guards", "get_guard_fail_reason", before=(2, 13)),
        patched("torch._dynamo.convert_frame", "_disable_current_modes"),
        patched("torch._dynamo.eval_frame", "_maybe_set_eval_frame", before=(2, 13)),
        patched("threading", "Thread._bootstrap_inner"),
        patched("concurrent.futures.thread", "_WorkItem.run"),
        patched("os", "_exit"),
        read("torch._C", "_push_on_torch_dispatch_stack", "_pop_torch_dispatch_stack", "_len_torch_dispatch_stack"),
        read("torch._C", "_get_dispatch_mode", "_dispatch_has_kernel_for_dispatch_key", "_RestorePythonTLSSnapshot"),
        read("torch._C", "_dispatch_tls_set_dispatch_key_excluded", "_SetExcludeDispatchKeyGuard"),
        read("torch._C", "_current_autograd_node", "_autograd._get_sequence_nr", "DisableTorchFunction"),
        read("torch._C", "_functions.AccumulateGrad._sequence_nr", "_TorchDispatchModeKey", "_dispatch_has_kernel"),
        read(
            "torch._C", "_functorch.get_unwrapped", "_functorch.is_functorch_wrapped_tensor", "_get_dispatch_stack_at"
        ),
        read("torch._C", "_should_allow_numbers_as_tensors", "_get_tracing_state", "_dispatch_key_parse"),
        read("torch._C", "_dispatch_keys", "_dispatch_tls_is_dispatch_key_excluded", "_is_torch_function_mode_enabled"),
        read("torch._C", "_functorch.peek_interpreter_stack", "_functions.AccumulateGrad._input_metadata"),
        read("torch.autograd.profiler", "_is_profiler_enabled"),
        read("torch._guards", "_TLS"),
        read("torch.autograd.forward_ad", "_current_level"),
        read("torch._dynamo.compiled_autograd", "compiled_autograd_enabled"),
        read("torch._ops", "OpOverload._op_dk", "OpOverload._can_decompose"),
        read("torch.fx", "GraphModule._lineno_map"),
        read("torch.nn", "Module._wrapped_call_impl", "Module._apply"),
        read("torch.utils._python_dispatch", "TorchDispatchMode.ignore_compile_internals"),
        read("torch.utils._python_dispatch", "is_traceable_wrapper_subclass_type"),
    ),
    "uses": _feature(
        "Recording backends and the calls of compiled functions",
        patched("torch._dynamo.eval_frame", "_callback_from_stance"),
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler"),
        read("torch._inductor", "list_mode_options"),
        read(_OUTPUT_GRAPH, "OutputGraph.compiler_fn", "OutputGraph.export"),
        read("torch._dynamo.eval_frame", "_stance.stance"),
        read("torch", "_TorchCompileInductorWrapper.config", "_TorchCompileWrapper.kwargs"),
    ),
    "exports": _feature(
        "Recording torch.export",
        patched("torch.export._trace", "_export_for_training"),
        read("torch.fx.experimental.symbolic_shapes", "ShapeEnv.replacements_slocs", "ShapeEnv.replacements"),
        read("torch.utils._sympy.value_ranges", "bound_sympy"),
    ),
    "code_quality": _feature(
        "Looking at Inductor's loops, patterns and updates",
        patched(_COMPILE_FX, "fx_codegen_and_compile"),
        patched("torch._inductor.output_code", "CompiledFxGraph.__init__", "CompiledFxGraph.post_compile"),
        patched("torch._inductor.cpu_vec_isa", "pick_vec_isa"),
        read("torch._inductor.cpu_vec_isa", "VecAVX2"),
        read("torch._inductor.codegen.cpp", "TilingSelect.select_tiling", "VECTORIZABLE_DTYPES", "CppScheduling"),
        read("torch._inductor.codegen.cpp", "OuterLoopFusedSchedulerNode.get_outer_nodes"),
        read("torch._inductor.codegen.cpp_utils", "_get_dtype_from_loopbodies"),
        read("torch._inductor.scheduler", "FusedSchedulerNode", "SchedulerNode._body"),
        read("torch._inductor", "ir.Subgraph", "pattern_matcher._inductor_lowering_function"),
        read("torch._inductor.virtualized", "V"),
        read("torch._ops", "OperatorBase", "OpOverload._schema"),
        read("torch.utils._pytree", "tree_leaves"),
    ),
    "thunder": _feature(
        "Recording Thunder's traces",
        patched(_OUTPUT_GRAPH, "OutputGraph.__init__"),
        patched("thunder.dynamo.compiler", "ThunderCompiler.__call__"),
        patched("thunder.core.module", "ThunderModule.forward"),
        patched("thunder.core.transform_common", "Transform.transform_traces_pre_prologue"),
        patched("thunder.core.transform_common", "Transform.transform_trace_post_optimization"),
        read("thunder", "_lc_cs", "_lc_cd", "_lc_transforms"),
    ),
    "no_build": _feature(
        "--torchtrace-no-build",
        patched(_COMPILE_FX, "fx_codegen_and_compile", "fx_compile_mode", "fx_compile_async", "fx_compile_progressive"),
        patched("torch._inductor.config", "fx_graph_cache", "fx_graph_remote_cache", "bundled_autotune_remote_cache"),
        patched("torch._functorch.config", "enable_autograd_cache", "enable_remote_autograd_cache"),
        patched("torch._functorch.config", "bundled_autograd_cache"),
        patched("torch._dynamo.config", "caching_precompile"),
        patched("torch._inductor.graph", "GraphLowering._compile_to_module_lines"),
        patched(_CODECACHE, "PyCodeCache.write", "PyCodeCache.load_by_key_path"),
        patched("torch._inductor.async_compile", "AsyncCompile.use_process_pool"),
        patched("torch._inductor.cpu_vec_isa", "VecISA.__bool__", "valid_vec_isa_list"),
        patched("torch._inductor.cpp_builder", "is_gcc", "is_msvc_cl"),
        read(_CODECACHE, "code_hash"),
        read(_COMPILE_FX, "FxCompileMode.NORMAL"),
        read("torch._inductor", "cpu_vec_isa.InvalidVecISA", "inductor_prims.random", "inductor_prims.randint"),
        read("torch._C", "_DisableAutocast", "DisableTorchFunction", "_AutoDispatchBelowADInplaceOrView"),
        read("torch.fx.experimental.symbolic_shapes", "SymExprPrinter", "SYMPY_INTERP"),
        read("torch.utils._python_dispatch", "_disable_current_modes"),
    ),
    "triton_kernels": _feature(
        "Recording Triton's kernels",
        patched("triton.knobs", "compilation.listener"),
        patched("triton.runtime", "JITFunction.run", "Autotuner.run"),
        patched("triton.compiler", "CompiledKernel.__getitem__"),
        read("triton.runtime", "driver._active"),
    ),
    "inductor_kernels": _feature(
        "Recording Inductor's Triton kernels",
        patched(_HEURISTICS, "CachingAutotuner._make_launchers", "CachingAutotuner.run"),
        patched(_HEURISTICS, "CachingAutotuner.recheck_autotune_cache"),
        read(
            _HEURISTICS,
            "GridExpr.from_meta",
            "CachingAutotuner.compile_results",
            "CachingAutotuner.autotune_cache_info",
        ),
        read("torch._inductor.runtime.runtime_utils", "triton_cache_dir", "triton_hash_to_path_key"),
    ),
    "matmul_padding": _feature(
        "Keeping matmuls unpadded on a GPU",
        patched("torch._inductor.config", "shape_padding"),
    ),
    "gpu_launches": _feature(
        "Launching Triton's kernels for the target",
        patched("triton.runtime", "JITFunction.run", "Autotuner._bench", "Autotuner.cache", "driver._active"),
        patched(_INTERPRETER, "InterpretedFunction.run"),
        read("triton.compiler", "CompiledKernel._init_handles", "compiler.max_shared_mem"),
    ),
    "gpu_interpreter": _feature(
        "Running Triton's kernels in its interpreter",
        patched("triton.runtime", "JITFunction.__call__"),
        patched(_INTERPRETER, "_patch_lang_tensor", "ReduceOps.sum", "ReduceOps.min_max"),
        patched(_INTERPRETER, "ScanOps.cumsum", "ScanOps.cumprod"),
        patched(_INTERPRETER, *(f"interpreter_builder.{name}_op" for name in ("unary", "binary", "ternary"))),
        patched(_INTERPRETER, *(f"interpreter_builder.create_{name}" for name in ("fma", "dot", "fp_to_fp"))),
        patched(_INTERPRETER, "interpreter_builder.cast_impl"),
        patched("triton.language.extra", "libdevice", "cuda.libdevice", "hip.libdevice"),  # Their stubs of functions.
        added("triton.runtime", "JITFunction.__get__"),
        added("triton.language", "tensor.__index__"),
        read(_INTERPRETER, "GridExecutor", "FunctionRewriter", "TensorHandle", "interpreter_semantic"),
    ),
    "gpu_prediction": _feature(
        "Predicting GPU kernels",
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler"),
        patched(_COMPILE_FX, "_compile_fx_inner"),
        patched("torch._functorch.config", "enable_autograd_cache", "enable_remote_autograd_cache"),
        patched("torch._inductor.debug", "log_runtime_and_tensor_meta"),
        patched("torch.utils._triton", "has_triton"),
        # These are patched only in the forked copy of the process that generates the code.
        patched("torch._functorch.config", "force_non_lazy_backward_lowering", since=(2, 13)),
        patched("torch._functorch.aot_autograd", "create_aot_state", before=(2, 13)),
        patched("torch._inductor.debug", "trace_structured"),
        patched("torch.cuda", "_lazy_init", "is_available", "synchronize", "current_device", "is_bf16_supported"),
        patched("torch.cuda", "get_device_properties", "get_device_capability", "get_device_name"),
        patched("torch.version", "hip"),
        patched("torch._C", "_conv_determine_backend_memory_format"),
        patched(_FAKE, "init_gpu_context"),
        patched("torch._inductor.graph", "GraphLowering.compile_to_module", "getattr_recursive"),
        patched(
            "torch._inductor.codegen.wrapper", "PythonWrapperCodegen.defines_triton_kernels_as_code", since=(2, 16)
        ),
        patched("torch._inductor.runtime.triton_helpers", "set_driver_to_gpu"),
        patched("torch._inductor.utils", "get_device_tflops", "get_gpu_dram_gbps"),
        patched("torch._inductor.comm_analysis", "get_gpu_type"),
        patched("triton.knobs", "compilation.listener"),
        read(_COMPILE_FX, "_InProcessFxCompile", "get_input_idxs_to_check"),
        read(_CODECACHE, "PyCodeCache.load", "torch_key", "FxGraphCache._check_can_cache"),
        read(_FAKE, "FakeTensor", "FakeTensorMode", "in_kernel_invocation_manager", "unset_fake_temporarily"),
        read(_HEURISTICS, "CachingAutotuner._precompile_config"),
        read("torch._C", "_EnablePythonDispatcher", "_DisableTorchDispatch", "_disabled_torch_function_impl"),
        read("torch", "Tensor._make_subclass"),
        read("torch._dynamo.device_interface", "CudaInterface.Worker"),
        read("torch._guards", "detect_fake_mode"),
        read("torch._inductor.comm_analysis", "NVIDIA_GPU_TYPE"),
        read("torch._inductor.runtime.hints", "DeviceProperties.create"),
        read("torch._inductor.utils", "BoxedBool"),
        read("torch._prims_common", "suggest_memory_format"),
    ),
    "gpu_choices": _feature(
        "Following what torch chooses by device",
        patched("torch.amp", "autocast.__init__", "autocast.__enter__", "autocast.__exit__"),
        patched("torch.optim.optimizer", "_get_foreach_kernels_supported_devices"),
        patched("torch.amp", "GradScaler.__init__"),
        patched("torch.nn.attention.flex_attention", "_validate_device", "_apply_kernel_options"),
        read("torch._decomp", "decomposition_table"),
        read("torch", "ops.aten._softmax", "ops.aten._log_softmax"),
        read("torch", "ops.aten._fused_rms_norm", "ops.aten._fused_rms_norm_backward"),
        read("torch.amp", "autocast._enabled", "_enter_autocast"),
        read("torch.optim.optimizer", "_foreach_supported_types"),
        read("torch.utils._foreach_utils", "_foreach_supported_types"),
        read("torch._C", "_dispatch_get_registrations_for_dispatch_key", "_ExcludeDispatchKeyGuard"),
        read("torch._C", "_get_sdp_priority_order"),
        read("torch._dynamo.utils", "get_current_node"),
        read("torch.utils._pytree", "tree_map_only"),
        read("torch", *(f"ops.aten._scaled_dot_product_{name}_attention" for name in ("flash", "efficient", "cudnn"))),
        read("torch", "ops.aten._scaled_dot_product_attention_math"),
    ),
    "cuda_graphs": _feature(
        "Predicting CUDA graphs",
        patched(_COMPILE_FX, "cudagraphify"),
        patched(_OUTPUT_CODE, "log_cudagraph_skip_and_bump_counter", "maybe_handle_backward_generation"),
        read(_OUTPUT_CODE, "CompiledFxGraph.post_compile", "CompiledFxGraphConstantsWithGm"),
        read("torch._inductor.config", "graph_partition", "triton.cudagraphs", "triton.cudagraph_capture_sizes"),
        read("torch._inductor.cudagraph_utils", "check_for_mutation"),
        read("torch._inductor.ir", "AssertScalar", "DeviceCopy", "MultiOutput"),
        read("torch._inductor.scheduler", "Scheduler.should_partition"),
    ),
    "host_syncs": _feature(
        "Watching for host syncs",
        patched("torch._dynamo.eval_frame", "_callback_from_stance"),
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler", "OutputGraph.install_global_unsafe"),
        patched("torch", "Tensor.to", "Tensor.cpu", "Tensor.type_as", "Tensor.tolist", "Tensor.numpy"),
        patched("torch._tensor_str", "_str"),
        patched("torch.amp", "GradScaler.__init__", "GradScaler.step"),
        read("torch.optim", "Adam._step_supports_amp_scaling"),
        patched("torch.cuda.memory", "is_initialized"),
        read("torch._C", "_dispatch_keyset_full_after", "DisableTorchFunction", "_WeakTensorRef", "TensorBase._cdata"),
        read("torch._dynamo.side_effects", "SideEffects.id_to_variable"),
        read("torch.distributed.distributed_c10d", "_resolve_process_group"),
        read("torch.library", "Library._destroy"),
    ),
    "fake_tensors": _feature(
        "fake=True",
        patched(_FAKE, "FakeTensor.numpy"),
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler", before=(2, 13)),
        patched(_COMPILE_FX, "_compile_fx_inner", before=(2, 13)),
        patched("torch.nn.parameter", "UninitializedParameter.__new__", "UninitializedBuffer.__new__"),
        patched("torch.nn.parameter", "UninitializedTensorMixin.materialize"),
        patched("torch.utils", "swap_tensors"),
        read("torch._higher_order_ops.utils", "registered_hop_fake_fns"),
        read("torch.amp", "GradScaler._init_scale"),
        patched("torch.distributed", "_verify_params_across_processes"),
        patched("torch.distributed", "Reducer._rebuild_buckets", "_compute_bucket_assignment_by_size"),
        read("torch._C._distributed_c10d", "_create_work_from_future"),
        read("torch._C", "_swap_tensor_impl"),
        patched("torch.nn.init", "_no_grad_trunc_normal_"),
        patched("importlib.machinery", "SourceFileLoader.exec_module"),
        read(_FAKE, "FakeTensorMode.dispatch", "FakeTensorMode.may_turn_const", "FakeTensorMode.fake_tensor_converter"),
        read(_FAKE, "DataDependentOutputException", "DynamicOutputShapeException", "is_fake", "unset_fake_temporarily"),
        read("torch._guards", "active_fake_mode"),
        read("torch.distributed._tools", "fake_collectives"),
    ),
    "hidden_compile": _feature(
        "--torchtrace-compile",
        patched("torch.nn", "Module._compiled_call_impl"),
        patched("torch._dynamo.eval_frame", "_maybe_set_eval_frame"),
        patched("torch._C", "PyTorchFileWriter"),  # This and the next two only in the forked copy.
        patched(_OUTPUT_GRAPH, "OutputGraph.call_user_compiler"),
        patched(_COMPILE_FX, "_compile_fx_inner"),
        read("torch._C", "_functorch.peek_interpreter_stack"),
        read("torch", "Tensor._is_view", "Tensor._base"),
        read("torch.autograd.forward_ad", "_current_level"),
        read("torch.fx._symbolic_trace", "is_fx_symbolic_tracing"),
        read("torch.utils._pytree", "tree_map_only"),
    ),
    "pytest": _feature(
        "Following a test's fixtures",
        patched("pytest", "Function.runtest"),
        read("pytest", "Function._fixtureinfo"),
    ),
    "against": _feature(
        "Running the tests at the base",
        patched("torch.serialization", "_open_zipfile_writer"),
        read("_pytest.skipping", "xfailed_key"),
    ),
    "terminal": _feature(
        "Printing a cause once",
        patched("_pytest.terminal", "TerminalReporter.stats"),
        patched("_pytest._code.code", "ReprEntry.lines", "ReprFileLocation.message"),
        read(
            "_pytest._code.code", "ExceptionRepr.reprtraceback", "ExceptionRepr.reprcrash", "ReprTraceback.reprentries"
        ),
    ),
    "syrupy": _feature(
        "Keeping our files out of syrupy's sweep",
        patched("syrupy.extensions.base", "walk_snapshot_dir"),
    ),
}
