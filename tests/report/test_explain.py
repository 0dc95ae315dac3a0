"""`--torchtrace-explain`, held against counts that follow from each program."""

import re

import pytest
import torch

import pytest_torchtrace
from pytest_torchtrace.capture.versions import running_torch
from pytest_torchtrace.cli import main
from pytest_torchtrace.facts.views import Trace
from pytest_torchtrace.report.explanation import explain, explanation_lines
from pytest_torchtrace.report.problems import problems_of
from pytest_torchtrace.report.results import Problem, Result, recompiled
from pytest_torchtrace.trace.places import Place
from tests.report.explained import MODEL, TESTS, line_of
from tests.report.samples import MARKUP, ROOT
from tests.report.schema import valid


@pytest.fixture
def flawed(project):
    project.write("model.py", MODEL)
    project.write("test_model.py", TESTS)
    return project


def explanation(run):
    """The lines under its heading, without the first and the advice at the end."""
    lines = run.outlines[next(n for n, line in enumerate(run.outlines) if "torchtrace explain" in line) + 2 :]
    return lines[: next(n for n, line in enumerate(lines) if re.match("Add --|Nothing was|=|-", line))]


def shown(log, capsys):
    capsys.readouterr()
    assert main(["show", str(log)]) == 0
    return capsys.readouterr().out.replace("\n\n", "\n")


def reported(project, *options):
    run = project.run("--torchtrace-explain", "--torchtrace-report=report.json", *options)
    assert run.ret == 0
    return run, valid((project.path / "report.json").read_text())["explanation"]


def test_each_problem_has_its_true_size_and_line_and_the_largest_comes_first(flawed):
    _, found = reported(flawed)
    assert [(it["kind"], it["size"], it["place"]["line"]) for it in found["problems"][:-1]] == [
        ("left-eager", 12 * 3, line_of("ordered.softmax")),  # sort, softmax and cumsum, in each step.
        ("host-sync", 12, line_of(".item()")),
        ("left-eager", 2 * 3, line_of("def named")),  # Two calls past the limit.
        ("left-eager", 2 * 3, line_of("if x.sum() > 0")),
        ("graph-break", 5, line_of("if y.sum() > 0")),
        ("host-sync", 5, line_of("if y.sum() > 0")),
        ("host-sync", 2, line_of("if x.sum() > 0")),
    ]
    assert found["problems"][-1]["title"].startswith("named is recompiled 2 times")
    assert all(it["hint"] for it in found["problems"])


def test_it_needs_no_baseline_even_where_the_project_compares_by_default(flawed):
    flawed.write("pytest.ini", "[pytest]\ntorchtrace = true\n")
    flawed.run("--torchtrace-explain", "-k", "loop").assert_outcomes(passed=1)
    assert not (flawed.path / "snapshots").exists()


def test_it_says_where_the_time_and_memory_of_a_test_that_compiles_nothing_go(flawed):
    run, found = reported(flawed, "-k", "training")
    weights = 4 * (3 * 2 * 32 * 64 + 32 * 2048)
    assert found["memory"]["parts"]["parameters"] == weights
    assert found["memory_by_module"][0]["name"] == "Net.head (Linear)"
    assert [it["name"] for it in found["time_by_line"][:2]] == ["optimizer.step()", "return self.head(x)"]
    assert [it["name"] for it in found["time_by_module"][:2]] == ["AdamW.step, outside modules", "Net.head (Linear)"]
    assert "Net.layers.*.down (3 x Linear)" in [it["name"] for it in found["time_by_module"]]
    for shares in ("time_by_module", "time_by_line", "memory_by_module", "memory_by_line"):
        assert sum(it["share"] for it in found[shares]) == pytest.approx(1, abs=1e-4)
    run.stdout.fnmatch_lines(["no problems found in 1 test", "Nothing was compiled. Add --torchtrace-compile*"])


def test_code_that_a_test_runs_eagerly_as_its_reference_is_no_problem(flawed):
    flawed.write(
        "test_model.py",
        """
        import torch, model

        def test_same():
            net, x = model.Net(), torch.ones(4, 32)
            torch.testing.assert_close(torch.compile(net, backend="eager")(x), net(x))
        """,
    )
    assert reported(flawed)[1]["problems"] == []


