"""The arrays that sure-run reads and writes, and --check, --time and --estimate."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from support import EXAMPLES
from support.run import sure_run
from sure_ir.driver import backends
from sure_ir.driver.loading import exact_signature
from sure_ir.tools.run_results import compare

COPY, MATMUL = EXAMPLES / "copy.sure", EXAMPLES / "matmul.sure"
SIZES = ["-D", "M=2", "-D", "K=3", "-D", "N=4"]
A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.asfortranarray(A).astype(">f4"))
    np.save("b=1.npy", B.astype(np.int64))
    np.savez("all.npz", A=A, B=B)


@pytest.mark.parametrize(
    "flags",
    [
        [*SIZES, "--input", "all.npz"],
        [*SIZES, "--input", "A=a.npy", "--input", "B=b=1.npy", "--random", 1],
        [*SIZES, "--input", "A=all.npz", "--input", "B=all.npz"],
        ["--symbolic", "M,N,K", "--input", "all.npz"],
    ],
)
def test_inputs_from_files(flags):
    assert sure_run(MATMUL, *flags, "--output", "out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["C"], A @ B, strict=True)


def test_random_inputs_follow_the_seed_and_replace_the_data():
    first, again, other = (sure_run(COPY, "--random", seed, "--json").json["outputs"] for seed in (1, 1, 2))
    assert first == again != other


def test_bf16_goes_round_unchanged():
    x = np.array([1.5, -0.0, 3e38, 1e-40]).astype(ml_dtypes.bfloat16)
    np.save("x.npy", x)
    assert sure_run(COPY, "--dtype", "bf16", "--input", "x.npy", "--output", "y.npy").status == 0
    assert sure_run(COPY, "--dtype", "bf16", "--input", "X=y.npy", "--output", "z.npz").status == 0
    assert np.load("z.npz")["Y"].tobytes() == x.astype(np.float32).tobytes()


def test_values_print_as_briefly_as_their_type_allows():
    np.save("x.npy", [0.1, -0.0, 1e30, 10])
    lines = sure_run(COPY, "--dtype", "f32", "--input", "x.npy").out
    assert "  Y[0] = 0.1\n  Y[1] = -0\n  Y[2] = 1e+30\n  Y[3] = 10\n" in lines


def test_tensors_may_have_the_names_of_keyword_arguments(tmp_path):
    (tmp_path / "names.sure").write_text(COPY.read_text().replace("X", "out").replace("Y", "file"))
    assert sure_run("names.sure", "--output", "o.npz").status == 0
    assert np.load("o.npz")["file"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("array", "flags", "message"),
    [
        (np.zeros(5), [], "must have shape (4,), but it has shape (5,)"),
        (np.zeros(4, complex), [], "needs real numbers"),
        (np.array([1, 2, 3, 4], object), [], "pickled objects are never loaded"),
        (np.array([1, 2.5, 3, 4]), ["--dtype", "i32"], "holds 2.5"),
        (np.array([1, 2**31, 3, 4]), ["--dtype", "i32"], "holds 2147483648"),
        (np.zeros(4), ["--input", "x=a.npy"], "did you mean 'X'?"),
        (np.zeros(4), ["--input", "all.npz"], "no array in 'all.npz' has the name of an input"),
        (np.zeros(4), ["--input", "X=absent.npy"], "cannot read 'absent.npy'"),
        (np.zeros(4), ["--input", f"X={COPY}"], "not a complete .npy or .npz file"),
    ],
)
def test_a_bad_input_leaves_the_output_as_it_was(tmp_path, array, flags, message):
    np.save("x.npy", array)
    (tmp_path / "out.npz").write_text("earlier")
    run = sure_run(COPY, "--input", "X=x.npy", *flags, "--output", "out.npz")
    assert (run.status, (tmp_path / "out.npz").read_text()) == (2, "earlier")
    assert message in run.err


def test_check_and_time():
    flags = [MATMUL, "-D", "K=40", "--dtype", "f32", "--random", 0, "--check", "--threads", 2]
    assert "reference back end: the same bits\nOK" in sure_run(*flags, backend="native").out
    report = sure_run(*flags, "--fast-math", "--time", "--json", backend="native").json
    assert (report["check"]["tolerance"], report["check"]["mismatch"]) == (1e-4, None)
    assert report["time"]["runs"] >= 1


def test_check_notices_a_wrong_back_end(monkeypatch, tmp_path):
    def ones(key, function, *options):
        return exact_signature(function()), lambda call: call.outputs["Y"].fill(1)

    monkeypatch.setattr(backends, "native", ones)
    run = sure_run(COPY, "--check", "--output", "y.npz", backend="native")
    assert (run.status, (tmp_path / "y.npz").exists()) == (1, False)
    assert run.out.endswith("MISMATCH  Y[1] is 1, not 2 (3 of 4 elements differ)\nFAILED\n")


@pytest.mark.parametrize(
    ("got", "want", "tolerance", "agree"),
    [
        ([np.nan, np.inf], [-np.nan, np.inf], 0, True),
        ([0.0], [-0.0], 0, False),
        ([100, 0.001], [100, 0], 1e-4, True),
        ([100, 0.1], [100, 0], 1e-4, False),
        ([np.nan], [1.0], 1e-4, False),
        ([1.0], [np.inf], 1e-4, False),
    ],
)
def test_what_counts_as_agreement(got, want, tolerance, agree):
    assert (
        compare({"Y": np.array(got)}, {"Y": np.array(want)}, "reference", tolerance).mismatch is None
    ) == agree


def test_an_estimate_needs_no_data_and_the_simulator_passes_the_check():
    flags = [MATMUL, "-D", "M=32", "-D", "N=16", "-D", "K=8", "--dtype", "f32", "--quiet"]
    run = sure_run(*flags, "--estimate", "trn2", "--json")
    assert run.json["estimate"]["hbm_bytes"] == 4 * (32 * 8 + 8 * 16 + 32 * 16)
    assert "was not run" in run.err
    assert sure_run(*flags, "--random", 0, "--check", backend="nki-sim").status == 0


@pytest.mark.parametrize("flags", [[], ["--random", 1]])
def test_a_mistyped_key_is_refused_and_not_made_up_for(flags):
    np.savez("typo.npz", A=A, b=B)
    run = sure_run(MATMUL, *SIZES, "--input", "typo.npz", *flags)
    assert (run.status, run.out) == (2, "")
    assert "'b' in 'typo.npz' is not an input, and no --input gives B" in run.err
    assert sure_run(MATMUL, *SIZES, "--input", "typo.npz", "--input", "B=all.npz").status == 0


def test_the_report_says_where_each_input_came_from(tmp_path):
    (tmp_path / "sum.sure").write_text("""system ((i) | 0 <= i < 2) { y(i) = a(i) + b(i); }
        input A[2] region ((i) | 0 <= i < 2) : a(i) = A[i];
        input B[2] region ((i) | 0 <= i < 2) : b(i) = B[i];
        output Y[2] region ((i) | 0 <= i < 2) : Y[i] = y(i);
        data B = 10;""")
    np.savez("a.npz", A=[1, 2])
    run = sure_run("sum.sure", "--input", "a.npz")
    assert "Inputs:\n  A from 'a.npz'\n  B from the program's data\nOutputs:\n  Y[0] = 11\n" in run.out
    assert sure_run("sum.sure", "--input", "a.npz", "--random", 0, "--json").json["inputs"] == {
        "A": {"source": "file", "path": "a.npz"},
        "B": {"source": "random", "path": None},
    }


def test_a_pickled_key_matters_only_if_it_is_an_input():
    np.savez("notes.npz", A=A, B=B, notes={"run": 1})
    run = sure_run(MATMUL, *SIZES, "--input", "notes.npz", "--json")
    assert run.json["outputs"]["C"] == (A @ B).tolist()
    np.savez("pickled.npz", A=A, B=B.astype(object))
    assert "'B' in 'pickled.npz' is not a complete array" in sure_run(MATMUL, "--input", "B=pickled.npz").err


@pytest.mark.parametrize(
    ("name", "load"), [("c.csv", partial(np.loadtxt, delimiter=",")), ("C.NPY", np.load)]
)
def test_the_output_has_the_format_that_its_name_says(name, load):
    np.savez("thirds.npz", A=A / 3, B=np.eye(3, 4))
    assert sure_run(MATMUL, *SIZES, "--input", "thirds.npz", "--output", name).status == 0
    np.testing.assert_array_equal(load(name), A / 3 @ np.eye(3, 4))


def test_random_integers_serve_as_subscripts(tmp_path):
    (tmp_path / "embed.sure").write_text("input i32 Ids[99], T[3]; output Y[99]; Y[n] = T[Ids[n]];")
    assert len(set(sure_run("embed.sure", "--random", 0, "--json").json["outputs"]["Y"])) == 3
