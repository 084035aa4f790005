"""A pytest plugin for CI, where ./run loads it: a test that would be skipped fails instead, unless
it lacks what no installation can provide."""

import re

import pytest

CANNOT_BE_INSTALLED = re.compile(
    r"needs a GPU|without the CUDA toolkit|needs (a|the) network(?! namespace)"
    r"|needs the shared"
)


def fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not CANNOT_BE_INSTALLED.search(reason):
            report.outcome, report.longrepr = "failed", f"CI may not skip this test. {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())
