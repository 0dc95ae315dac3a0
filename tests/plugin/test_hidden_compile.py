"""--torchtrace-compile: the modules that a test calls eagerly are compiled too, and the test cannot tell."""

import os
import re

import pytest

from pytest_torchtrace.capture.gpu.forking import keep_autograd_forkable
from tests.repositories import Git, isolate_git

keep_autograd_forkable()  # As the plugin does after collection. These runs share a process with earlier tests.

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.scale = 2

    def forward(self, x):
        y = self.linear(x) * self.scale
        # edit here
        return y.relu()
"""
TEST = """
import pytest, torch
from model import Net

def test_it():
    assert Net()(torch.ones(2, 4)).shape == (2, 4)
"""
BREAK = "if y.sum() > 1e9: y = y + 1"


@pytest.fixture
def suite(project):
    project.write("pytest.ini", "[pytest]\ntorchtrace_compile_backend = eager")
    project.write("model.py", MODEL)
    project.write("test_it.py", TEST)
    return project


def compiles(result):
    return re.findall(r"torchtrace: compiling (\w+)", f"{result.stdout}{result.stderr}")


def test_a_new_break_fails_against_a_ref(suite, monkeypatch):
    isolate_git(monkeypatch, suite.path.parent)
    Git(suite.path).commit()
    suite.edit("model.py", "# edit here", BREAK)
    result = suite.run("--torchtrace-against=main", "--torchtrace-compile")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*new graph break in Net.forward*model.py:11*"])


def test_a_snapshot_that_was_recorded_so_is_checked_so_without_the_option(suite):
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    recorded = suite.snapshots()
    suite.run("--torchtrace-update").assert_outcomes(passed=1)
    assert suite.snapshots() == recorded
    suite.edit("model.py", "# edit here", BREAK)
    suite.run("--torchtrace").stdout.fnmatch_lines(["*new graph break in Net.forward*"])


def test_a_new_error_is_a_finding(suite):
    suite.write(
        "conftest.py",
        """
        import torch._dynamo

        @torch._dynamo.register_backend
        def picky(graph, inputs):
            assert "sin" not in graph.code, "no sine here"
            return graph
        """,
    )
    suite.edit("pytest.ini", "eager", "picky")
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    suite.edit("model.py", "# edit here", "y = y.sin()")
    (suite.path / "conftest.py").unlink()  # This process has the backend now.
    suite.run("--torchtrace").stdout.fnmatch_lines(["*regression*Net.forward*fails to compile*"])


def test_no_limit_passes_on_a_model_that_fails_to_compile(suite):
    suite.edit("model.py", "# edit here", "if torch.compiler.is_compiling(): y = y @ x")
    suite.edit("test_it.py", "def test_it():", "def test_it():\n    torch.nn.ReLU()(torch.ones(2))")
    result = suite.run("--torchtrace-compile", "-o", "torchtrace_budget=max_graph_breaks=0")
    result.stdout.fnmatch_lines(["*max_graph_breaks=0 could not be measured: Net.forward fails to compile*"])


def test_limits_see_what_the_calls_of_one_model_cause(suite):
    suite.write(
        "test_it.py",
        """
        import pytest, torch
        from model import Net
        pytestmark = pytest.mark.torchtrace(compile=True, max_recompiles=0)

        def test_alike_calls():
            net = Net()
            for _ in range(20):
                net(torch.randn(2, 4, requires_grad=True) * 2).sum().backward()

        def test_two_models():
            Net()(torch.ones(2, 4))
            Net().double()(torch.ones(3, 4).double())

        def test_a_call_that_raises():
            net = Net()
            net(torch.ones(2, 4))
            with pytest.raises(RuntimeError):
                net(torch.ones(2, 5))

        def test_red_for_an_input():
            net = Net()
            net(torch.ones(2, 4))
            net(x=torch.ones(3, 4))

        def test_red_for_an_attribute():
            net = Net()
            net(torch.ones(2, 4))
            net.scale = 3
            net(torch.ones(2, 4))

        def test_red_for_grad_mode():
            net = Net()
            net(torch.ones(2, 4))
            with torch.no_grad():
                net(torch.ones(2, 4))
        """,
    )
    result = suite.run("-rf")
    result.assert_outcomes(passed=3, failed=3)
    assert len(re.findall(r"FAILED \S+test_red\S+ - torchtrace: max_recompiles=0 is exceeded", str(result.stdout))) == 3


def test_the_tests_own_cost_does_not_count_the_compiled_call(suite):
    marker = "pytestmark = pytest.mark.torchtrace(compile=True, max_flops=63)"
    suite.write("test_it.py", TEST + marker)
    suite.run().stdout.fnmatch_lines(["*max_flops=63 is exceeded: 64 *"])


def test_a_cost_of_the_compiled_call_is_a_finding(suite):
    suite.edit("test_it.py", "2, 4", "64, 4")
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    suite.edit("model.py", "# edit here", "if torch.compiler.is_compiling(): y = self.linear(y)")
    suite.run("--torchtrace").stdout.fnmatch_lines(["regression*does 2x the FLOPs*model.py:11*"])


def test_the_tests_patches_of_the_file_system_do_not_stop_it(suite):
    suite.write(
        "test_it.py",
        TEST
        + "pytestmark = pytest.mark.torchtrace(compile=True, min_compiles=1)\n"
        # Each has a shape of its own, so that none is answered by another's compile.
        + "def test_faked(fs):\n    Net()(torch.ones(3, 4)).sum().backward()\n"
        + "def test_mocked(monkeypatch):\n    monkeypatch.setattr('os.listdir', None)\n    Net()(torch.ones(5, 4))\n",
    )
    result = suite.run("-o", "torchtrace_compile_backend=inductor", "-k", "faked or mocked")
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("notes:")


def test_an_earlier_tests_compiled_backward_does_not_stop_it(suite):
    """On a CUDA build without a GPU, that backward would start a thread, after which none can run in a fork."""
    suite.write(
        "test_it.py",
        """
        import pytest, torch
        from model import Net

        def test_compiles_by_itself():
            torch.compile(Net(), backend="aot_eager")(torch.ones(2, 4)).sum().backward()

        @pytest.mark.torchtrace(compile=True, min_compiles=1)
        def test_eager():
            Net()(torch.ones(3, 4)).sum().backward()
        """,
    )
    suite.run(subprocess=True).assert_outcomes(passed=2)


def test_the_test_cannot_tell(suite):
    suite.write(
        "test_it.py",
        """
        import gc, os, pathlib, random, weakref
        import pytest, torch

        calls = []

        class Noisy(torch.nn.Module):
            def __init__(self, log):
                super().__init__()
                self.norm, self.log = torch.nn.BatchNorm1d(4), log

            def forward(self, x):
                x.add_(1)
                print("printed by forward")
                self.log.write("x")
                self.log.flush()
                with open("appended", "a") as file:
                    file.write("x")
                torch.save(x, f"saved-{os.getpid()}")
                return torch.nn.functional.dropout(self.norm(x * 1)) + random.random()

        def step(name):
            torch.manual_seed(0), random.seed(0)
            model, x = Noisy(open(name, "w")).share_memory(), torch.randn(3, 4).share_memory_()
            model.register_forward_hook(lambda *_: calls.append(name))
            outputs = [model(x), model(x)]
            sum(outputs).sum().backward()
            values = [*outputs, x, model.norm.weight.grad, model.norm.running_mean, torch.rand(1)]
            return [it.tolist() for it in values], random.random(), weakref.ref(model), model.norm.running_mean

        seen = {}

        @pytest.mark.no_torchtrace
        def test_plain():
            seen["plain"] = step("plain")

        def test_compiled():
            seen["compiled"] = step("compiled")
            gc.collect()
            assert seen["compiled"][2]() is None

        @pytest.mark.no_torchtrace
        def test_afterwards():
            assert seen["plain"][:2] == seen["compiled"][:2]
            assert torch.equal(seen["plain"][3], seen["compiled"][3])
            assert calls == ["plain", "plain", "compiled", "compiled"]
            assert [pathlib.Path(name).read_text() for name in ("compiled", "appended")] == ["xx", "xxxx"]
            assert len(list(pathlib.Path().glob("saved-*"))) == 1
            assert torch.nn.Module._compiled_call_impl is None
        """,
    )
    result = suite.run("--torchtrace-update", "--torchtrace-compile", "-s")
    result.assert_outcomes(passed=3)
    assert str(result.stdout).count("printed by forward") == 4
    (snapshot,) = suite.snapshots().values()
    assert "Noisy.forward" in snapshot


def test_what_a_test_compiles_or_traces_by_itself_is_left_as_it_is(suite):
    suite.write(
        "test_it.py",
        """
        import pytest, torch
        from model import Net

        class Layer(Net):
            def __call__(self, x):
                return super().__call__(x)

        def test_beside_its_eager_reference():
            net, x = Net(), torch.ones(2, 4)
            torch.testing.assert_close(net(x), torch.compile(net, backend="eager")(x))

        def test_through_a_call_of_its_own():
            layer = Layer()
            compiled = torch.compile(lambda x: layer(x) + 1, backend="eager", fullgraph=True)
            compiled(torch.ones(2, 4)), compiled(torch.ones(2, 4))

        @pytest.mark.filterwarnings("ignore")
        def test_traced():
            if hasattr(torch.jit, "trace"):
                torch.jit.trace(Net(), torch.ones(2, 4), check_trace=False)
            torch.fx.symbolic_trace(Net())
            torch.vmap(Net())(torch.ones(3, 2, 4))

        @pytest.mark.torchtrace(compile=False)
        def test_that_opts_out():
            Net()(torch.ones(2, 4))
        """,
    )
    suite.run("--torchtrace-update").assert_outcomes(passed=4)
    recorded = suite.snapshots()
    result = suite.run("--torchtrace-update", "--torchtrace-compile")
    result.assert_outcomes(passed=4)
    assert (compiles(result), suite.snapshots()) == ([], recorded)


ALIKE = """
import pytest, torch
import model

