"""Calling sure-run without starting a process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from sure_ir.tools.run import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def sure_run(*arguments, backend="reference"):
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main(["--backend", backend, *map(str, arguments)])
        except SystemExit as refusal:
            status = refusal.code
    return Run(status, out.buffer.getvalue().decode(), err.getvalue())
