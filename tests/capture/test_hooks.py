"""The table of hooks is true and complete, and a fault in a hook never reaches the user's compile."""

import ast
import importlib
import importlib.util
import inspect
import re
from pathlib import Path

import pytest
import torch

import pytest_torchtrace
from pytest_torchtrace.capture.hooks import FEATURES
from pytest_torchtrace.capture.patching import Patches
from pytest_torchtrace.capture.versions import running_torch
from tests.capture.cache_states import empty_caches

PACKAGE = Path(pytest_torchtrace.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
HOOKS = [hook for feature in FEATURES.values() for hook in feature.hooks]
FOREIGN = ("torch", "triton", "thunder", "_pytest")


def exists(hook):
    """What only instances have, or only a function's body defines, is looked for in the source of its owner."""
    owner = importlib.import_module(hook.module)
    *path, name = hook.name.split(".")
    for part in path:
        owner = getattr(owner, part, None) or importlib.import_module(f"{owner.__name__}.{part}")
    if (
        hook.is_added
        or hasattr(owner, name)
        or (inspect.ismodule(owner) and hasattr(owner, "__path__") and _is_in(owner, name))
    ):
        return True
    owners = getattr(owner, "__mro__", [owner])
    defined = rf"\.{name}(?::.*)? = |def {name}\(|^ +{name}: |[\"']{name}[\"']: "
    return any(re.search(defined, _source(part), re.MULTILINE) for part in owners)


def _is_in(package, name):
    return importlib.util.find_spec(f"{package.__name__}.{name}") is not None


def _source(owner):
    try:
        return inspect.getsource(owner)
    except (TypeError, OSError):
        return ""


@pytest.mark.parametrize("feature", FEATURES)
def test_every_row_exists_on_this_torch(feature):
    rows = [hook for hook in FEATURES[feature].hooks if hook.since <= running_torch() < hook.before]
    installed = [hook for hook in rows if importlib.util.find_spec(hook.module.partition(".")[0])]
    assert [hook for hook in installed if not exists(hook)] == []


def test_the_walk_notices_a_row_that_is_gone():
    (row,) = FEATURES["shape_profiles"].hooks
    assert not exists(row._replace(name="get_cache_keys"))
    assert not exists(row._replace(name="CodeState.dynamic"))


def nodes(kind):
    return [(name, node) for name, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def test_every_private_import_is_in_the_table():
    rows = [f"{hook.module}.{hook.name}." for hook in HOOKS]
    imported = {f"{node.module}.{one.name}" for _, node in nodes(ast.ImportFrom) for one in node.names}
    imported |= {one.name for _, node in nodes(ast.Import) for one in node.names}
    private = [name for name in imported if name.partition(".")[0] in FOREIGN and "._" in f".{name}"]
    assert sorted(name for name in private if not any(row.startswith(f"{name}.") for row in rows)) == []


def test_every_private_attribute_that_is_not_ours_is_in_the_table():
    known = {word for hook in HOOKS for word in f"{hook.module}.{hook.name}".split(".")}
    known |= {"_replace", "_asdict", "_getframe", "_exit", "_Environ", "_Hash", "_lru_cache_wrapper"}  # Python's own.
    known |= {"_name_", "_current_frames"}
    known |= {"_id", "_nodeid"}  # A version of pytest has only one of the two.
    known |= {"_tmp_path_factory"}  # One of pytest's plugins puts it on the config, and may be off.
    known |= {node.name for _, node in nodes(ast.FunctionDef)}
    known |= {node.target.id for _, node in nodes(ast.AnnAssign) if isinstance(node.target, ast.Name)}
    known |= {node.attr for _, node in nodes(ast.Attribute) if ast.unparse(node.value) in ("self", "cls")}
    used = {(file, node.attr) for file, node in nodes(ast.Attribute)}
    by_name = [
        (file, node.args[1]) for file, node in nodes(ast.Call) if ast.unparse(node.func) in ("getattr", "hasattr")
    ]
    used |= {(file, name.value) for file, name in by_name if isinstance(name, ast.Constant)}
    assert sorted((file, name) for file, name in used if re.match("_[^_]", name) and name not in known) == []


def test_nothing_is_patched_behind_the_tables_back():
    with pytest.raises(LookupError, match="does not list"), Patches("backward") as patches:
        patches.replace("get_cache_key", None)
    setting = {name for name, node in nodes(ast.Call) if ast.unparse(node.func) in ("setattr", "delattr")}
    assert setting <= {
        "capture/patching.py",
        "capture/unpatched.py",  # Puts back what the test changed.
        "capture/inductor/replay.py",  # On our own cache entries.
        "capture/cost/hooking.py",  # Likewise.
        "capture/inductor/quality/hooking.py",  # Likewise.
        "capture/gpu/interpreter.py",  # Puts back what Triton's interpreter changed.
        "capture/inductor/eager_graph.py",  # On our own copy of a graph.
    }
    patched = {hook.name.rpartition(".")[2] for hook in HOOKS if hook.is_patched}
    for name, tree in SOURCES.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom | ast.Import)]
        theirs = {
            one.asname or one.name.partition(".")[0]
            for node in imports
            for one in node.names
            if (getattr(node, "module", None) or one.name).partition(".")[0] in FOREIGN
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                assert ast.unparse(node).partition(".")[0] not in theirs or node.attr in patched, (name, node.lineno)


def test_the_manual_says_how_much_we_touch():
    """The figures are upper bounds, so that the page need not change with each row."""
    text = " ".join((PACKAGE.parent / "docs" / "limits.md").read_text().split())
    said = re.search(r"patches up to (\d+) .*? reads up to (\d+)", text)
    patched = {(hook.module, hook.name) for hook in HOOKS if hook.is_patched}
    read = {(hook.module, hook.name) for hook in HOOKS} - patched
    for bound, count in zip(map(int, said.groups()), (len(patched), len(read)), strict=True):
        assert bound - 25 < count <= bound


class Target:
    def __init__(self):
        self.calls = 0

    def get_cache_key(self, function=None, original=None):
        self.calls += 1
        if function == "fail":
            raise KeyError("the user's")
        return function, original


def fails_before(original, /, **kwargs):
    raise RuntimeError("ours")


def fails_after(original, /, **kwargs):
    try:
        original(**kwargs)
    finally:
        raise RuntimeError("ours")


def passes_on(original, /, **kwargs):
    return original(**kwargs)


@pytest.mark.parametrize("wrapper", [fails_before, fails_after, passes_on])
def test_whatever_a_wrapper_does_the_original_runs_once_and_has_the_last_word(wrapper):
    target = Target()
    with pytest_torchtrace.capture() as trace, Patches("shape_profiles") as patches:
        patches.wrap("get_cache_key", wrapper, on=target)
        assert target.get_cache_key(function=1, original=2) == (1, 2)
        with pytest.raises(KeyError, match="the user's") as raised:
            target.get_cache_key(function="fail")
    assert target.calls == 2
    assert wrapper is fails_after or raised.value.__context__ is None
    hooks = [record.data["hook"] for record in trace.artifacts("torchtrace_notice")]
    assert hooks == ([] if wrapper is passes_on else ["shape_profiles"] * 2)


def test_features_share_one_wrapper_which_goes_with_the_last_of_them():
    target, heard = Target(), []
    first, second = Patches("shape_profiles"), Patches("shape_profiles")
    first.wrap("get_cache_key", lambda original: heard.append("first") or original(), on=target)
    wrapper = target.get_cache_key
    second.wrap("get_cache_key", lambda original: heard.append("second") or original(), on=target)
    assert target.get_cache_key is wrapper
    target.get_cache_key()
    first.close()
    target.get_cache_key()
    second.close()
    assert (heard, vars(target)) == (["second", "first", "second"], {"calls": 2})


def train():
    torch._dynamo.reset()
    weights = torch.ones(2, 2, requires_grad=True)
    with empty_caches(), pytest_torchtrace.capture() as trace:
        torch.compile(lambda x: x * 3, backend="aot_eager", dynamic=True)(weights).sum().backward()
    assert weights.grad.eq(3).all()
    return {record.data.get("hook") for record in trace.artifacts("torchtrace_notice")}


def test_a_renamed_attribute_of_torchs_becomes_a_notice(monkeypatch):
    """torch's own code goes on to find it, as it would after a renaming."""
    from torch._functorch._aot_autograd.runtime_wrappers import RuntimeWrapper

    def only_for_torch(wrapper):
        if "pytest_torchtrace" in inspect.currentframe().f_back.f_globals["__name__"]:
            raise AttributeError("trace_joint")
        return vars(wrapper)["trace_joint"]

    hidden = property(only_for_torch, lambda wrapper, value: vars(wrapper).update(trace_joint=value))
    assert train() == set()
    monkeypatch.setattr(RuntimeWrapper, "trace_joint", hidden, raising=False)
    assert train() == {"backward", "cost"}


def test_a_renamed_function_of_torchs_becomes_a_notice(monkeypatch):
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    produce = ShapeEnv.produce_guards_verbose

    def with_another_signature(*args, **kwargs):
        if "pytest_torchtrace" in inspect.currentframe().f_back.f_globals["__name__"]:
            raise TypeError("unexpected keyword argument 'langs'")
        return produce(*args, **kwargs)

    monkeypatch.setattr(ShapeEnv, "produce_guards_verbose", with_another_signature)
    assert train() == {"shape_guards"}


def test_a_break_that_resumes_nowhere_has_a_second_witness():
    def witnesses(function):
        torch._dynamo.reset()
        with pytest_torchtrace.capture() as trace:
            torch.compile(function, backend="eager")(torch.ones(2))
        return len(trace.artifacts("torchtrace_ends_in_break"))

    assert [witnesses(lambda x: 1 if x.sum() > 0 else 2), witnesses(lambda x: x.sum())] == [1, 0]


def test_capture_is_both_the_function_and_the_package():
    import pytest_torchtrace.capture.versions as versions
    from pytest_torchtrace import capture

    assert pytest_torchtrace.capture.versions is versions
    with capture(max_compiles=0) as trace:
        assert isinstance(trace, pytest_torchtrace.Trace)
