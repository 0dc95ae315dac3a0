def pytest_torchtrace_canonical_form(record):
    if record.name == "toy_schedule":
        # The toy backend's job number differs in every run.
        return record.data["ops"]
    return None
