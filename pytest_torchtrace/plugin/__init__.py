"""The pytest entry point."""


def pytest_configure(config):  # type: ignore[no-untyped-def]
    config.addinivalue_line("markers", "no_torchtrace: do not trace this test")
