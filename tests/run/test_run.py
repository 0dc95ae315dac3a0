"""What a run holds: its calls, and their time by line and by module."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from pytest_torchtrace import capture, load
from pytest_torchtrace.capture import fake
from pytest_torchtrace.capture.inductor import no_build
from pytest_torchtrace.capture.run import settling
from pytest_torchtrace.facts.run.reading import run_of
from pytest_torchtrace.records.log_writer import write_log
from tests.run import models, truth

BACKENDS = ["eager", "aot_eager", "inductor"]


def calls(trace):
    return [(call.name, call.count) for call in run_of(trace).calls]


def test_a_wrappers_own_options_are_no_part_of_a_call():
    library = {"nn": nn}
    source = "class Id(nn.Module):\n def __call__(self, *args, kind='pt', **kwargs): return args[0] + 1"
    exec(compile(source, "/library/wrapping.py", "exec"), library)
    with capture() as trace:
        library["Id"]()(torch.ones(2))
    assert calls(trace) == [("Id(f32[2])", 1)]


def test_equal_calls_are_one_row_with_a_count():
    with capture() as trace:
        model = nn.Linear(8, 4)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            F.cross_entropy(model(torch.randn(2, 8)), torch.tensor([0, 1])).backward()
            optimizer.step()
    names = [name.partition(",")[0] for name, _ in calls(trace)]
    assert names == ["Linear(f32[2", "cross_entropy(f32[2", "backward(f32[])", "SGD.step()"]
    assert [count for _, count in calls(trace)] == [3] * 4


def test_a_call_that_only_makes_views_has_no_row_even_where_autograd_follows_it():
    with capture() as trace:
        for requires_grad in (False, True):
            nn.Flatten()(torch.ones(2, 3, 4, requires_grad=requires_grad))
            nn.Tanh()(torch.ones(2))
    assert calls(trace) == [("Tanh(f32[2])", 2)]


def test_a_call_that_begins_with_an_import_of_tensors_still_counts(tmp_path, monkeypatch):
    (tmp_path / "lazy_table.py").write_text("import torch\nTABLE = torch.ones(4, 4)\n")
    monkeypatch.syspath_prepend(tmp_path)

    class Lookup(nn.Module):
        def forward(self, x):
            import lazy_table

            return x @ lazy_table.TABLE

    with capture() as trace:
        Lookup()(torch.ones(2, 4))
    del sys.modules["lazy_table"]
    assert calls(trace) == [("Lookup(f32[2, 4])", 1)]


def test_a_generator_that_goes_on_in_another_call_counts_there():
    def doubling(x):
        while True:
            yield x * 2

    class First(nn.Module):
        def forward(self, stream):
            return next(stream)

    class Second(First):
        pass

    with capture() as trace:
        stream = doubling(torch.ones(4))
        First()(stream)
        Second()(stream)
    assert calls(trace) == [("First()", 1), ("Second()", 1)]


def test_calls_of_a_function_that_says_eval_or_locals_are_told_apart():
    source = "def evaluate(model, x):\n    model.eval()(x)\ndef peek(model, x):\n    model(locals()['x'])"
    library, model = {}, nn.Tanh()
    exec(compile(source, "/library.py", "exec"), library)
    with capture() as trace:
        for size in (2, 2, 3):
            library["evaluate"](model, torch.ones(size))
            library["peek"](model, torch.ones(size))
    assert calls(trace) == [("evaluate(Tanh, f32[2])", 2), ("peek()", 3), ("evaluate(Tanh, f32[3])", 1)]


def test_set_up_takes_memory_and_no_time():
    with capture() as trace:
        model, x = nn.Linear(8, 4).to(torch.float64), torch.randn(16)  # noqa: F841
    assert (trace.cost.bytes_moved, trace.cost.peak_bytes, calls(trace)) == (0, 0, [])
    assert trace.cost.memory.parameters >= 36 * 8


def test_checking_is_no_part_of_the_run_but_a_call_in_an_assert_is():
    model, x = nn.Linear(8, 8, bias=False), torch.ones(8, 8)
    with capture() as trace:
        torch.testing.assert_close(x @ x, x * 8)
        is_close = torch.allclose(x, x)
        assert is_close and (model(x) - F.linear(x, model.weight)).abs().max() < 1e-3
    assert calls(trace) == [("Linear(f32[8, 8])", 1)]


@pytest.mark.parametrize("how", ["uncompiled", "whole", "blocks"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_backward_op_belongs_to_the_line_and_the_module_of_its_forward(how, backend, without_building):
    case = models.mlp()
    for module in {"uncompiled": [], "whole": [case.model], "blocks": case.blocks}[how]:
        module.compile(backend=backend)
    with capture() as trace:
        case.model(case.batch).backward()
    modules = {(module.name, module.type): module.flops for module in trace.cost.by_module}
    assert modules["layers.1.up", "Linear"] == models.Mlp.FLOPS / 2
    assert modules["layers.0", "Mlp"] == models.Mlp.FLOPS
    assert modules["Stack", "Stack"] == case.flops
    assert {op.modules[-1].type for op in trace.cost.ops if op.op == "gelu"} == {"Mlp"}
    lines = {line.place.code: line.flops for line in trace.cost.by_line if line.flops}
    assert lines["return x + self.down(F.gelu(self.up(self.norm(x))))"] == 2 * models.Mlp.FLOPS
    compiled = {"uncompiled": 0, "whole": case.flops, "blocks": 2 * models.Mlp.FLOPS}[how]
    assert (trace.cost.compiled.flops, trace.cost.eager.flops) == (compiled, case.flops - compiled)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_op_of_a_graph_has_its_own_line(backend, without_building):
    def chain(x):
        y = x @ torch.ones(4, 8)
        return y @ torch.ones(8, 16)

    with capture() as trace:
        torch.compile(chain, backend=backend)(torch.ones(2, 4))
    lines = {line.place.code: line.flops for line in trace.cost.by_line}
    assert lines == {"y = x @ torch.ones(4, 8)": 128, "return y @ torch.ones(8, 16)": 512}


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_op_counts_once_however_many_loops_it_becomes(backend, without_building):
    with capture() as trace:
        torch.compile(lambda x: x.softmax(-1).softmax(-1), backend=backend)(torch.ones(4, 64))
    assert sum(op.count for op in trace.cost.ops if (op.op, op.shapes) == ("_softmax", "f32[4, 64]")) == 2


def test_inductors_code_is_costed_at_the_sizes_of_each_run(without_building):
    def step(x, w):
        return (x @ w).softmax(-1).square().sum()

    def cost(compiled, rows):
        with capture() as trace:
            compiled(torch.ones(rows, 16), torch.ones(16, 32, requires_grad=True)).backward()
        return trace.cost.figures(), {op.shapes for op in trace.cost.ops if op.flops}

    with capture():
        dynamic = torch.compile(step, dynamic=True)
        cost(dynamic, 24)
        at_another_size = cost(dynamic, 200)
        torch._dynamo.reset()
        assert at_another_size == cost(torch.compile(step, dynamic=True), 200)
    assert at_another_size[0]["flops"] == 2 * 2 * 200 * 16 * 32


def test_inductors_code_from_before_the_capture_is_unknown(without_building):
    compiled = torch.compile(lambda x: x.sin() + 1)
    compiled(torch.ones(4))
    with capture() as trace:
        compiled(torch.ones(4))
    assert trace.cost.unknown("flops") == ["Inductor's code was compiled before tracing began"]


def test_ops_that_arrive_whole_are_costed_by_what_they_do():
    def flops(run):
        with capture() as trace:
            run()
        return trace.cost.flops

    x, layer = torch.ones(2, 4, 8), nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).eval()
    q = x[None]
    with torch.inference_mode():
        linear, encoder = flops(lambda: F.linear(x, torch.ones(16, 8))), flops(lambda: layer(x))
    flex = flops(lambda: flex_attention(q, q, q))
    branches = (lambda x: x @ torch.ones(8, 4), lambda x: x[..., :4].clone())
    chosen = [flops(lambda it=it: torch.cond(torch.tensor(it), *branches, (x,))) for it in (True, False)]
    attention = 2 * 2 * 2 * 4 * 4 * 8
    assert (linear, encoder) == (2 * 8 * 8 * 16, 2 * 8 * 8 * (4 * 8 + 2 * 16) + attention)
    assert (flex, chosen) == (attention, [512, 0])


@pytest.mark.parametrize("last_op", [torch.sum, torch.max, torch.prod])
def test_a_checkpoint_is_heard_twice_whichever_op_asks_for_it(last_op):
    x = torch.randn(8, 8, requires_grad=True)
    with capture() as trace:
        checkpoint(lambda x: last_op((x @ x).sin()), x, use_reentrant=False).backward()
    assert (trace.cost.flops, trace.notices) == (4 * 2 * 8**3, [])


def test_an_op_without_a_formula_is_unknown():
    with capture() as trace:
        torch.fft.rfft(torch.ones(8))
    assert trace.cost.flops is None
    assert trace.cost.bytes_moved == 32 + 40


def test_a_mask_moves_the_positions_that_it_selects():
    x, mask = torch.ones(8, 2), torch.arange(8) < 3
    with capture() as trace:
        x[mask] = x[mask]
    assert trace.cost.bytes_moved == 2 * (8 + 2 * 3 * 8 + 2 * 3 * 2 * 4)


def test_a_recursion_takes_no_more_rows_for_going_deeper():
    class Tree(torch.nn.Module):
        def descend(self, x, depth):
            if not depth:
                return x.sin()
            left = self.descend(x, depth - 1)
            return left + self.descend(x, depth - 1)

    def launches_and_rows(depth):
        with capture() as trace:
            Tree().descend(torch.ones(2), depth)
        return trace.cost.launches, len(run_of(trace).calls[0].ops)

    (few, rows), (many, rows_when_deeper) = launches_and_rows(4), launches_and_rows(9)
    assert (few, many, rows_when_deeper) == (2**5 - 1, 2**10 - 1, rows)


def test_a_matmul_on_the_tests_own_line_goes_by_its_op():
    with capture() as trace:
        torch.ones(4, 4) @ torch.ones(4, 4)
    assert [call.callee for call in run_of(trace).calls] == ["mm"]


def test_tracing_a_program_is_no_run():
    with capture() as trace:
        torch.export.export(nn.Linear(8, 8), (torch.ones(2, 8),))
    assert (trace.cost.flops, trace.cost.bytes_moved) == (0, 0)


@pytest.mark.parametrize("pooled", [False, True])
def test_ops_on_another_thread_make_the_figures_partial(pooled):
    x = torch.ones(4, 4)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with capture() as trace:
            x @ x
            if pooled:
                pool.submit(lambda: x @ x).result()
            else:
                thread = threading.Thread(target=lambda: x @ x)
                thread.start()
                thread.join()
    assert (trace.cost.flops, trace.cost.at_least("flops")) == (None, 128)
    assert trace.cost.unknown("flops") == ["the run is partial, since ops ran on another thread"]


def test_a_thread_that_runs_no_op_changes_nothing():
    with capture() as trace, ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        torch.ones(4, 4) @ torch.ones(4, 4)
    assert trace.cost.flops == 128


def multiply(_=None):
    nn.Linear(4, 4)(torch.ones(4, 4))


def test_forked_children_and_a_pools_workers_are_heard():
    context = multiprocessing.get_context("fork")
    with capture() as trace:
        child = context.Process(target=multiply)
        child.start()
        child.join()
        with context.Pool(1) as pool:
            pool.map(multiply, range(2))
    assert trace.cost.flops == 3 * 128


@pytest.mark.parametrize(("end", "flops"), [("", 128), ("os.kill(os.getpid(), 9)", None)])
def test_a_new_interpreter_is_heard_unless_it_is_killed(tmp_path, end, flops):
    (tmp_path / "job.py").write_text(f"import os, torch\ntorch.ones(4, 4) @ torch.ones(4, 4)\n{end}")
    with capture() as trace:
        subprocess.run([sys.executable, tmp_path / "job.py"], env=os.environ)
    assert trace.cost.flops == flops


def test_a_forked_child_that_exits_at_once_is_heard():
    with capture() as trace:
        if not (child := os.fork()):
            F.linear(torch.ones(2, 2), torch.ones(2, 2)) @ torch.ones(2, 2)
            os._exit(status=3)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert (trace.cost.flops, trace.notices) == (32, [])


def test_a_kept_log_has_the_same_run(tmp_path):
    case = models.mlp()
    with capture() as trace:
        case.model(case.batch).backward()
    assert load(write_log(trace.records, tmp_path / "kept")).cost == trace.cost


@pytest.fixture
def group():
    dist.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
    yield
    dist.destroy_process_group()


def collectives(trace):
    return {op.op: (op.count, op.collective_bytes) for op in trace.cost.ops if op.collective_bytes}


def test_collectives_are_traffic_of_their_kind(group):
    with capture() as trace:
        dist.all_reduce(torch.ones(8))
        dist.all_gather_into_tensor(torch.empty(32), torch.ones(8))
        dist.reduce_scatter_tensor(torch.empty(8), torch.ones(32))
        dist.all_gather([torch.empty(8) for _ in range(4)], torch.ones(8))
    assert sorted(collectives(trace).values()) == [(1, 32), (1, 128), (1, 128), (1, 128)]
    assert trace.ranks[1].cost.collective_bytes == 416


@pytest.fixture
def gloo(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", rank=0, world_size=1, store=dist.HashStore())
    yield
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what gloo's threads do")
def test_the_peak_does_not_depend_on_when_gloo_lets_go_of_a_tensor(request, monkeypatch):
    monkeypatch.setattr(settling, "_MOST_PAUSES", 10**5)  # Beside other work, such threads wait long for their turn.
    cores, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
    request.addfinalizer(lambda: os.sched_setaffinity(0, cores))
    os.sched_setaffinity(0, {min(cores)})
    request.getfixturevalue("gloo")
    # They share our core and give way to us, so we wake before they have let go.
    for thread in set(os.listdir("/proc/self/task")) - others:
        os.sched_setscheduler(int(thread), os.SCHED_IDLE, os.sched_param(0))
    ones = torch.ones(1000)
    with capture() as trace:
        for _ in range(5):
            dist.all_reduce(ones * 2)
            ones.repeat(3)
    assert trace.cost.peak_bytes == 3 * ones.nbytes


def test_the_all_reduce_of_ddp_is_heard(gloo):
    with capture() as trace:
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8, bias=False))
        for _ in range(2):
            with model.no_sync():
                model(torch.ones(2, 8)).sum().backward()
        model(torch.ones(2, 8)).sum().backward()
    assert collectives(trace) == {"allreduce_": (1, 256)}


def test_the_run_is_the_same_cold_and_warm_with_and_without_a_build_and_on_fake_tensors(tmp_path):
    def measure():
        torch._dynamo.reset()
        with capture() as trace:
            case = models.gated()
            truth.cut(case, "blocks", "inductor")
            truth.train(case)
        return trace.compiles[0].cache, (trace.cost.figures(), trace.cost.memory.total, trace.cost.by_module)

    with torch.compiler.config.patch(cache_key_tag=str(tmp_path)):
        (miss, cold), (hit, warm) = measure(), measure()
    with ExitStack() as undo:
        no_build.install(undo)
        _, unbuilt = measure()
    with fake.faking():
        _, hollow = measure()
    assert (miss, hit) == ("miss", "hit")
    assert cold == warm == unbuilt == hollow


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_modules_keep_their_names_where_a_decorator_hides_self(backend):
    def decorated(forward):
        return lambda *args: forward(*args)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.nn.Linear(4, 2)

        @decorated
        def forward(self, x):
            return self.head(self.body(x))

    def flops_by_module(model):
        with capture() as trace:
            model(torch.ones(3, 4))
        return {module.name: module.flops for module in trace.cost.by_module}

    model = Net()
    model.forward = torch.compile(model.forward, backend=backend)
    assert flops_by_module(model) == flops_by_module(Net()) == {"Net": 144, "body": 96, "body.0": 96, "head": 48}


def test_a_matmul_in_place_has_the_flops_of_the_plain_one():
    total, batch = torch.ones(4, 4), torch.ones(3, 4, 4)
    with capture() as trace:
        total.addbmm_(batch, batch)
    assert trace.cost.flops == 3 * 2 * 4**3


def test_a_module_that_is_no_attribute_counts_in_the_module_that_calls_it():
    stranger = torch.nn.Linear(4, 4)

    class Block(torch.nn.Module):
        def forward(self, x):
            return stranger(x)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block()

        def forward(self, x):
            return self.block(x)

    for model in Net(), torch.compile(Net(), backend="aot_eager"):
        with capture() as trace:
            model(torch.ones(2, 4))
        assert {it.name: it.flops for it in trace.cost.by_module} == {"Net": 64, "block": 64, "Linear": 64}
