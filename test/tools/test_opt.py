"""The command line of sure-opt: its flags, exit statuses and files."""

import codecs
import os
from types import SimpleNamespace

import pytest

from support import EXAMPLES
from sure_ir import limits
from sure_ir.passes import PASSES
from sure_ir.tools.opt import main

COPY = EXAMPLES / "copy.sure"
GOOD = """system ((i) | 0 <= i < 2) { x(i) = x(i-1); }
input X[1] ((i) | i = -1) : x(i) = X[0];
output Y[1] ((i) | i = 1) : Y[0] = x(i);
"""
BAD = GOOD.replace("x(i-1)", "y(i-1)")


@pytest.fixture
def opt(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*argv, text=None, file="in.sure"):
        if text is not None:
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
            argv = (*argv, file)
        try:
            status = main([str(word) for word in argv])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--verify-unifor"], "did you mean '--verify-uniform'?"),
        (["--print-op"], "there is no flag or pass '--print-op'"),
        (["-p", "cse,nothing"], "there is no pass 'nothing'"),
        (["-p", "cse{"], "cannot read the passes and options"),
        (["--cse=fast=true"], "--cse has no option 'fast'"),
        (["--plan-loops=tile=a,b"], "takes an integer, or several with commas between, not 'a,b'"),
        (["--plan-loops=tile=true"], "not 'true'"),
        (["--plan-loops=tile"], "the option 'tile' of --plan-loops takes"),
        (
            ["--map-to-array=projection=0,1 projection=1,0"],
            "the option 'projection' of --map-to-array is given",
        ),
        (["--verify-uniform=strict=maybe"], "takes true or false, not 'maybe'"),
        (["-D", "N"], "expected a name and a number"),
        (["-D", "M=3"], "no parameter 'M'"),
        (["--dtype", "f8"], "unknown element type"),
        (["-f", "mlir", "-D", "N=3"], "only for a .sure program"),
        (["-t", "wasm"], "invalid choice"),
        (["-t", "affine"], "give --lower-to-affine in place of -t"),
        (["--plan-loops", "tile=2,2"], 'write --plan-loops="tile=2,2"'),
        (["--tau=1,1"], 'write --assign-schedule="tau=1,1"'),
        (["-o", "folder/"], "not the name of a file"),
        (["-o", "missing/out.mlir"], "cannot write 'missing/out.mlir'"),
        (["--load-pass-plugin", "missing.py"], "cannot load the plug-in 'missing.py'"),
    ],
)
def test_a_bad_call_gives_status_2(opt, argv, message):
    result = opt(COPY, *argv)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_an_error_in_the_program_gives_status_1_and_keeps_the_output_file(opt, tmp_path):
    (tmp_path / "out.mlir").write_text("before")
    result = opt("-o", "out.mlir", "--split-input-file", text=f"{GOOD}// -----\n{BAD}")
    assert result.status == 1
    assert result.err.startswith("in.sure:5:36: error:")
    assert "{ x(i) = y(i-1); }" in result.err
    assert (tmp_path / "out.mlir").read_text() == "before"
    assert sorted(os.listdir(tmp_path)) == ["in.sure", "out.mlir"]


def test_the_parts_after_a_bad_one_are_still_printed(opt):
    result = opt("--split-input-file", text=f"{BAD}// -----\n{GOOD}")
    assert result.status == 1
    assert result.out.startswith("// -----\nbuiltin.module")


def test_output_goes_through_a_link_and_to_a_device(opt, tmp_path):
    (tmp_path / "link").symlink_to("real")
    assert opt(COPY, "-o", "link").status == opt(COPY, "-o", os.devnull).status == 0
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == opt(COPY).out


@pytest.mark.parametrize(
    "argv",
    [
        ["--plan-loops=tile=2,2,2", "--lower-to-scf"],
        ['-plan-loops="tile=2, 2, 2"', "-p", "lower-to-scf"],
        ["-p", "plan-loops{tile=2,2,2}", "--lower-to-scf"],
        ["--pass-pipeline=builtin.module(plan-loops{ tile=2,2,2 }, lower-to-scf)"],
    ],
)
def test_passes_run_in_order_however_they_are_spelt(opt, argv):
    matmul = EXAMPLES / "matmul.sure"
    assert opt(*argv, matmul).out == opt(matmul, "-p", "plan-loops{tile=2,2,2},lower-to-scf").out
    assert opt(*argv, matmul).out != opt(matmul, "-p", "lower-to-scf,plan-loops{tile=2,2,2}").out


