"""Programs give under the meter what they give without it, and the meter reports no fault."""

import copy
import gc
import io
import pickle
import sys
import threading
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from pytest_torchtrace import capture
from pytest_torchtrace.capture.run import meter
from tests.run.op_db import bits

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def net():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


@torch.library.custom_op("run_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x @ x


@program
def a_batch_of_one_under_torchscript():
    left, right = torch.randn(5, 6, 7), torch.randn(1, 7, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("error", torch.jit.TracerWarning)
        traced = torch.jit.trace(lambda a, b: a @ b, (left, right), check_trace=False)
    return traced(left, right)


@program
def a_batch_of_one_under_vmap_and_as_a_subclass():
    left, right = torch.randn(5, 6, 7), torch.randn(1, 7, 8)
    return torch.vmap(lambda a: a @ right)(torch.randn(2, 5, 6, 7)), left @ Tagged(right)


class Tagged(torch.Tensor):
    seen = []

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.seen.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


@program
def own_dispatch_mode():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(str(op))
            return op(*args, **kwargs or {})

    seen, model = [], net()
    with Log():
        model(torch.ones(3, 4)).sum().backward()
    return seen, is_in_torch_dispatch_mode()


@program
def own_function_mode():
    class Log(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    seen = []
    with Log():
        net()(torch.ones(3, 4)).sum().backward()
    return seen


@program
def flop_counter():
    with FlopCounterMode(display=False) as counter:
        net()(torch.ones(3, 4)).sum().backward()
    return counter.get_total_flops()


@program
def profiler():
    x = torch.ones(4, 4)
    with torch.profiler.profile(with_flops=True) as profile:
        result = ((x @ x).relu() * 2).add_(1) + torch.zeros(4)
    names = ("aten::mm", "aten::relu", "aten::mul", "aten::add_", "aten::zeros")
    return result, sorted((it.key, it.count, it.flops) for it in profile.key_averages() if it.key in names)


@program
def subclass_with_torch_function():
    Tagged.seen.clear()
    x = Tagged([1.0, 2.0]).requires_grad_()
    (x * x).sum().backward()
    return type(Tagged(3)).__name__, type(Tagged(torch.ones(2))).__name__, list(Tagged.seen)


@program
def wrapper_subclass():
    result = TwoTensor(torch.randn(3, 3), torch.randn(3, 3)).sin() @ torch.ones(3, 3)
    return result.a, result.b


@program
def sparse_tensors():
    x = torch.eye(4).to_sparse().requires_grad_()
    torch.sparse.mm(x, torch.ones(4, 2)).sum().backward()
    embedding = nn.Embedding(8, 2, sparse=True)
    embedding(torch.tensor([1, 1, 3])).sum().backward()
    torch.optim.SparseAdam(embedding.parameters()).step()
    return x.grad, embedding.weight, torch.eye(3).to_sparse_csr() @ torch.ones(3, 3)


@program
def nested_tensors():
    parts = [torch.randn(2, 4), torch.randn(3, 4)]
    return [
        F.linear(torch.nested.nested_tensor(parts, layout=layout), torch.ones(2, 4)).relu().unbind()
        for layout in (torch.strided, torch.jagged)
    ]


@program
def encoder_with_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    with torch.no_grad():
        return encoder(torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0]]).bool())


@program
def quantized_and_mkldnn_tensors():
    x = torch.randn(4, 4)
    return torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).relu().dequantize(), x.to_mkldnn().relu().to_dense()


@program
def function_transforms():
    x = torch.randn(3, 4)
    return torch.vmap(torch.func.grad(lambda row: row.sin().prod()))(x), torch.func.jacfwd(torch.cumprod)(x[0], 0)


@program
def export():
    return str(torch.export.export(net(), (torch.ones(3, 4),)).run_decompositions().graph)


@program
def torchscript():
    traced = torch.jit.trace(net(), torch.ones(3, 4))
    return [node.kind() for node in traced.inlined_graph.nodes()], torch.jit.script(net())(torch.ones(3, 4))


@program
def torchscript_with_numbers():
    x = torch.randn(3)
    traced = torch.jit.trace(lambda x: (x * 2 + 1.5) / 2.0 - x.shape[0] // 2, x)
    return [traced(x) for _ in range(3)]


@program
def frozen_torchscript():
    x, model = torch.randn(1, 2, 4, 4), nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2)).eval()
    frozen = torch.jit.freeze(torch.jit.trace(model, x))
    return [node.kind() for node in frozen.graph.nodes()], frozen(x + 1)