@pytest.mark.parametrize("seed", range(3))
def test_alike(seed):
    torch.manual_seed(seed)
    model.Net()(torch.rand(2, 4))

def test_other_values():
    net = model.Net()
    torch.nn.init.ones_(net.linear.weight)
    net(torch.full((2, 4), 1e10))

def test_other_global(monkeypatch):
    monkeypatch.setattr(model, "LOUD", True)
    model.Net()(torch.rand(2, 4))
"""


def test_tests_that_call_a_model_alike_share_one_compile_in_any_order(suite):
    suite.write("test_it.py", ALIKE)
    suite.edit("model.py", "# edit here", f"{BREAK}\n        if LOUD: print(1)")
    suite.edit("model.py", "import torch", "import torch\nLOUD = False")
    assert compiles(suite.run("--torchtrace-update", "--torchtrace-compile")) == ["Net"] * 3
    suite.run("--torchtrace", "-k", "2 or other").assert_outcomes(passed=3)
    result = suite.run("--torchtrace", "-n2", "-k", "alike", subprocess=True)
    result.assert_outcomes(passed=3)
    assert compiles(result) == ["Net"]


@pytest.mark.parametrize(
    "fault, said",
    [
        ("os.abort()", "the process that compiled it died (Aborted)"),
        ("time.sleep(600)", "it took over 3 s"),
        ("raise KeyError('only compiled')", "the compiled call raised KeyError"),
    ],
)
def test_a_crash_or_a_time_out_is_a_notice_and_no_limit_passes_on_it(suite, fault, said):
    body = f"\nimport os, time\n@torch.compiler.disable\ndef fault():\n    {fault}\n"
    suite.write("model.py", MODEL.replace("# edit here", "if torch.compiler.is_compiling(): fault()") + body)
    limited = "@pytest.mark.torchtrace(max_graph_breaks=9)\ndef test_limited():\n    test_it()\n"
    suite.write("test_it.py", TEST + limited)
    result = suite.run(
        "--torchtrace", "--torchtrace-compile", f"-otorchtrace_compile_timeout={3 if 'sleep' in fault else 99}"
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([f"*max_graph_breaks=9 could not be measured*could not compile Net: {said}*"])
    assert compiles(result) == ["Net"]


def test_a_new_crash_is_a_finding_and_its_cure_is_none(suite):
    suite.edit("model.py", "y = self", "if torch.compiler.is_compiling() and CRASHES: crash()\n        y = self")
    suite.edit(
        "model.py", "import torch", "import os, torch\nCRASHES = False\ncrash = torch.compiler.disable(os.abort)"
    )
    suite.edit("test_it.py", "def test_it():", "def test_it():\n    torch.nn.ReLU()(torch.ones(2))")
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    suite.edit("model.py", "CRASHES = False", "CRASHES = True")
    suite.run("--torchtrace").stdout.fnmatch_lines(["torchtrace: 1 regression", "regression*could not compile Net*"])
    suite.run("--torchtrace-update").assert_outcomes(passed=1)
    suite.edit("model.py", "CRASHES = True", "CRASHES = False")
    suite.edit("model.py", "# edit here", BREAK)
    suite.run("--torchtrace", "--torchtrace-fail-on=regression").assert_outcomes(passed=1)


def test_inductor_is_the_default_builds_nothing_and_has_the_backward_that_the_test_ran(suite, monkeypatch):
    monkeypatch.setenv("CXX", os.devnull)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(suite.path / "inductor"))
    suite.write("pytest.ini", "[pytest]")
    suite.write("test_it.py", TEST + "def test_training():\n    Net()(torch.ones(2, 4)).sum().backward()\n")
    suite.run("--torchtrace-update", "--torchtrace-compile", subprocess=True).assert_outcomes(passed=2)
    forward, training = suite.snapshots().values()
    assert "cpp_fused" in forward and "backward mm" not in forward and "backward mm" in training
    assert list((suite.path / "inductor").rglob("*.so")) == []


def test_under_a_target_the_kernels_are_predicted(suite):
    pytest.importorskip("triton")
    suite.write("pytest.ini", "[pytest]")
    suite.run("--torchtrace-update", "--torchtrace-compile", "--torchtrace-target=h100").assert_outcomes(passed=1)
    (predicted,) = (text for name, text in suite.snapshots().items() if "predicted-h100" in name)
    assert "triton_poi_fused" in predicted


def test_a_model_on_fake_tensors_is_compiled_at_its_full_size(suite):
    suite.write(
        "test_it.py",
        """
        import pytest, torch
        from model import Net

        @pytest.mark.torchtrace(fake=True, compile=True, max_recompiles=0)
        def test_it():
            net = Net()
            net(torch.ones(2**40, 4))
            net(torch.ones(2**41, 4))
        """,
    )
    suite.run().stdout.fnmatch_lines(["*max_recompiles=0 is exceeded*"])


@pytest.mark.parametrize("line", ["torchtrace_compile_backend=indcutor", "torchtrace_compile_timeout=soon"])
def test_a_bad_setting_is_a_usage_error(suite, line):
    result = suite.run("--torchtrace-compile", "-o", line)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{line.replace('=', '*')}*"])


LIBRARY = """
import types
import pytest, torch
from model import Net
pytestmark = pytest.mark.torchtrace(compile=True, min_compiles=1)
"""


def test_a_lazy_module_is_compiled(suite):
    suite.edit("model.py", "Linear(4, 4)", "LazyLinear(4)")
    suite.write("test_it.py", LIBRARY + "def test_it():\n    net = Net()\n    net(net(torch.ones(2, 4)))\n")
    suite.run().assert_outcomes(passed=1)


def test_an_output_whose_history_cannot_be_read_does_not_fail_the_test(suite):
    suite.edit("model.py", "y.relu()", "y.chunk(2), y.mul_(2)")
    suite.write("test_it.py", LIBRARY + "def test_it():\n    Net()(torch.ones(2, 4))[1].sum().backward()\n")
    suite.run().assert_outcomes(passed=1)


STATEFUL = """
class Stateful(Net):
    def __init__(self):
        super().__init__()
        self.cache, self.hidden = [], torch.zeros(2, 4)
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def forward(self, x, keeps):
        if keeps == "cache":
            self.cache.append(x)
            return torch.stack(self.cache)
        if keeps == "position":
            return x[self.position.add_(1)]
        self.hidden = self.linear(x + self.hidden).tanh()
        return self.hidden

