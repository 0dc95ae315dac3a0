import pytest

from tests.plugin.reading import ENVIRONMENT, failures, only_failure

MODEL = """
import torch

def step(x, n):
    y = x.sin() * n
    if y.sum() > 0:
        y = y + 1
    return y

def other(x):
    return x.exp()

def compile_all():
    for n in (1.5, "a"):
        torch.compile(step, backend="aot_eager", dynamic=False)(torch.ones(len(str(n)), requires_grad=True), 2)
    torch.compile(other, backend="eager")(torch.ones(2))
"""
KINDS = (
    "dynamo_output_graph",
    "aot_*_graph",
    "dynamo_cpp_guards_str",
    "recompile_reasons",
    "dynamo_graph_break_reason",
    "compilation_metrics",
)


def test_each_kind_survives_moved_lines_and_renaming_and_sees_a_change(project):
    tests = "".join(
        f"def test_{n}(assert_artifact):\n    compile_all()\n    assert_artifact({name!r})\n"
        for n, name in enumerate(KINDS)
    )
    project.write("test_a.py", MODEL + tests)
    messages = failures(project.run("-k", "test_0"))
    assert "no snapshot yet" in messages["test_0"]
    assert "pytest --torchtrace-update test_a.py::test_0" in messages["test_0"]
    project.run("--snapshot-update").assert_outcomes(passed=len(KINDS))
    assert f"test_a/test_0.dynamo_output_graph.{ENVIRONMENT}.yaml" in project.snapshots()
    assert len(project.snapshots()) == len(KINDS)

    project.edit("test_a.py", "def step(x, n):\n    y = x.sin() * n", "# moved\n\ndef step(v, k):\n    y = v.sin() * k")
    project.run().assert_outcomes(passed=len(KINDS))

    project.edit("test_a.py", "v.sin() * k", "v.sin().cos() * k; print()")
    project.edit("test_a.py", "(1.5, ", "(1.25, ")
    assert len(failures(project.run())) == len(KINDS)


def test_several_calls_and_narrowing(project):
    project.write(
        "test_a.py",
        MODEL
        + """
def test_a(assert_artifact):
    torch.compile(other, backend="eager")(torch.ones(7))
    assert_artifact("dynamo_output_graph")
    compile_all()
    assert_artifact("dynamo_output_graph", function="other")
    assert_artifact("dynamo_output_graph", function="other")
    assert_artifact("dynamo_output_graph", compile_id="0/0")
""",
    )
    project.run("--snapshot-update").assert_outcomes(passed=1)
    assert len(project.snapshots()) == 4
    project.edit("test_a.py", "x.sin()", "x.cos()")
    project.run().assert_outcomes(passed=1)
    project.edit("test_a.py", "x.exp()", "x.exp().relu()")
    assert "dynamo_output_graph of other: graph gains relu" in only_failure(project.run())


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("'dynamo_output_grph'", "near misses: dynamo_output_graph"),
        ("'inductor_output_code'", "only Inductor logs that"),
        ("'recompile_reasons'", "nothing was recompiled"),
        ("'dynamo_output_graph', function='step'", "the compiles are other (0/0)"),
    ],
)
def test_a_name_that_was_never_logged_fails_also_while_updating(project, call, expected):
    body = f"    torch.compile(other, backend='eager')(torch.ones(2))\n    assert_artifact({call})\n"
    project.write("test_a.py", f"{MODEL}\ndef test_a(assert_artifact):\n{body}")
    message = only_failure(project.run("--torchtrace-update"))
    assert "was never logged" in message
    assert expected in message
    assert project.snapshots() == {}


def test_json_has_a_tolerance_and_exclusions_and_text_loses_its_noise(project):
    project.write(
        "test_a.py",
        """
        import os, time, torch

        def log(name, encoding, payload):
            metadata = lambda: {"name": name, "encoding": encoding}
            torch._logging.trace_structured("artifact", metadata, payload_fn=lambda: payload)

        def backend(graph, inputs):
            log("plan", "json", {"cost": 100.0, "passes": [{"name": "fuse", "at": time.time()}], "run": time.time()})
            log("notes", "string", f"{object()} took {time.perf_counter():.3f} ms in {os.getcwd()}/x.py:{os.getpid()}\\ntiles: 4")
            return graph

        def test_json(assert_artifact):
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
            assert_artifact("plan", rel=0.1, exclude=["at", "root['run']"])

        def test_text(assert_artifact):
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
            assert_artifact("notes")
        """,
    )
    project.run("--snapshot-update").assert_outcomes(passed=2)
    project.edit("test_a.py", "100.0", "105.0")
    project.run().assert_outcomes(passed=2)
    project.edit("test_a.py", "105.0", "120.0")
    project.edit("test_a.py", "tiles: 4", "tiles: 8")
    messages = failures(project.run())
    assert "root['cost'] is 120.0, was 100.0" in messages["test_json"]
    assert "+ tiles: 8" in messages["test_text"]


def test_inductors_artifacts_are_there_on_a_cache_hit_too(project):
    project.write(
        "test_a.py",
        """
        import torch

        def test_a(torchtrace, assert_artifact):
            torch.compile(lambda x: x.sin())(torch.ones(4))
            (runtime,) = torchtrace.artifacts("inductor_tlparse_runtime")
            assert runtime.data["ops"]
            assert_artifact("inductor_tlparse_runtime")
            assert_artifact("inductor_output_code")
            assert_artifact("inductor_output_code", bodies=True)
        """,
    )
    project.run("--snapshot-update").assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)
    calls, bodies = (
        next(text for name, text in project.snapshots().items() if key in name) for key in ("code.", "code-2")
    )
    assert "cpp_fused_sin" in calls
    assert "for(" not in calls.replace(" ", "")
    assert "for(" in bodies.replace(" ", "")


def test_a_backends_own_kind_keeps_its_metadata_and_torchs_lose_their_counters(project):
    project.write(
        "test_a.py",
        """
        import torch

        def backend(graph, inputs):
            torch._logging.trace_structured("tiling", lambda: {"tiles": 3}, payload_fn=lambda: "same")
            return graph

        def test_a(assert_artifact):
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
            for name in ("describe_source", "tiling"):
                assert_artifact(name)

        def test_joint(assert_artifact):
            torch.compile(lambda xx: xx.sin(), backend="aot_eager", dynamic=True)(torch.ones(2, requires_grad=True))
            assert_artifact("aot_joint_graph")
        """,
    )
    project.run("--snapshot-update").assert_outcomes(passed=2)
    project.edit("test_a.py", "xx", "y")
    project.edit("test_a.py", '"tiles": 3', '"tiles": 4')
    assert "root['metadata']['tiles'] is 4, was 3" in only_failure(project.run())


@pytest.mark.parametrize("name", ["dynamo_output_graph", "aot_inference_graph"])
def test_a_change_in_a_pinned_graph_is_shown_at_its_own_line(project, name):
    project.write(
        "test_a.py",
        f"""
        import torch

        def step(x, w):
            y = torch.nn.functional.linear(x, w)
            y = y.sin()
            y = y * 2
            y = y.exp()
            return y.tanh()

        def test_a(assert_artifact):
            torch.compile(step, backend="aot_eager")(torch.ones(2, 2), torch.ones(2, 2))
            assert_artifact({name!r})
        """,
    )
    project.run("--snapshot-update").assert_outcomes(passed=1)
    project.edit("test_a.py", "y.sin()", "y.cos()")
    message = only_failure(project.run())
    assert "graph gains cos; loses sin" in message
    assert "y = y.cos()" in message