@program
def gradient_of_a_fill_value():
    value = torch.tensor(0.5, requires_grad=True)
    (torch.randn(300, 300).masked_fill(torch.rand(300, 300) > 0.5, value) * torch.randn(300, 300)).sum().backward()
    return value.grad


@program
def a_tracer_of_lines():
    def trace(frame, event, argument):
        lines.append(event) if frame.f_code is Two.forward.__code__ else None
        return trace

    class Two(nn.Module):
        def forward(self, x):
            y = x + 1
            return y + 1

    lines, earlier = [], sys.gettrace()
    sys.settrace(trace)
    try:
        Two().forward(torch.ones(1))
    finally:
        sys.settrace(earlier)
    return lines


@program
def higher_order_ops():
    x = torch.randn(1, 1, 4, 4, requires_grad=True)
    chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    return chosen, torch.autograd.grad(chosen.sum(), x), flex_attention(*[x.detach()] * 3)


@program
def custom_op_under_autocast():
    with torch.autocast("cpu"):
        return square(torch.randn(4, 4))


@program
def custom_ops_without_an_autograd_kernel():
    def force(x):
        with torch.enable_grad():
            position = x.detach().requires_grad_()
            return torch.autograd.grad(position.sin().sum(), position)[0]

    with torch.library._scoped_library("plain_ops", "FRAGMENT") as library, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch advises an autograd kernel.
        for name, kernel, key in [("force", force, "CPU"), ("cube", lambda x: x**3, "CompositeExplicitAutograd")]:
            library.define(f"{name}(Tensor x) -> Tensor")
            library.impl(name, kernel, key)
        x = torch.randn(3, requires_grad=True)
        torch.ops.plain_ops.cube(x).sum().backward()
        with torch.inference_mode():
            inferred = torch.ops.plain_ops.cube(x)
        return torch.ops.plain_ops.force(x.detach()), x.grad, inferred


@program
def transforms_inside_a_custom_op():
    kernels = {
        "rows": torch.vmap(torch.sin),
        "gradient": torch.func.grad(lambda x: x.sin().sum()),
        "tangent": lambda x: torch.func.jvp(lambda x: x.sin() + x, (x,), (x,))[1],
        "jacobian": lambda x: torch.autograd.functional.jacobian(torch.sin, x, vectorize=True),
    }
    with torch.library._scoped_library("transforming_ops", "FRAGMENT") as library:
        for name, kernel in kernels.items():
            library.define(f"{name}(Tensor x) -> Tensor")
            library.impl(name, kernel, "CPU")
        return [getattr(torch.ops.transforming_ops, name)(torch.randn(2, 3)) for name in kernels]


@program
def a_zero_tangent_times_a_number():
    x, constant = torch.randn(3), torch.randn(3)
    return torch.func.jvp(lambda x: torch.add(x, constant, alpha=2), (x,), (x,))


@program
def lifted_ops_under_function_transforms():
    x = torch.randn(9, 9)
    functions = torch.pinverse, torch.linalg.svdvals, lambda x: x.quantile(0.3), lambda x: x.norm("nuc")
    return [(torch.func.jacrev(it)(x), torch.func.jvp(it, (x,), (x,)), torch.vmap(it)(x[None])) for it in functions]


@program
def pooling_without_a_gradient():
    return F.max_pool1d(torch.randn(2, 9, 3).transpose(1, 2), 2).view(2, -1)


@program
def smoothed_loss_with_weights_and_padding():
    logits, target = torch.randn(300, 7, requires_grad=True), torch.randint(7, (300,))
    target[::3] = -100
    losses = [F.cross_entropy(logits, target, torch.rand(7), label_smoothing=0.1) for _ in range(10)]
    return losses, [torch.autograd.grad(loss, logits) for loss in losses]


@program
def binary_loss_in_mixed_precision():
    logits = torch.randn(30, 7, dtype=torch.bfloat16, requires_grad=True)
    return torch.autograd.grad(F.binary_cross_entropy_with_logits(logits, torch.rand(30, 7)), logits)


@program
def versions_and_views():
    x, model = torch.ones(4), net()
    torch._foreach_add_([x], 1)
    with torch.inference_mode():
        return x._version, x.reshape(2, 2)._is_view(), model(x)


@program
def lazy_and_meta_modules():
    with torch.device("meta"):
        hollow = net()
    return hollow(torch.ones(1, 4, device="meta")).shape, nn.LazyLinear(2)(torch.ones(1, 3))


@program
def copies_and_files():
    file = io.BytesIO()
    torch.save(copy.deepcopy(net()).state_dict(), file)
    file.seek(0)
    return torch.load(file), pickle.loads(pickle.dumps(torch.arange(3))), torch.from_numpy(torch.ones(2).numpy())


