from pytest_torchtrace.capture.versions import running_torch

ENVIRONMENT = "torch{}.{}-cpu".format(*running_torch())


def failures(result):
    """The text of each failure of an in-process run, by the test's name."""
    return {report.nodeid.rpartition("::")[2]: report.longreprtext for report in result.reprec.getfailures()}


def only_failure(result):
    (message,) = failures(result).values()
    return message
