"""No flag writes over an input, under any of its names, or under a name that promises another format."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import EXAMPLES
from support.run import sure_run
from sure_ir.tools import opt

ALIASES = {"itself": None, "symbolic link": os.symlink, "hard link": os.link}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "copy.sure", "x.sure")
    shutil.copy(EXAMPLES / "plugins" / "skew.py", "skew.py")
    np.savez("d.npz", X=np.arange(4.0))


@pytest.fixture(params=ALIASES.values(), ids=ALIASES)
def alias_of(request):
    def alias(path):
        if request.param is None:
            return f"./{path}"
        request.param(path, "alias")
        return "alias"

    return alias


@pytest.mark.parametrize("victim", ["x.sure", "skew.py"])
def test_sure_opt_keeps_what_it_reads(alias_of, victim, capsys):
    before = Path(victim).read_bytes()
    assert opt.main(["x.sure", "--load-pass-plugin", "skew.py", "-o", alias_of(victim)]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path(victim).read_bytes() == before


def test_the_standard_input_is_a_file_too():
    before = Path("x.sure").read_bytes()
    with open("x.sure") as program:
        command = [sys.executable, "-m", "sure_ir.tools.opt", "-f", "sure", "-o", "x.sure"]
        assert subprocess.run(command, stdin=program, capture_output=True).returncode == 2
    assert Path("x.sure").read_bytes() == before


@pytest.mark.parametrize("flag", ["--output", "--emit-schedule", "--emit-rdg", "--view"])
@pytest.mark.parametrize(
    ("request_", "victim"), [("d.npz", "d.npz"), ("X=d.npz", "d.npz"), ("d.npz", "x.sure")]
)
def test_sure_run_keeps_what_it_reads(alias_of, flag, request_, victim):
    before = Path(victim).read_bytes()
    run = sure_run("x.sure", "--input", request_, flag, alias_of(victim))
    assert (run.status, "would overwrite" in run.err) == (2, True)
    assert Path(victim).read_bytes() == before


def test_a_device_may_take_everything():
    assert sure_run("x.sure", "--output", os.devnull, "--emit-rdg", os.devnull).status == 0


@pytest.mark.parametrize(
    ("program", "flag", "name"),
    [
        ("copy", "--output", "y.txt"),
        ("copy", "--output", "y.json"),
        ("swap", "--output", "y.csv"),
        ("swap", "--output", "y.npy"),
        ("max_pool", "--output", "y.csv"),
        ("copy", "--view", "y.png"),
        ("copy", "--emit-schedule", "y.csv"),
        ("copy", "--emit-rdg", "y.npz"),
    ],
)
def test_a_misleading_name_is_refused_with_one_that_does(program, flag, name):
    run = sure_run(program, flag, name)
    assert (run.status, os.path.exists(name)) == (2, False)
    better = run.err.partition("hint: name the file ")[2].strip()
    assert sure_run(program, flag, better).status == 0
    assert os.path.getsize(better)