def test_an_attribute_is_reset():
    net = Stateful()
    net(torch.ones(2, 4), "cache")
    net.cache.clear()
    net(torch.ones(3, 4), "cache")

def test_a_buffer_is_reset():
    net = Stateful()
    net(torch.ones(2, 4), "position")
    net.position.zero_()
    net(torch.ones(2, 4), "position")

def test_one_backward_goes_through_several_calls():
    net = Stateful()
    sum(net(torch.ones(2, 4), "hidden") for _ in range(3)).sum().backward()
"""


def test_each_call_is_made_in_the_state_that_the_test_gave_the_model(suite):
    suite.write("test_it.py", LIBRARY + STATEFUL)
    suite.run().assert_outcomes(passed=3)


def test_a_model_is_compiled_though_the_test_compiles_another_of_its_class(suite):
    suite.write(
        "test_it.py",
        """
        import pytest, torch
        from model import Net

        @pytest.mark.torchtrace(compile=True, max_graph_breaks=0)
        def test_it():
            torch.compile(torch.nn.Sequential(torch.nn.ReLU()), backend="eager")(torch.ones(2, 4))
            torch.nn.Sequential(Net())(torch.ones(2, 4))
        """,
    )
    suite.edit("model.py", "# edit here", BREAK)
    suite.run().stdout.fnmatch_lines(["*max_graph_breaks=0 is exceeded*"])


def test_a_model_that_runs_without_a_call_that_is_followed_is_named(suite):
    suite.write("library.py", "def predict(model, x): return model.forward(x)")
    suite.write(
        "test_it.py",
        TEST
        + "def test_direct():\n    Net().forward(torch.ones(2, 4))\n"
        + "def test_in_a_library():\n    import library\n    library.predict(Net(), torch.ones(2, 4))\n"
        + "def test_own():\n    torch.compile(Net(), backend='eager')(torch.ones(2, 4)).sum().backward()\n",
    )
    result = suite.run("--torchtrace-update", "--torchtrace-compile")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*--torchtrace-compile left out Net*(2 tests)"])


def test_the_backward_is_seen_through_an_output_that_the_test_changes_in_place(suite):
    suite.edit("model.py", "y.relu()", "y.view(-1)")
    suite.write("test_it.py", LIBRARY + "def test_it():\n    Net()(torch.ones(2, 4)).div_(2).sum().backward()\n")
    suite.run("--torchtrace-update").assert_outcomes(passed=1)
    (snapshot,) = suite.snapshots().values()
    assert "compiled backward" in snapshot


def test_the_backward_ends_at_an_input_inside_an_object(suite):
    """Otherwise the test that came first would decide the cost of all that share its compile."""
    suite.edit("model.py", "linear(x)", "linear(x.features)")
    source = """
