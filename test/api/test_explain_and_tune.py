"""`explain` and `compile(tune=...)`, as a user meets them."""

import re

import numpy as np

import sure_ir
from support import EXAMPLES
from support.run import sure_run


def test_explain_has_a_row_for_each_stage_and_says_why_not_otherwise():
    program = sure_ir.load(EXAMPLES / "softmax.sure", params={"M": 4096, "N": 1024}, dtype="f32")
    title, header, group, *rest = program.explain(target="avx2").splitlines()
    assert title.startswith("softmax for avx2 (exact)")
    assert header.split() == ["stage", "lines", "structure", "method", "tile", "buffers", "time"]
    assert group.startswith("group of stages 1-4 over i by ")
    rows = [re.split(r"\s{2,}", line) for line in rest if not line.startswith(" ")]
    assert [row[2] for row in rows] == ["reduction over j", "map", "reduction over j", "map"]
    assert rows[0][1] == "7,13"
    assert rows[-1][5] == "e sum -> Y[4096,1024]"
    assert "not packed: " in rest[1]


def test_explain_needs_no_data():
    ran = sure_run(EXAMPLES / "matmul.sure", "-D", "M=500", "-D", "N=500", "-D", "K=500", "--explain")
    assert re.search(r"contraction i x j over k +packed", ran.out)


def test_tuning_keeps_the_bits_shows_its_progress_and_is_cached(capfd):
    def gemv():
        return sure_ir.load(EXAMPLES / "gemv.sure", params={"M": 70, "N": 90}, dtype="f32")

    random = np.random.default_rng(0)
    inputs = [random.random([e.constant for e in t.extents], np.float32) for t in gemv().signature.inputs]
    tuned = gemv().compile(threads=1, tune=600)
    baseline, rival, *_ = capfd.readouterr().err.splitlines()
    assert re.match(r"tuning \w+ \(1 of 1\): as modelled: [\d.e-]+ ms", baseline)
    assert re.search(r" by \w+\(.*\): [\d.e-]+ ms", rival)
    for name, wanted in gemv().compile("reference")(*inputs).items():
        np.testing.assert_array_equal(tuned(*inputs)[name], wanted)
    gemv().compile(threads=1, tune=600)
    assert not capfd.readouterr().err


def test_tuning_stops_when_its_time_is_up(capfd):
    sure_ir.load(EXAMPLES / "softmax.sure").compile(tune=1e-9)
    assert capfd.readouterr().err == "tuning Y (1 of 1): no time is left, so it stays as modelled\n"
