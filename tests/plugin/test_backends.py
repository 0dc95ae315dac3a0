import importlib.util

import pytest

BACKEND = """
    import os
    import torch
    from torch._guards import CompileContext
    from torch._logging._internal import trace_structured, trace_structured_artifact

    def backend(graph, inputs):
        compile_id = CompileContext.current_compile_id()
        ops = [node.target for node in graph.graph.nodes if node.op == "call_method"]
        trace_structured("toy_stats", metadata_fn=lambda: {"ops": len(ops)})
        trace_structured_artifact("toy_plan", "json", lambda: {"ops": ops, "job": os.urandom(2).hex()})

        def run(*inputs):
            text = f"ran {' '.join(ops)} at {hex(id(graph))} in 12.5 ms"
            trace_structured(
                "artifact",
                metadata_fn=lambda: {"name": "toy_run", "encoding": "string"},
                payload_fn=lambda: text,
                compile_id=compile_id,
            )
            return graph(*inputs)

        return run

    def first(x):
        return x.sin()

    def second(x):
        return x.cos().exp()
"""


def test_a_backends_records_belong_to_their_compile_even_when_logged_later(project):
    project.write(
        "test_a.py",
        BACKEND
        + """
    def test_a(torchtrace, assert_artifact):
        for function in (first, second, first):
            torch.compile(function, backend=backend)(torch.ones(4))
        one, two = torchtrace.compiles
        assert [(it.compile_id, it.attempt) for it in one.artifacts("toy_run")] == [(one.id, None)] * 2
        assert two.artifacts("toy_stats")[0].data["ops"] > 0
        assert two.graph is not None
        assert_artifact("toy_run", function="second")
        assert_artifact("toy_stats")
    """,
    )
    project.run("--torchtrace-update").assert_outcomes(passed=1)
    project.run("--torchtrace").assert_outcomes(passed=1)
    project.edit("test_a.py", ".exp()", ".tanh()")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*toy_run*", "*ran cos tanh*"])


def test_a_project_registers_the_canonical_form_of_its_artifacts(project):
    project.write(
        "conftest.py",
        """
        def pytest_torchtrace_canonical_form(record):
            if record.name == "toy_plan":
                return " then ".join(record.data["ops"])
        """,
    )
    project.write(
        "test_a.py",
        BACKEND
        + """
    def test_a(assert_artifact):
        torch.compile(second, backend=backend)(torch.ones(4))
        assert_artifact("toy_plan")
    """,
    )
    project.run("--snapshot-update").assert_outcomes(passed=1)
    stored = next(text for name, text in project.snapshots().items() if "toy_plan" in name)
    assert "cos then exp" in stored and "job" not in stored
    project.run().assert_outcomes(passed=1)
    project.edit("test_a.py", ".exp()", ".tanh()")
    project.run().assert_outcomes(failed=1)


@pytest.mark.skipif(importlib.util.find_spec("thunder") is None, reason="lightning-thunder is not installed")
def test_thunder_from_recording_to_a_new_split(project):
    project.write(
        "test_a.py",
        """
        import torch
        from thunder.dynamo import thunderfx

        def wave(x):
            return torch.sin(x.sin()).cos()

        def test_whole():
            thunderfx(wave)(torch.ones(4))

        def test_artifacts(assert_artifact):
            thunderfx(wave)(torch.ones(4))
            for name in ("*computation*", "prologue", "*_after_splitter", "graph_split_reasons", "compile_data"):
                assert_artifact(name)
        """,
    )
    project.run("--torchtrace-update").assert_outcomes(passed=2)
    project.edit("test_a.py", "def wave", "# A comment.\ndef wave")
    project.run("--torchtrace").assert_outcomes(passed=2)
    project.edit("test_a.py", "torch.sin(", "torch.sinc(")
    result = project.run("--torchtrace", "--torchtrace-fail-on=regression", "-k", "whole")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["regression *wave: new split at sinc* test_a.py:6"])