def test_a_sync_in_a_plain_function_is_a_problem_and_the_tests_own_read_is_not(flawed):
    flawed.write(
        "test_model.py",
        """
        import torch, model

        def test_plain():
            for _ in range(3):
                model.branchy(torch.ones(4)).sum().item()
        """,
    )
    (problem,) = reported(flawed)[1]["problems"]
    assert (problem["kind"], problem["size"], problem["place"]["line"]) == ("host-sync", 3, line_of("if y.sum() > 0"))


def problems_in(project, model, test, *options):
    project.write("model.py", model)
    project.write("test_model.py", test)
    return {it["title"]: it["size"] for it in reported(project, *options)[1]["problems"]}


def test_a_reference_is_no_problem_on_a_line_that_inductor_fuses_into_another(project):
    model = """
        import torch

        class Chain(torch.nn.Module):
            def forward(self, x):
                y = x.sin().cos()
                return y.sum()
        """
    test = """
        import torch, model

        def test_same():
            chain, x = model.Chain(), torch.ones(64)
            torch.testing.assert_close(torch.compile(chain)(x), chain(x))
        """
    assert problems_in(project, model, test, "--torchtrace-no-build") == {}


def test_the_eager_ops_of_a_reference_do_not_count_as_beside_compiled_code(project):
    test = """
        import torch, model

        def test_same():
            net, x = model.Net(), torch.ones(4, 32)
            assert model.generate(torch.compile(net, backend="eager"), x, 12) == model.generate(net, x, 12)
        """
    assert problems_in(project, MODEL, test)["part of generate runs eagerly, beside compiled code"] == 12 * 3


NESTED = """
    import torch

    class Inner(torch.nn.Module):
        def forward(self, x):
            x = x.sin()
            torch._dynamo.graph_break()
            for _ in range(2):
                if x.sum() > 0:
                    x = x.tanh()
            return x

    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def forward(self, x):
            for _ in range(2):
                x = self.inner(x).exp()
            return x
    """
CALLS_OUTER = """
    import torch, model

    def test_outer():
        torch.compile(model.Outer(), backend="eager")(torch.ones(4))
    """


def test_two_functions_of_one_name_in_one_file_each_have_their_own_eager_ops(project):
    found = problems_in(project, NESTED, CALLS_OUTER)
    given_up = {title.split()[6]: size for title, size in found.items() if title.startswith("Dynamo gives up")}
    assert given_up == {"Outer.forward": 2, "Inner.forward": 2 * 2 * 3}


def test_a_break_is_counted_although_dynamo_gives_up_on_a_caller_at_it(project):
    found = problems_in(project, NESTED, CALLS_OUTER)
    assert [size for title, size in found.items() if title.startswith("graph break in Inner.forward")] == [2]


@pytest.mark.skipif(running_torch() < (2, 13), reason="this torch logs no record of the last attempt's break")
def test_a_function_is_given_up_at_the_break_of_dynamos_last_attempt(project):
    project.write(
        "model.py",
        """
        import torch

        def total(*parts):
            torch._dynamo.graph_break()
            return sum(parts)

        def step(x):
            return total(*(x * scale for scale in (1, 2)))
        """,
    )
    project.write(
        "test_model.py",
        "import torch, model\ndef test_step():\n    torch.compile(model.step, backend='eager')(torch.ones(4))\n",
    )
    lines = {it["kind"]: it["place"]["line"] for it in reported(project)[1]["problems"]}
    assert lines == {"graph-break": 4, "left-eager": 8}  # Going back to the call, it meets the generator.


def test_a_recompile_on_each_rank_is_one_recompile(project):
    test = """
        import torch, model
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        def test_ranks():
            for rank in range(2):
                torch._dynamo.reset()
                dist.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
                for name in "ab":
                    torch.compile(model.named, backend="eager")(torch.ones(4), name)
                dist.destroy_process_group()
        """
    (title,) = problems_in(project, MODEL, test)
    assert title.startswith("named is recompiled once")


