"""`nox` runs the tests on each supported torch. `nox -s "tests(torch2.9)" -- -k budget` runs a part."""

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

# From the oldest Python and torch that we support to the newest.
MATRIX = [("3.10", "2.9.1"), ("3.11", "2.13.0"), ("3.11", "2.14.1"), ("3.15", "2.16.0")]


@nox.session
@nox.parametrize("python,torch", MATRIX, ids=[f"torch{torch.rpartition('.')[0]}" for _, torch in MATRIX])
def tests(session, torch):
    # Thunder's newest release does not import on a later torch.
    thunder = ["lightning-thunder==0.2.6"] if torch == "2.9.1" else []
    session.env["UV_COMPILE_BYTECODE"] = "1"  # The tests write none, so each child would compile torch again.
    session.install(f"torch=={torch}", *thunder, "--editable", ".[test]")
    session.run("pytest", "--torchtrace", "-n", "2", "--dist", "worksteal", *session.posargs)
