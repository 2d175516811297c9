"""Odd file names, and names that are keywords somewhere, in everything that the tools write."""

import ast
import re

import numpy as np
import pytest

from support import EXAMPLES
from support.run import sure_run
from sure_ir.tools.opt import main

PROGRAM = """type f32; int = 3;
    system class ((floordiv) | 0 <= floordiv < int) { None(floordiv) = None(floordiv-1) + 1; }
    input void[1] ((floordiv) | floordiv = -1) : None(floordiv) = void[0];
    output NaN[int] region ((floordiv) | 0 <= floordiv < int) : NaN[floordiv] = None(floordiv);
    data void = 4;"""
FILES = ["\u00e9\u884c \U0001f642", 'it\'s """\n%s\\', "lambda"]


@pytest.fixture(params=FILES, ids=ascii)
def path(request, tmp_path):
    (path := tmp_path / f"{request.param}.sure").write_text(PROGRAM)
    return path


def written(path, *flags):
    output = path.with_name("written.mlir")
    assert main([str(path), *flags, "-o", str(output)]) == 0
    return output


@pytest.mark.parametrize("passes", [[], ["--name", "\u03a3 x"]])
def test_locations_and_names_read_back(path, passes):
    run = sure_run(written(path, "--print-debuginfo", *passes), "--json")
    assert run.json["outputs"] == {"NaN": [5, 6, 7]}


def test_linalg_reads_back(path):
    path.write_text(PROGRAM.replace("= None(floordiv);", "= None(-1) + floordiv + 1;"))
    lowered = written(path, "--lower-to-linalg", "--print-debuginfo")
    assert "linalg.generic" in lowered.read_text()
    np.save(given := path.with_name("void.npy"), np.float32([4]))
    raised = written(lowered.rename(path.with_name("lowered.mlir")), "--raise-linalg")
    run = sure_run(raised, "--input", given, "--json")
    assert run.json["outputs"] == {"NaN": [5, 6, 7]}


def test_the_header_declares_what_the_code_defines(path):
    (name,) = re.findall(
        r"^int (\w+)\(", written(path, "-t", "c-header").read_text(), re.MULTILINE | re.ASCII
    )
    assert re.search(rf"^define .*@{name}\(", written(path, "-t", "llvm").read_text(), re.MULTILINE)
    assert name.encode() in written(path, "-t", "object").read_bytes()


def test_nki_is_python_and_the_view_is_written(path):
    module = ast.parse(written(path, "-t", "nki").read_text())
    assert sum(isinstance(statement, ast.FunctionDef) for statement in module.body) == 1
    assert sure_run(path, "--view", path.with_name("view.html")).status == 0


@pytest.mark.parametrize("name", ["D", "t", "o"])
def test_a_parameter_may_have_the_name_of_a_flag(name, tmp_path, capsys):
    (tmp_path / "x.sure").write_text((EXAMPLES / "copy.sure").read_text().replace("N", name))
    assert main([str(tmp_path / "x.sure"), "-D", f"{name}=17"]) == 0
    assert "memref<17xf64>" in capsys.readouterr().out