def test_modules_have_no_name_that_leads_to_another_module(project):
    project.write(
        "model.py",
        """
        from torch import nn

        SHARED = nn.Sequential(nn.Linear(8, 8))

        class Net(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 512))

            def forward(self, x):
                return super().forward(SHARED(x))
        """,
    )
    project.write("test_model.py", "import torch, model\ndef test_net():\n    model.Net()(torch.ones(4, 8))\n")
    names = {it["name"] for it in reported(project)[1]["time_by_module"]}
    assert names == {"Net.2 (Linear)", "Net.* (2 of 3 x Linear)", "Sequential.0 (Linear)"}


@pytest.mark.parametrize(
    ("body", "options", "advice"),
    [
        ("model.branchy(torch.ones(4))", (), "Nothing was compiled. Add --torchtrace-compile*"),
        ("model.sample(torch.ones(4))", ("--torchtrace-compile",), "Nothing was compiled."),
        ("torch.compile(model.sample, backend='eager')(torch.ones(4)); assert False", (), "Add --torchtrace-target*"),
    ],
    ids=["a sync in eager code", "no module to compile", "a test that compiles and fails"],
)
def test_the_last_line_says_truly_whether_anything_was_compiled(flawed, body, options, advice):
    flawed.write("test_model.py", f"import torch, model\ndef test_it():\n    {body}\n")
    flawed.run("--torchtrace-explain", *options).stdout.fnmatch_lines([advice])


def test_what_no_gpu_waits_for_in_a_run_is_no_sync(project):
    model = """
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.size = torch.ones(4).sum().int().item()

            def forward(self, x):
                return torch.nn.functional.one_hot(x.reshape(x.shape[0], -1), self.size)
        """
    test = """
        import pytest, torch, model

        def test_built_again():
            for _ in range(3):
                model.Net()(torch.arange(4))

        @pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
        def test_traced():
            torch.jit.trace(model.Net(), torch.arange(4))

        def test_compiled():
            torch.compile(model.Net(), backend="eager")(torch.arange(4))
        """
    assert problems_in(project, model, test) == {}


def test_show_says_the_same_of_the_kept_log_and_so_does_a_comment(flawed, capsys):
    run = flawed.run("--torchtrace-explain", "-k", "decode", "--torchtrace-dir=logs", "--torchtrace-report=a.md")
    said = "\n".join(explanation(run))
    assert "12 times" in said
    assert said in (flawed.path / "a.md").read_text(encoding="utf-8")
    assert said in shown(next((flawed.path / "logs").rglob("*.log")), capsys)


def test_a_plain_log_names_a_sync_without_a_count():
    def scaled(x):
        return x * x.sum().item()

    torch._dynamo.reset()
    with pytest_torchtrace.capture() as trace, torch._dynamo.config.patch(capture_scalar_outputs=True):
        for _ in range(3):
            torch.compile(scaled, backend="eager")(torch.ones(4))
    plain = Trace([record for record in trace.records if not record.name.startswith("torchtrace_")])
    assert [(it.kind, it.size) for one in (trace, plain) for it in problems_of(one)] == [
        ("host-sync", 3),
        ("host-sync", 0),
    ]


def test_workers_give_the_same_explanation(flawed):
    options = ("--torchtrace-explain", "-k", "break or loop or training")
    serial = explanation(flawed.run(*options))
    assert any("graph break in branchy" in line for line in serial)
    assert explanation(flawed.run(*options, "-n", "2", subprocess=True)) == serial


def test_it_explains_what_compiling_an_eager_tests_module_would_meet(project, capsys):
    project.write(
        "model.py", MODEL + "\nclass Branchy(nn.Module):\n    def forward(self, x):\n        return branchy(x)\n"
    )
    project.write("test_model.py", "import torch, model\ndef test_eager():\n    model.Branchy()(torch.ones(4))\n")
    run, found = reported(
        project, "--torchtrace-compile", "-o", "torchtrace_compile_backend=eager", "--torchtrace-dir=logs"
    )
    assert "\n".join(explanation(run)) in shown("logs", capsys)
    assert [(it["kind"], it["place"]["line"]) for it in found["problems"]] == [
        (kind, line_of("if y.sum()")) for kind in ("graph-break", "host-sync")
    ]


