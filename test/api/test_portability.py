"""The package imports, and checks a program, where there is no POSIX."""

import subprocess
import sys

from support import EXAMPLES

SCRIPT = """
import os, sys
import numpy, xdsl.dialects.builtin
for name in ("fcntl", "resource", "pwd", "grp", "termios", "mmap"):
    sys.modules[name] = None
for name in ("fork", "register_at_fork", "geteuid", "getuid", "sched_getaffinity"):
    vars(os).pop(name, None)
import sure_ir, sure_ir.tools.opt, sure_ir.tools.run_steps
sure_ir.ops, sure_ir.nki.simulate
print(sure_ir.load(sys.argv[1]).compile("reference")(X=[1, 2, 3, 4])["Y"])
"""


def test_nothing_needs_posix_to_load():
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, EXAMPLES / "copy.sure"], capture_output=True, text=True
    )
    assert run.stdout == "[1. 2. 3. 4.]\n", run.stderr
