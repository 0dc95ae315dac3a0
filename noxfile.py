"""`nox` runs the tests on each supported torch. `nox -s "tests(torch='2.9.1')" -- -k budget` runs a part."""

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"


@nox.session
@nox.parametrize("torch", ["2.9.1", "2.13.0", "2.14.1", "2.16.0"])
def tests(session, torch):
    # Thunder's newest release does not import on a later torch.
    thunder = ["lightning-thunder==0.2.6"] if torch == "2.9.1" else []
    session.install(f"torch=={torch}", *thunder, "--editable", ".[test]")
    session.run("pytest", "--torchtrace", "-n", "2", "--dist", "worksteal", *session.posargs)
