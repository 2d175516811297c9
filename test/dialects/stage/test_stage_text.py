"""The text of stages: what it means, and the error for each way of getting it wrong."""

import re

import numpy as np
import pytest

import sure_ir
from support import ROOT, load_example
from support.upstream import lowered, mlir_opt
from sure_ir.diagnostics import Source, SureError
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.passes.pipeline import run_passes
from sure_ir.passes.select_methods import SelectMethods

EDITED = (ROOT / "test/passes/select-methods/edited.mlir").read_text()
TEXT = EDITED[EDITED.index("func.func") :].replace(" for avx2", "")
GROUP, PRODUCER, CONSUMER, NEXT = 3, 5, 12, 15


def reprinted(text, *passes, generic=False):
    module = parse_mlir(Source("stages.mlir", text), context := new_context())
    run_passes(passes, context, module)
    return print_mlir(module, context, generic)


@pytest.mark.parametrize("size", [1, 7, 16, 200])
def test_stages_run_as_written_with_any_tile(size):
    x = np.random.default_rng(0).random((97, 48), np.float32)
    program = sure_ir.parse(TEXT.replace("by 16", f"by {size}"), format="mlir")
    assert f"over i by {size}:" in program.explain()
    for backend in ("native", "reference"):
        np.testing.assert_array_equal(program.compile(backend)(x)["Y"], np.diff(np.sqrt(x), axis=0))


@pytest.mark.parametrize("stem", ["softmax", "matmul", "scan", "jacobi2d", "cholesky"])
def test_the_text_survives_both_syntaxes_and_upstream(stem):
    function = load_example(stem, symbolic=["N"] if stem != "scan" else [])
    text = lowered(function, SelectMethods("avx2"))
    assert reprinted(text) == text
    upstream = mlir_opt(reprinted(text, generic=True), "--allow-unregistered-dialect")
    # Upstream sorts the entries of dictionaries.
    choices = re.compile(r"stage\.\w+|method \w+|(?<=[( ])[a-z_]+ = (?:\w+|\[[\w, ]*\])")
    assert sorted(choices.findall(reprinted(upstream))) == sorted(choices.findall(text))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("pointwise(", "pointwize(", CONSUMER, "there is no method 'pointwize'"),
        ("vectors = 2", "vektors = 2", CONSUMER, "has no option 'vektors'"),
        ("vectors = 2", "vectors = j", CONSUMER, "'vectors' of 'pointwise' takes an integer"),
        ("vectors = 2", "vectors = true", CONSUMER, "'vectors' of 'pointwise' takes an integer"),
        ("vectors = 2", "vectors = 0", CONSUMER, "illegal here: 'vectors' must be at least 1"),
        ("vectors = 2", "vectors = 2, vectors = 3", CONSUMER, "'vectors' is given twice"),
        ("lane = j", "lane = k", CONSUMER, "'k' is none of its indices"),
        (
            "pointwise(lane = j, vectors = 2, rows = 1, aligned = false)",
            "packed",
            CONSUMER,
            "'packed' is illegal here",
        ),
        ("by 16", "by 0", GROUP, "a size is from 1 to"),
        ("halo(0, 1)", "halo(0, 0)", NEXT, "Y[15][0] reads T[16][0], which lies outside its tile's slice"),
        ("halo(0, 1)", "halo(0, -1)", GROUP, "leaves gaps between tiles"),
        ("to 96", "to 80", CONSUMER, "no tile computes Y[80][0]"),
        ("Y[i, *])", "Y[i halo(1, 0), *])", GROUP, "two tiles would write one element"),
        ("Y[i, *])", "Y[*, i])", NEXT, "lies outside its tile's slice"),
        ("Y[i, *])", "Y[*, *])", GROUP, "must name each of i once"),
        ("Y[i, *])", "Y[i])", GROUP, "needs 2 subscripts, not 1"),
        (", Y[i, *])", ")", GROUP, "so it needs a slice"),
        ("T[97, 48] : f32", "T[96, 48] : f32", PRODUCER + 1, "T[96][0]"),
        ("stage.buffer T", "stage.buffer X", GROUP + 1, "there is already a buffer 'X'"),
        ("read X[i, j]", "read Z[i, j]", PRODUCER, "there is no buffer 'Z'"),
        ("read X[i, j]", "read T[i - 1, j]", PRODUCER, "the points are not independent"),
        ("output T[i, j]", "output X[i, j]", PRODUCER + 1, "'X' is not among outs"),
        ("stage.map {", "stage.contraction {", PRODUCER, "the structure that this stage claims"),
        ("stage.map {", "stage.plan {", GROUP, "a group holds only maps, reductions and contractions"),
        ("0 <= i < 97, 0 <= j < 48", "0 <= i < 90, 0 <= j < 48", NEXT, "T[90][0]"),
        ("stage.program", "stage.program for vax", 2, "unknown target 'vax'"),
    ],
)
def test_a_wrong_edit_is_refused_at_its_line(old, new, line, message):
    assert old in TEXT
    with pytest.raises(SureError, match=re.escape(message)) as refusal:
        reprinted(TEXT.replace(old, new, 1), SelectMethods())
    assert refusal.value.diagnostic.location.line == line
