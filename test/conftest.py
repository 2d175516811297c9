"""The environment of all tests, what CI may skip, and lit's tests as pytest items."""

import gc
import os
import sys
import tempfile

import pytest

from support.lit_tests import LitFile, is_lit_test
from sure_ir.driver import isolation

# CI can install neither the real NKI compiler nor the outside files that some tests compare with.
ALLOWED_SKIPS = ("real nki", "not beside the checkout")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="sure-ir-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ.update(SURE_IR_CACHE=cache.name, SURE_IR_VERIFY="1")
    # Forking a process as large as this one is slow, and would hide tracebacks.
    isolation.TASKS_IN_PROCESS = sys.maxsize
    # Tests start the tools many times, and each start would compile them anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # At the default, a tenth of the time goes to searching IR and collected tests for cycles.
    gc.set_threshold(50_000)


def pytest_collect_file(file_path, parent):
    return LitFile.from_parent(parent, path=file_path) if is_lit_test(file_path) else None


def refuse_skip(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if not any(allowed in reason.lower() for allowed in ALLOWED_SKIPS):
            report.outcome, report.longrepr = "failed", f"CI may not skip this. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))