def test_help_describes_every_pass(opt):
    result = opt("--help", "--load-pass-plugin", EXAMPLES / "plugins" / "skew.py")
    assert result.status == 0
    for name in [*PASSES, 'skew="index=... by=... factor=..."']:
        assert f"\n  --{name}" in result.out
    assert "canonicalize" in result.out


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.replace("\n", "\r\n").encode(),
        ("// a comment\n" + GOOD).replace("\n", "\r").encode(),
        ("// \u2264 \u00e9\n" + GOOD.replace(" ", "\t").rstrip()).encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(opt, saved):
    result = opt(text=saved)
    assert (result.status, result.out) == (0, opt(text=GOOD).out)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (GOOD.encode("utf-16"), "in.sure:1:1: error: this file is encoded as UTF-16"),
        ("\n// caf\u00e9".encode("latin-1"), "in.sure:2:7: error: the byte 0xE9 is not UTF-8"),
        (b" " * (limits.FILE_BYTES + 1), "at most 16 MiB"),
    ],
    ids=["utf-16", "latin-1", "huge"],
)
def test_an_unreadable_file_says_why(opt, saved, message):
    result = opt(text=saved)
    assert result.status == 1
    assert message in result.err


@pytest.mark.parametrize(
    ("file", "name"), [("3 d-\u00e9.sure", "_3_d__"), ("\u03a3.sure", "kernel"), ("a\udcff.SURE", "a_")]
)
def test_any_file_name_gives_an_identifier(opt, file, name):
    assert f"func.func @{name}(" in opt("--print-debuginfo", text=GOOD, file=file).out


@pytest.mark.parametrize(
    ("text", "complaints"),
    [
        ("// expected-error @+1 {{'y'}}\n" + BAD, []),
        (BAD.replace("}\n", "} // expected-error {{'y'}}\n// a comment\n"), []),
        (BAD.replace("}\n", "}\n// expected-error @above {{'y'}}\n"), []),
        (BAD, ["1:36: error: unexpected error"]),
        ("// expected-error @+1 {{'y'}}\n" + GOOD, ["1:4: error: expected error \"'y'\" was not produced"]),
        ("// expected-error @+2 {{'y'}}\n" + BAD, ["unexpected error", "was not produced"]),
        ("// expected-error @+1 {{'z'}}\n" + BAD, ["unexpected error", "was not produced"]),
        ("// expected-remark @+1 {{'y'}}\n" + BAD, ["unexpected error", "expected remark"]),
        ("// expected-error @below {{'y'}}\n" * 2 + BAD, ["was not produced"]),
        ("// expected-error @sideways {{'y'}}\n" + BAD, ["cannot read this expectation"]),
    ],
)
def test_verify_diagnostics_fails_unless_all_is_as_expected(opt, text, complaints):
    result = opt("--verify-diagnostics", text=text)
    lines = [line for line in result.err.splitlines() if line.startswith("in.sure:")]
    assert result.status == bool(complaints)
    assert [complaint in line for complaint, line in zip(complaints, lines, strict=True)] == [True] * len(
        lines
    )


PLUGIN = """
from sure_ir.passes.base import SystemPass
class Mine(SystemPass):
    name = {name!r}
    def apply(self, ctx, op):
        {body}
"""


@pytest.mark.parametrize(
    ("plugin", "status", "message"),
    [
        ("x = 1", 2, "defines no pass"),
        ("\nimport nothing_at_all", 2, "mine.py:2:1: error: cannot load the plug-in"),
        (PLUGIN.format(name="cse", body="pass"), 2, "there is such a pass already"),
        (PLUGIN.format(name="mine", body="1 / 0"), 1, "--mine failed: ZeroDivisionError"),
        (PLUGIN.format(name="mine", body="list(op.walk())[-1].detach()"), 1, "--mine left invalid IR"),
    ],
)
def test_a_faulty_plugin_is_reported(opt, tmp_path, plugin, status, message):
    (tmp_path / "mine.py").write_text(plugin)
    result = opt(COPY, "--mine", "--load-pass-plugin=mine.py")
    assert result.status == status
    assert message in result.err


def test_mlir_in_a_sure_file_is_recognised(opt):
    assert "give -f mlir" in opt(text=opt(text=GOOD).out).err
