"""The report of sure-run: its lines, its JSON, its exports and its exit statuses."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from support import EXAMPLES, corpus_files, expected
from support.run import sure_run
from sure_ir import limits
from sure_ir.tools import opt

COPY, MATMUL = EXAMPLES / "copy.sure", EXAMPLES / "matmul.sure"
FIGURES = ("peakLiveValues", "latency", "work")
TWO_SYSTEMS = """
system square ((i) | 0 <= i < 3) { x(i) = i * i; }
output internal T[3] region ((i) | 0 <= i < 3) : T[i] = x(i);
system total ((i) | 0 <= i < 3) { s(i) = s(i-1) + t(i); }
input region ((i) | 0 <= i < 3) : t(i) = T[i];
input ((i) | i = -1) : s(i) = 0;
output S[1] ((i) | i = 2) : S[0] = s(i);
"""
SAME_POINT = """
system ((i) | 0 <= i < 3) { x(i) = x(i-1); y(i) = x(i) + 1; }
input ((i) | i = -1) : x(i) = 2;
output Y[1] ((i) | i = 2) : Y[0] = y(i);
"""


@pytest.fixture
def program(tmp_path):
    def write(text):
        path = tmp_path / "program.sure"
        path.write_text(text)
        return path

    return write


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("path", corpus_files())
def test_corpus(path, backend):
    report, record = sure_run(path, "--json", backend=backend).json, expected(path)
    for key in ("outputs", "uniformity", "input_normals", "output_normals"):
        assert report[key] == record[key]
    assert {key: report["schedule"][key] for key in FIGURES} == record["free"]


@pytest.mark.parametrize("path", corpus_files())
def test_corpus_under_linear_schedules(path):
    for entry in expected(path)["linear"]:
        run = sure_run(path, "--json", "--tau", ",".join(map(str, entry["tau"])))
        assert {key: run.json["schedule"][key] for key in entry} == entry
        assert run.status == (entry["verdict"] != "legal")


def test_the_lines_that_scripts_look_for():
    run = sure_run("--sure", COPY)
    assert (run.status, run.err) == (0, "")
    assert run.out.splitlines() == [
        "System copy (i,j): uniform",
        "  input  X -> x  normal (0,-1)",
        "  output Y <- x  normal (0,1)",
        "Outputs:",
        *(f"  Y[{i}] = {i + 1}" for i in range(4)),
        "Schedule: free",
        "Schedule legality: LEGAL  edges=4  minSlack(tau.theta)=1",
        "Memory cardinality: peakLiveValues=4  latency=2  work=8",
        "  per-variable peak live: x=4",
        "OK",
    ]


@pytest.mark.parametrize("flags", [["--schedule", "linear"], ["--tau", "-1,1"], ["--tau=[1, 1]"]])
def test_a_linear_schedule(flags):
    run = sure_run(COPY, "--quiet", *flags)
    assert "peakLiveValues=2  latency=5  work=8" in run.out
    assert "Y[0]" not in run.out


def test_an_illegal_schedule_fails_says_why_and_writes_nothing(tmp_path):
    run = sure_run(COPY, "--tau", "1,-1", "--output", tmp_path / "y.npz", "--view", tmp_path / "y.html")
    assert run.status == 1
    assert re.search(
        r"Schedule legality: ILLEGAL  \(flux\).*\n.*copy.sure:\d+.*\n.*is legal.*\nFAILED\n$", run.out
    )
    assert list(tmp_path.iterdir()) == []
    assert sure_run(COPY, "--tau", "1,-1", "--json").json["outputs"] == {"Y": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        (["--tau", "1"], {"verdict": "dependence"}),
        (["--tau", "1", "--timing", "cell"], {"verdict": "legal", "minSlack": 0, "latency": 3}),
        (["--tau", "-1", "--timing", "cell"], {"verdict": "flux"}),
        (["--tau", "-1", "--timing", "cell", "--no-flux"], {"verdict": "dependence"}),
        (["--schedule", "auto"], {"tau": [1], "offsets": {"y": 1}, "latency": 4, "peakLiveValues": 2}),
    ],
)
def test_rules_of_timing(program, flags, wanted):
    schedule = sure_run(program(SAME_POINT), "--json", *flags).json["schedule"]
    assert {key: schedule[key] for key in wanted} == wanted


def test_time_of_several_dimensions(program):
    snake = """N = 3; system ((i,j) | 0 <= i,j < N) {
        x(i,j | j = 0) = y(i-1,0);  x(i,j | j > 0) = x(i,j-1) + 1;
        y(i,j | j = N-1) = x(i,j);  y(i,j | j < N-1) = y(i,j+1) + 1; }
        input ((i,j) | i = -1, 0 <= j < N) : y(i,j) = 0;
        output Y[N] ((i,j) | 0 <= i < N, j = 0) : Y[i] = y(i,j);"""
    run = sure_run(program(snake), "--schedule", "auto")
    assert "Schedule: multidimensional\n  time of x: (" in run.out
    assert "peakLiveValues=2  latency=18  work=18" in run.out


def test_figures_past_the_limit_are_named_and_the_outputs_still_come(monkeypatch):
    monkeypatch.setattr(limits, "FIGURE_VALUES", 7)
    run = sure_run(COPY, "--tau", "1,1")
    assert run.status == 0
    assert "Y[3] = 4" in run.out
    assert "latency=5\nFigures left out (the limit is 7 values): edges, peakLiveValues, work" in run.out
    schedule = sure_run(COPY, "--json").json["schedule"]
    assert schedule["work"] is None
    assert set(FIGURES) < set(schedule["omitted"])


def test_inf_and_nan_give_a_warning_and_valid_json(program):
    text = """system ((i) | 0 <= i < 4) { y(i) = (i - 1) / (i * (i - 1) * (i - 2)); }
        output Y[4] region ((i) | 0 <= i < 4) : Y[i] = y(i) * 3;"""
    run = sure_run(program(text), "--json")
    assert (run.status, run.json["outputs"]) == (0, {"Y": ["-Infinity", "NaN", "Infinity", 1]})
    assert re.search(r"program.sure:2:\d+: warning: inf or NaN .* Y\[0\] is -inf, and 2 more", run.err)


def test_several_systems(program, tmp_path):
    path = program(TWO_SYSTEMS)
    report = sure_run(path, "--json", "--emit-rdg", tmp_path / "graph.json").json
    assert report["outputs"] == {"S": [5]}
    assert [(s["name"], s["input_normals"], s["schedule"]["latency"]) for s in report["systems"]] == [
        ("square", [], 1),
        ("total", [None, [-1]], 3),
    ]
    graph = json.loads((tmp_path / "graph.json").read_text())
    assert [len(system["arcs"]) for system in graph["systems"]] == [0, 2]
    text = sure_run(path).out
    assert "  input  T -> t  region\n  input  (const) -> s  normal (-1)\n" in text
    assert text.count("Memory cardinality") == 2


def test_symbolic_sizes_give_formulas():
    run = sure_run(MATMUL, "--symbolic", "M,N,K", "-D", "M=5", "--random", 0, "--tau", "1,1,1", "--json")
    sizes, schedule = run.json["sizes"], run.json["schedule"]
    assert np.shape(run.json["outputs"]["C"]) == (5, sizes["N"])
    assert {name: eval(formula, sizes) for name, formula in schedule["formulas"].items()} == {
        "latency": schedule["latency"],
        "work": schedule["work"],
    }


def test_mlir_input(tmp_path):
    path = tmp_path / "copy.mlir"
    assert opt.main([str(COPY), "-o", str(path)]) == 0
    assert sure_run(path, "--schedule", "linear") == sure_run(COPY, "--schedule", "linear")
    assert opt.main([str(COPY), "--symbolic", "N", "--forward-flows", "-o", str(path)]) == 0
    assert "Y[3] = 4" in sure_run(path, "-D", "N=4").out
    assert "lean form has no schedule" in sure_run(path, "-D", "N=4", "--tau", "1,1").err
    assert "-D sets N" in sure_run(path).err


def test_the_schedule_export():
    export = sure_run(COPY, "--tau", "-1,2", "--emit-schedule", "-").json
    points = [{"p": [i, j], "t": 2 * j - i} for i in range(4) for j in range(2)]
    assert export == {
        "operator": "copy",
        "rank": 2,
        "indexNames": ["i", "j"],
        "schedule": {"kind": "linear", "tau": [-1, 2]},
        "bounds": {"lo": [0, 0], "hi": [3, 1]},
        "latency": 6,
        "variables": [
            {"name": "x", "taps": [{"source": "x", "A": [[1, 0], [0, 1]], "b": [0, -1]}], "points": points}
        ],
    }


def test_the_graph_export(program):
    text = """N = 3; system ((i,j) | 0 <= i,j < N) {
        x(i,j) = i; y(i,j | i > 0) = x(i-1,j) + x(j,N-1) + x(i div 2,j); }
        output Y[N] ((i,j) | 0 <= j < N, i = N-1) : Y[j] = y(i,j);"""
    export = sure_run(program(text), "--emit-rdg", "-").json
    assert (export["kind"], export["variables"]) == ("SARE", ["x", "y"])
    ends = {"from": "x", "to": "y"}
    assert export["arcs"] == [
        ends | {"kind": "uniform", "theta": [1, 0], "map": {"A": [[1, 0], [0, 1]], "b": [-1, 0]}},
        ends | {"kind": "affine", "map": {"A": [[0, 1], [0, 0]], "b": [0, 2]}},
        ends | {"kind": "affine", "map": {"A": None, "b": None, "indices": ["i div 2", "j"]}},
    ]
    assert sure_run(COPY, "--emit-rdg", "-").json["kind"] == "SURE"


def test_a_view_that_is_too_large_is_refused_with_sizes_that_do(tmp_path):
    flags = [
        MATMUL,
        "-D",
        "M=100000",
        "-D",
        "N=3",
        "-D",
        "K=500",
        "--random",
        0,
        "--view",
        tmp_path / "v.html",
    ]
    run = sure_run(*flags)
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    advice = run.err.partition("hint: use ")[2].split()
    assert advice[::2] == ["-D", "-D"]
    assert sure_run(*flags, *advice).status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one file"),
        ([COPY, "--sure", COPY], "give one file"),
        (["absent.sure"], "cannot read 'absent.sure'"),
        ([COPY, "--tau", "1,x"], "expected integers and commas"),
        ([COPY, "--tau", "1"], "tau needs 2 entries"),
        ([COPY, "--tau", "1,1", "--schedule", "auto"], "cannot be given one"),
        ([COPY, "--threads", "0"], "at least 1"),
        ([COPY, "--qui"], "unrecognized"),
        ([COPY, "-D", "M=1"], "no parameter 'M'"),
        ([COPY, "-D", "N=5"], "X[5] needs 5 values, but its data has 4"),
        ([COPY, "--output", EXAMPLES / "absent" / "y.npz"], "cannot write"),
        ([COPY, "--output", "-", "--view", "-"], "each need a file of their own"),
        (["absent.sure", "--view", "./absent.sure"], "would overwrite the program"),
        ([EXAMPLES / "dtw.sure", "--schedule", "linear", "--projection", "1,0"], "needs a tau"),
        ([COPY, "--projection", "0,1", "--projection", "1,0"], "--projection: is given twice"),
        ([COPY, "--tau", "1,1", "--tau", "1,2"], "--tau: is given twice"),
        ([COPY, "--explain", "--output", "y.npz"], "--explain runs nothing"),
        (["matmull"], "did you mean 'matmul'?"),
    ],
)
def test_a_bad_call(arguments, message):
    run = sure_run(*arguments)
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def test_one_file_that_cannot_be_written_leaves_none(tmp_path):
    run = sure_run(COPY, "--output", tmp_path / "y.npz", "--emit-rdg", tmp_path / "absent" / "graph.json")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])


def test_a_bad_file(program):
    run = sure_run(program(SAME_POINT.replace("x(i-1)", "x(i-2)")))
    assert (run.status, run.out) == (2, "")
    assert re.search(r"program.sure:2:\d+: error: .*\n  system", run.err)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interrupt", "status"), [(False, 141), (True, -signal.SIGINT)], ids=["closed pipe", "ctrl-c"]
)
def test_a_run_that_is_cut_short_ends_quietly(interrupt, status):
    # A test runner in the background may have been started with SIGINT ignored.
    script = """import signal, sys; from sure_ir.tools.run import main
signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"""
    command = [sys.executable, "-c", script, COPY, "-D", "N=100000", "--random=0", "--backend=reference"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if interrupt:
            process.send_signal(signal.SIGINT)
            assert not process.stdout.read().endswith(b"OK\n")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def test_without_a_tau_the_linear_schedule_is_the_free_one(program):
    run = sure_run(program(SAME_POINT), "--schedule", "linear")
    assert (run.status, run.out) == (0, sure_run(program(SAME_POINT)).out)
    assert "declares no tau" in run.err


def test_an_illegal_schedule_is_exported_too(tmp_path):
    run = sure_run(COPY, "--tau", "1,-1", "--emit-schedule", tmp_path / "s.json")
    assert (run.status, "ILLEGAL" in run.out) == (1, True)
    export = json.loads((tmp_path / "s.json").read_text())
    assert export["variables"][0]["points"] == [{"p": [i, j], "t": i - j} for i in range(4) for j in range(2)]
    assert export["latency"] == 5


def test_the_catalogue_is_listed_and_runs_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [line.split()[0] for line in sure_run("--list").out.splitlines()[1:]]
    short = sorted(f"short/{path.stem}" for path in EXAMPLES.glob("short/*.sure"))
    assert names == sorted(path.stem for path in EXAMPLES.glob("*.sure")) + short
    assert sure_run("short/matmul") == sure_run(EXAMPLES / "short" / "matmul.sure")
    assert sure_run("matmul") == sure_run(MATMUL)
    (tmp_path / "matmul").write_text(SAME_POINT)
    assert sure_run("matmul", "--json").json["outputs"] == {"Y": [3]}
