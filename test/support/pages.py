"""Runs the code blocks of a Markdown page, in order, in the current folder.

- A `sure`, `mlir` or `c` block whose first line is a comment such as `// copy.sure` is saved under that name.
  A `sure` block must be a whole program that passes its checks, unless that line ends in `(wrong)`.
- A `python` block is executed, and a `pycon` block is a doctest. They share their names.
- In a `console` block each `$ ` line is a command, and the lines up to the next are what it prints, with
  `...` for anything. It must fail if and only if they show an `error:` or `FAILED`.

Other blocks, such as `text` and `sh`, are not run.
"""

import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import sure_ir
from support import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"// (\S+\.(?:sure|mlir|c))( \(wrong\))?\n")
_LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_TOOLS = {"sure-opt": "sure_ir.tools.opt", "sure-run": "sure_ir.tools.run"}


def run_page(page):
    """Call it from an empty folder. It links `examples` there, so that a page can name those files."""
    Path("examples").symlink_to(EXAMPLES)
    text, names, ran = page.read_text(encoding="utf-8"), {}, 0
    for block in _BLOCK.finditer(text):
        language, code = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language in ("sure", "mlir", "c"):
            _save(language, code)
        elif language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
            assert not doctest.DocTestRunner(optionflags=_LENIENT).run(test, clear_globs=False).failed
            names = test.globs
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                _check_command(command, shown)
        else:
            continue
        ran += 1
    assert ran, f"{page} has nothing to run"


def _save(language, code):
    named = _FILE_NAME.match(code)
    if named:
        Path(named[1]).write_text(code, encoding="utf-8")
    if language == "sure" and not (named and named[2]):
        sure_ir.parse(code)


def _check_command(command, shown):
    status, printed = _run(command)
    report = f"$ {command}\n{printed}"
    assert doctest.OutputChecker().check_output(shown, printed, _LENIENT), (
        f"{report}\nThe page shows:\n{shown}"
    )
    assert (status != 0) == ("error:" in shown or "FAILED" in shown), f"{report}\nExit status {status}"


def _run(command):
    """Our own tools run in this process, which saves their start-up. Anything else goes to the shell."""
    tool, *arguments = shlex.split(command, comments=True)
    if tool not in _TOOLS or re.search(r"[|<>&;*]", command):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
        done = subprocess.run(command, shell=True, env=os.environ | {"PATH": path}, **options)
        return done.returncode, done.stdout
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        status = import_module(_TOOLS[tool]).main(arguments)
    return status, stream.buffer.getvalue().decode()
