"""The same snapshots from cold, warm and disabled caches, and from `--torchtrace-no-build`."""

import pytest
import torch

from tests.capture.cache_states import empty_caches, state

SUITE = """
    import pytest
    import torch

    def gate(rows, weights):
        return (rows @ weights).tanh()

    def inputs():
        return torch.ones(8, 16), torch.ones(16, 16, requires_grad=True)

    def test_forward_only():
        torch.compile(gate)(*inputs())

    def test_training():
        torch.compile(gate)(*inputs()).sum().backward()

    def test_dynamic_sum():
        total = torch.compile(lambda values: values.sum(), dynamic=True)
        for size in (9, 12):
            assert total(torch.ones(size)) == size

    def test_compiled_autograd():
        loss = torch.compile(gate)(*inputs()).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()

    @torch._dynamo.allow_in_graph
    def opaque(rows):
        return rows @ rows

    def test_uncacheable():
        torch.compile(lambda rows: opaque(rows))(torch.ones(2, 2))

    def test_artifacts(torchtrace, assert_artifact):
        torch.compile(gate)(*inputs())
        (runtime,) = torchtrace.artifacts("inductor_tlparse_runtime")
        assert len(runtime.data["ops"]) == 2
        for name in ("inductor_tlparse_runtime", "inductor_output_code", "before_post_grad_graph"):
            assert_artifact(name)

    def test_training_artifacts(assert_artifact):
        torch.compile(gate)(*inputs()).sum().backward()
        assert_artifact("inductor_tlparse_runtime")
"""


@pytest.fixture(autouse=True)
def _empty_caches():
    with empty_caches():
        yield


def hits():
    return torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]


def test_updating_again_changes_no_byte_in_any_state(project):
    project.write("test_states.py", SUITE)
    project.run("--torchtrace-update").assert_outcomes(passed=7)
    from_cold = project.snapshots()
    assert any("opaque" in text and "bypass" in text for text in from_cold.values())

    before = hits()
    project.run("--torchtrace").assert_outcomes(passed=7)
    assert hits() == before + 6, "all but the uncacheable graph are served from the cache"

    for under, options in (("", ()), ("both off", ()), ("", ("--torchtrace-no-build",))):
        for name in from_cold:
            (project.path / "snapshots" / name).unlink()
        with state(under):
            project.run("--torchtrace-update", *options).assert_outcomes(passed=7)
        assert project.snapshots() == from_cold, (under, options)


def test_a_shared_fixtures_lazy_backward_is_not_charged_to_the_test(project):
    project.write(
        "test_shared.py",
        """
        import pytest
        import torch

        @pytest.fixture(scope="module")
        def product():
            return torch.compile(lambda x, w: x @ w)(torch.ones(2, 2), torch.ones(2, 2, requires_grad=True))

        def test_backward(product):
            torch.compile(lambda x: x.mm(x))(torch.ones(2, 2))
            product.sum().backward()
        """,
    )
    project.run("--torchtrace-update").assert_outcomes(passed=1)
    before = hits()
    project.run("--torchtrace").assert_outcomes(passed=1)
    assert hits() == before + 2


def test_no_build_catches_a_lost_fusion_with_no_compiler_and_leaves_no_file(project, monkeypatch, tmp_path):
    source = """
        import pytest
        import torch

        @pytest.fixture(scope="module")
        def scale():
            return torch.compile(lambda x: x + 1)(torch.ones(4))

        def test_energy(scale):
            def energy(values):
                return values.sin().square().sum(1)

            values = torch.randn(4, 4, requires_grad=True)
            result = torch.compile(energy)(values * scale)
            torch.testing.assert_close(result, energy(values * scale))
            result.sum().backward()
    """
    project.write("test_energy.py", source)
    project.write("test_worse.py", source)
    project.run("--torchtrace-update", "--torchtrace-no-build").assert_outcomes(passed=2)
    project.edit("test_worse.py", "values.sin()", "values.sin().cumsum(1)")

    machine = tmp_path / "machine"
    machine.mkdir()
    monkeypatch.setenv("CXX", str(machine / "no-such-compiler"))
    for name in ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(machine))
    result = project.run("--torchtrace", "--torchtrace-no-build", subprocess=True)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*2 kernels, was 1*", "*the generated kernels were not run*"])
    assert [file for file in machine.rglob("*") if file.is_file()] == []