@program
def swapped_parameters():
    model = net()
    model(torch.ones(1, 4))
    torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.ones(8, 4)))
    return model(torch.ones(1, 4))


@program
def lifetimes_and_locals():
    class Forgets(nn.Module):
        def __init__(self):
            super().__init__()
            settings = locals()
            self.weight = torch.ones(2) + 1
            self.names = sorted(settings), sorted(sys._getframe().f_locals)

        def drop(self, x):
            y = x + 1
            reference = weakref.ref(y)
            x.sin()
            del y
            return reference() is None

    gc.disable()
    try:
        model = Forgets()
        return model.names, model.drop(torch.ones(2))
    finally:
        gc.enable()


@program
def errors():
    with pytest.raises(RuntimeError) as error:
        torch.ones(2, 3) @ torch.ones(2, 3)
    with pytest.raises(RuntimeError) as check:
        torch.quantile(torch.arange(3.0), torch.tensor([-0.2]))
    return str(error.value), str(check.value)


@program
def another_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(torch.linalg.svdvals(torch.eye(3) + 1)))
    thread.start()
    thread.join()
    return results


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_gives_the_same(run):
    if "torchscript" in run.__name__ and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")

    def outcome():
        torch.manual_seed(0)
        torch._dynamo.reset()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return tree_leaves(run())

    plain = outcome()
    with capture() as trace:
        metered = outcome()
    assert list(map(bits, metered)) == list(map(bits, plain))
    assert not trace.notices


def test_compiles_and_guards_stay_as_they_are():
    def function(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    compiled = torch.compile(function, backend="eager")
    with capture() as trace:
        for _ in range(3):
            compiled(torch.ones(2))
    assert (len(trace.compiles), len(trace.recompiles)) == (2, 0)
    assert not any("Python" in record.text for record in trace.artifacts("dynamo_cpp_guards_str"))


def test_a_function_that_was_compiled_earlier_does_not_recompile():
    compiled = torch.compile(lambda x: x @ x, backend="eager")
    compiled(torch.ones(2, 2))
    with capture() as trace:
        compiled(torch.ones(2, 2))
    assert (len(trace.compiles), trace.cost.compiled.flops) == (0, 16)


def test_a_fault_in_the_meter_is_a_notice_and_leaves_the_figures_unknown(monkeypatch):
    monkeypatch.setattr(meter, "step_of", lambda *args: 1 / 0)
    with capture() as trace:
        assert torch.ones(2).add(1).tolist() == [2, 2]
        torch.ones(2).add(1)
    assert trace.notices == ["Measuring the run failed: ZeroDivisionError: division by zero"]
    assert trace.cost.flops is None


def test_the_collection_after_a_compile_is_no_call_of_the_programs(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "collect", lambda generation=2: calls.append(generation))
    with capture():
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
    assert 2 not in calls  # Dynamo itself collects the younger generations.


def test_ops_run_while_a_test_has_replaced_the_name_of_the_tensor_class(monkeypatch):
    x = torch.ones(1, 2, 2)
    with capture(), monkeypatch.context() as patch:
        patch.setattr(torch, "Tensor", "not a class")
        result = torch.cat([x, x]) @ x
    assert result.sum() == 16


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_kernels_warning_is_filtered_by_the_module_that_ran_the_op(context):
    def warnings_with(ignored):
        with warnings.catch_warnings(record=True) as seen, capture(), context():
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", module=ignored)
            torch.ones(1).std()
        return [it for it in seen if "degrees of freedom" in str(it.message)]

    assert (len(warnings_with("another")), len(warnings_with(__name__))) == (1, 0)


def test_nothing_is_left_on_torchs_stack():
    with capture():
        torch.ones(1)
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_batch_times_a_batch_of_one_runs_the_kernel_that_it_would_without_us(context):
    left, right = torch.randn(5, 6, 7, requires_grad=True), torch.randn(1, 7, 8)

    def run():
        with context(), torch.profiler.profile() as profile:
            result = left @ right
        return bits(result), result.grad_fn and result.grad_fn.name(), {it.name for it in profile.events()}

    *plain, kernels = run()
    with capture() as trace:
        *metered, metered_kernels = run()
    assert metered == plain
    assert kernels & {"aten::mm", "aten::bmm"} == metered_kernels & {"aten::mm", "aten::bmm"} == {"aten::bmm"}
    assert (trace.cost.flops, trace.notices) == (2 * 5 * 6 * 7 * 8, [])