def test_under_a_target_it_names_skipped_cuda_graphs(project):
    pytest.importorskip("triton")
    project.write("model.py", "def step(x, cache):\n    cache.add_(x)\n    return cache.sin()\n")
    project.write(
        "test_model.py",
        """
        import torch, model

        def test_steps():
            step, cache = torch.compile(model.step, mode="reduce-overhead"), torch.zeros(8)
            for _ in range(3):
                step(torch.ones(8), cache)
        """,
    )
    (problem,) = reported(project, "--torchtrace-target=h100", "--torchtrace-no-build")[1]["problems"]
    assert problem["title"] == "step: CUDA graphs would be skipped: `cache` is mutated and not static"
    assert (problem["size"], problem["place"]["line"]) == (3, 2)


def test_under_a_target_it_names_a_copy_from_the_host(project):
    pytest.importorskip("triton")
    project.write(
        "model.py",
        """
        import torch

        class Shift(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.table = torch.arange(8.0)

            def forward(self, x):
                return x + self.table.to(x.device)
        """,
    )
    project.write(
        "test_model.py",
        """
        import torch, model

        def test_steps():
            shift = model.Shift()
            for _ in range(3):
                shift(torch.ones(8))
        """,
    )
    (problem,) = reported(project, "--torchtrace-target=h100")[1]["problems"]
    assert (problem["kind"], problem["size"], problem["place"]["line"]) == ("host-copy", 3, 9)
    assert "`table` is copied from the host" in problem["title"].replace("self.", "")


def test_a_cache_bypass_is_sized_by_its_compile_time(project):
    project.write(
        "test_model.py",
        """
        import torch

        @torch.compiler.allow_in_graph
        def opaque(x, w):
            return x @ w

        def head(x, w):
            return opaque(x, w)

        def test_head():
            torch.compile(head)(torch.ones(4, 8), torch.eye(8))
        """,
    )
    (problem,) = reported(project)[1]["problems"]
    (compile,) = valid((project.path / "report.json").read_text())["results"][0]["trace"]["compiles"]
    assert problem["title"].startswith("head bypasses the compile cache: AOTAutograd")
    assert (problem["size"], problem["unit"]) == (pytest.approx(compile["seconds"], abs=1e-5), "second")


def test_many_problems_of_one_kind_do_not_crowd_out_another_kind():
    syncs = [Problem("host-sync", f"sync {number}", 100 + number, "time", None, "") for number in range(20)]
    results = [Result("a", "passed", problems=(*syncs, Problem("graph-break", "a break", 1, "time", None, "")))]
    titles = [line.split("  ")[-1] for line in explanation_lines(explain(results, ROOT), verbose=False)[1:-1:2]]
    assert titles == [*(f"sync {number}" for number in range(19, 12, -1)), "a break"]


def test_a_recompile_in_several_tests_counts_the_compiles_whose_time_it_adds_up():
    cases = [Problem("recompile", f"f {recompiled(n)}: x", 3 / n, "second", None, "", "f x", n) for n in (1, 2)]
    found = explain([Result(case.title, "passed", problems=(case,)) for case in cases], ROOT)
    assert explanation_lines(found, verbose=False)[1].strip() == "4.50 s  f is recompiled 3 times: x  (2 tests)"


def test_a_run_of_any_size_fits_one_screen_and_its_text_stays_text():
    def problems(number):
        place = Place(f"model{number}.py", 1, "f", MARKUP)
        return tuple(Problem(unit, MARKUP * 50, number + 1, unit, place, MARKUP) for unit in ("op", "second"))

    results = [Result(f"test_{number}", "passed", problems=problems(number)) for number in range(3000)]
    lines = explanation_lines(explain(results, ROOT), verbose=False)
    assert len(lines) <= 28
    assert all(line.isprintable() for line in lines)
    assert lines[1].split()[:2] == ["3,000", "eager"]
    assert [line.split()[1] for line in lines if "-vv shows all" in line] == ["2,994", "2,998"]
