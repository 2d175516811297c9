"""Both tools, when the standard output or error cannot be written."""

import os
import resource
import subprocess
import sys

import pytest

from support import EXAMPLES

COPY = EXAMPLES / "copy.sure"
CALLS = {
    "IR": ("opt", COPY),
    "help": ("opt", "--help"),
    "version": ("run", "--version"),
    "long report": ("run", COPY, "-D", "N=2000", "--random=0", "--backend=reference"),
}


def run(tool, *arguments, unbuffered="", **streams):
    # A buffered stream, as users have, fails only when it is flushed.
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    command = [sys.executable, "-m", f"sure_ir.tools.{tool}", *arguments]
    return subprocess.run(command, env=environment, timeout=60, **streams)


@pytest.mark.parametrize("call", ["IR", "version"])
def test_a_closed_pipe_is_quiet(call):
    reader, writer = os.pipe()
    os.close(reader)
    result = run(*CALLS[call], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_a_full_disk_is_named(call):
    with open("/dev/full", "wb") as full:
        result = run(*CALLS[call], stdout=full, stderr=subprocess.PIPE)
    message = b"error: cannot write the standard output: No space left on device\n"
    assert (result.returncode, result.stderr) == (2, message)


def test_output_that_fits_only_in_part_is_an_error(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with open(tmp_path / "out.mlir", "wb") as file:
        result = run("opt", COPY, unbuffered="1", stdout=file, stderr=subprocess.PIPE, preexec_fn=limit_files)
    assert result.returncode == 2
    assert result.stderr == b"error: cannot write the standard output: File too large\n"


def test_errors_stay_out_of_the_output_when_the_error_stream_is_closed():
    result = run("opt", "missing.sure", stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2))
    assert (result.returncode, result.stdout) == (2, b"")