@pytest.mark.parametrize("width", [1, 512])
def test_it(width):
    features = torch.ones(2, width, requires_grad=True) @ torch.ones(width, 4)
    Net()(types.SimpleNamespace(features=features)).sum().backward()
"""
    suite.write("test_it.py", LIBRARY + source)
    suite.run("--torchtrace-update").assert_outcomes(passed=2)
    suite.run("--torchtrace", "-k", "512").assert_outcomes(passed=1)


def test_an_error_is_shown_at_the_line_that_raised_it(suite):
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    suite.edit("model.py", "# edit here", "if torch.compiler.is_compiling(): y = y @ x")
    suite.run("--torchtrace").stdout.fnmatch_lines(["regression*Net.forward fails to compile*model.py:11"])


def test_the_cure_of_an_error_adds_no_cost(suite):
    suite.edit("test_it.py", "2, 4)).shape == (2, 4)", "512, 4)).sum().backward() is None")
    suite.edit("model.py", "# edit here", "if torch.compiler.is_compiling(): y = y @ x")
    suite.run("--torchtrace-update", "--torchtrace-compile").assert_outcomes(passed=1)
    suite.edit("model.py", "y @ x", "y")
    suite.run("--torchtrace", "--torchtrace-fail-on=regression").assert_outcomes(passed=1)
