"""Compile regression testing for `torch.compile`.

The public names load on first use: pytest imports this package in every run, and so does each child of a traced test.
A pytest in such a child would warn that it came too late to rewrite the package, but for this word: PYTEST_DONT_REWRITE
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pytest_torchtrace.api import Trace, capture, load
    from pytest_torchtrace.plugin.syrupy_extension import TorchTraceExtension
else:
    import sys
    from importlib import import_module

    def _public(name, module):
        def get(package):
            return getattr(import_module(f"{__name__}.{module}"), name)

        # Importing the subpackage `capture` assigns it to this name, which has to remain the function.
        return property(get, lambda package, subpackage: None)

    class _Package(type(sys)):
        Trace = _public("Trace", "api")
        capture = _public("capture", "api")
        load = _public("load", "api")
        TorchTraceExtension = _public("TorchTraceExtension", "plugin.syrupy_extension")

    sys.modules[__name__].__class__ = _Package

    # pytest would compile each of our modules again to rewrite its asserts, and on a fresh machine that is every run.
    for _finder in sys.meta_path:
        getattr(_finder, "_must_rewrite", set()).discard(__name__)

__all__ = ["TorchTraceExtension", "Trace", "capture", "load"]
