import pytest

PROGRAM = """
    import pytest
    import torch

    def step(x):
        return x.sin()

    def run(*sizes):
        for size in sizes:
            torch.compile(step, backend="eager")(torch.ones(size))
"""


def test_markers_and_blocks_need_no_flag_and_no_snapshot(project):
    project.write(
        "test_a.py",
        PROGRAM
        + """
    @pytest.mark.torchtrace(max_recompiles=1)
    def test_within():
        run(4, 5, 6)

    @pytest.mark.torchtrace(max_recompiles=0)
    def test_beyond():
        run(4, 5)

    def test_block(torchtrace):
        run(4)
        with torchtrace.budget(max_compiles=0):
            run(4)
        with torchtrace.budget(max_compiles=0):
            run(7)

    @pytest.mark.torchtrace(max_recompiles=0)
    def test_nothing_compiled():
        step(torch.ones(4))

    @pytest.mark.torchtrace(max_kernels=5)
    def test_no_kernels():
        run(4)
    """,
    )
    result = project.run()
    result.assert_outcomes(passed=1, failed=4)
    result.stdout.fnmatch_lines(
        [
            "*_ test_beyond _*",
            "regression * max_recompiles=0 is exceeded: 1 recompile * test_a.py:5",
            "*step recompiled: x: size at index 0 was 4, then 5*test_a.py:5*",
            "*hint: call torch._dynamo.mark_dynamic(x, 0)*",
            "*_ test_block _*",
            "*max_compiles=0 is exceeded: 1 compile*",
            "*x: size at index 0 was 4, then 7*",
            "*_ test_nothing_compiled _*",
            "*max_recompiles=0 could not be measured: nothing was compiled",
            "*_ test_no_kernels _*",
            "*max_kernels=5 could not be measured: the backend generates no kernels",
        ]
    )
    assert project.snapshots() == {}


def test_ini_defaults_apply_where_they_can_and_markers_override_them(project):
    project.write("pytest.ini", "[pytest]\ntorchtrace_budget =\n    max_recompiles = 0\n    max_kernels = 1\n")
    project.write(
        "test_a.py",
        PROGRAM
        + """
    def test_plain():
        assert step(torch.zeros(1)) == 0

    def test_once():
        run(4)

    def test_twice():
        run(4, 5)

    @pytest.mark.torchtrace(max_recompiles=1)
    def test_raised():
        run(4, 5)

    @pytest.mark.torchtrace(max_recompiles=None)
    def test_lifted():
        run(4, 5)
    """,
    )
    for flags in (["--torchtrace-update"], []):
        result = project.run(*flags)
        result.assert_outcomes(passed=4, failed=1)
        result.stdout.fnmatch_lines(["*_ test_twice _*", "*max_recompiles=0 (from torchtrace_budget) is exceeded*"])
    assert not any("test_twice" in name for name in project.snapshots())


@pytest.mark.parametrize(
    ("marker", "ini", "message"),
    [
        ("max_recompile=0", "", "*unknown limit 'max_recompile'; did you mean 'max_recompiles'?"),
        ("max_kernels='1'", "", "*max_kernels takes a whole number*did you mean max_kernels=1?"),
        ("", "max_graph_break = 0", "*torchtrace_budget*unknown limit 'max_graph_break'*'max_graph_breaks'?"),
    ],
)
def test_a_bad_limit_is_a_usage_error(project, marker, ini, message):
    project.write("pytest.ini", f"[pytest]\ntorchtrace_budget = {ini}\n")
    project.write("test_a.py", f"import pytest\n@pytest.mark.torchtrace({marker})\ndef test_a(): pass\n")
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
