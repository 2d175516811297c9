"""The figures of folded arrays, the search among them, and the proof."""

from itertools import permutations

import pytest

import sure_ir
from support.hardware import program_path
from support.run import sure_run
from sure_ir.analysis.arrays import construction
from sure_ir.analysis.arrays.folding import Folding
from sure_ir.dialects.array.design import Conveyor

pytestmark = pytest.mark.filterwarnings("ignore::sure_ir.diagnostics.SureWarning")
M, N, K = 256, 384, 512
INT8_MATMUL = f"""
    type i32;
    input i8 A[{M}][{K}], i8 B[{K}][{N}];
    output C[{M}][{N}];
    C[i][j] = sum(k : A[i][k] * B[k][j]);"""


def matmul(dtype="i32", **sizes):
    return sure_ir.load(program_path("matmul"), sizes, dtype=dtype)


def words(report):
    return {port["tensor"]: (port["words"], port["peakWordsPerCycle"]) for port in report["ports"]}


@pytest.mark.slow
def test_an_output_stationary_array_overlaps_its_tiles():
    report = sure_ir.parse(INT8_MATMUL).array(projection=(0, 0, 1), size=(16, 16), input_buffers=0)
    least = M * N * K // 256
    assert least + 2 * 15 < report["cycles"] < least + 4 * 16
    assert report["utilisation"] == least / report["cycles"]
    assert words(report) == {"A": (M * K * N // 16, 16), "B": (K * N * M // 16, 16), "C": (M * N, 16)}
    assert report["traffic"]["bytes"] == 2 * M * N * K // 16 + 4 * M * N
    assert report["bufferWords"] == 0


def test_inputs_are_buffered_as_far_as_the_budget_goes():
    program, options = sure_ir.parse(INT8_MATMUL), {"projection": (0, 0, 1), "size": (16, 16)}
    usual, ample = program.array(**options), program.array(**options, input_buffers=2**20)
    # Either input would fit, but keeping A leaves fewer words to read.
    assert [words(usual)[name][0] for name in "AB"] == [M * K, K * N * M // 16]
    assert 16 * (K - 16) <= usual["bufferWords"] <= 16 * K
    assert ample["traffic"]["wordsRead"] == M * K + K * N
    assert ample["bufferWords"] > M * K


@pytest.mark.parametrize(("rows", "columns", "kept"), [(8, 40, "A"), (40, 8, "B")])
def test_the_input_that_saves_more_traffic_is_the_one_that_is_buffered(rows, columns, kept):
    report = matmul(M=rows, N=columns, K=50).array(projection=(0, 0, 1), size=(4, 4), input_buffers=200)
    assert words(report)[kept][0] == 8 * 50


def test_a_weight_stationary_array_buffers_its_partial_sums():
    report = sure_ir.parse(INT8_MATMUL).array(projection=(1, 0, 0), size=(16, 16))
    assert report["utilisation"] > 0.99
    assert words(report)["B"] == (K * N, 16)
    (buffer,) = report["buffers"]
    # A tile's sums wait for the next tile, less the time that they take to cross the array.
    assert (buffer["variable"], buffer["count"], buffer["bits"]) == ("c", 16, 25)
    assert M - 16 <= buffer["depth"] <= M
    assert report["bufferBits"] == 25 * buffer["words"]


def test_independent_sums_hide_the_latency_of_the_adder():
    program, options = matmul("f32", M=64, N=64, K=64), {"projection": (0, 0, 1), "size": (4, 4)}
    hidden, waiting = (
        program.array(interleave=choice, latency={"add": 5}, **options) for choice in (True, False)
    )
    assert waiting["period"] == 5 and waiting["utilisation"] < 0.2
    assert hidden["period"] == 1 and hidden["utilisation"] > 0.95


def test_sums_are_interleaved_along_both_axes_if_one_has_too_few():
    report = matmul("f32", M=8, N=8, K=200).array(projection=(0, 0, 1), size=(4, 4))
    assert (report["blocks"], report["period"]) == ([2, 2], 1)


@pytest.mark.parametrize("sizes", [(3, 8, 30), (8, 30, 3), (30, 3, 8)])
def test_the_default_projection_is_the_fastest(sizes):
    program = matmul(**dict(zip("MNK", sizes, strict=True)))
    others = [program.array(projection=u, size=(4, 3))["cycles"] for u in set(permutations((0, 0, 1)))]
    # The search leaves out the few cycles of loading and draining.
    assert program.array(size=(4, 3))["cycles"] <= min(others) + 4


@pytest.mark.slow
def test_exploring_lists_designs_that_none_beats_and_that_their_flags_give_again():
    flags = program_path("matmul"), "-D", "M=9", "-D", "N=20", "-D", "K=6", "--dtype", "i32", "--tau", "1,1,1"
    designs = sure_run(*flags, "--explore", "--size", "12", "--json", backend="native").json["designs"]
    costs = [
        (
            d["cycles"],
            d["processors"],
            d["bufferBits"],
            sum(len(port["streams"]) for port in d["ports"]),
            d["traffic"]["bytes"],
        )
        for d in designs
    ]
    assert len(costs) > 1 and costs == sorted(costs) and max(cost[1] for cost in costs) <= 12
    assert not any(all(a <= b for a, b in zip(*pair, strict=True)) for pair in permutations(costs, 2))
    for design in designs[:2]:
        options = {key: design[key] for key in ("projection", "size", "tau")}
        assert matmul(M=9, N=20, K=6).array(**options)["cycles"] == design["cycles"]


def test_a_long_line_of_cells_along_a_diagonal_is_designed_at_full_size():
    report = matmul(M=M, N=N, K=K).array(projection=(1, -1, 0), size=(1, 256), search=True)
    assert words(report)["C"][0] == M * N


def test_an_illegal_tau_is_a_verdict_even_if_the_projection_is_left_to_the_search():
    run = sure_run(program_path("matmul"), "--tau", "1,1,-1", "--size", "2,2")
    assert run.status == 1 and "ILLEGAL" in run.out


def test_the_proof_catches_a_buffer_that_is_one_word_short(monkeypatch):
    delay = Folding.delay
    monkeypatch.setattr(
        Folding, "delay", lambda self, vector, route: delay(self, vector, route) - any(s.tile for s in route)
    )
    with pytest.raises(sure_ir.SureError, match="cannot prove that a link brings the right value of 'c'"):
        matmul(M=9, N=3, K=7).array(projection=(1, 0, 0), size=(3, 3))


def test_the_proof_catches_results_that_collide_on_their_way_out(monkeypatch):
    monkeypatch.setattr(construction, "choose_conveyor", lambda *_: Conveyor(0))
    with pytest.raises(sure_ir.SureError, match=r"cannot prove that no two words of '\w' meet"):
        matmul(M=9, N=4, K=2).array(projection=(0, 0, 1), size=(4, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (0, 4)}, "at least one cell"),
        ({"size": (2, 2, 2)}, "one or two dimensions"),
        ({"size": (200, 200)}, "may have 16,384 cells"),
        ({"size": 2, "latency": "mull:4"}, "did you mean 'mul'"),
        ({"size": 2, "latency": "add"}, "an operator and its cycles"),
        ({"size": 2, "tau": (1, 1, -1)}, "tau"),
        ({"size": 2, "tau": (1, 1, 1), "projection": (1, -1, 0)}, "tau.u = 0"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(sure_ir.SureError, match=message):
        matmul().array(**options)
