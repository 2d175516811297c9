"""What each instruction and view computes, against NumPy or a plain loop."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from support.kernels import in_each_simulator, kernel_text, run_kernel

BF16 = ml_dtypes.bfloat16
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((2, 32, 24)).astype(np.float32)
ROWS, COLUMNS = np.indices(X.shape)
LOWEST = np.finfo(np.float32).min
TILES = "a = nl.load(x); b = nl.load(y); d = nl.ndarray(a.shape, nl.float32); r = sbuf(32, 1)\n"


def on_tiles(run, body, target="trn2"):
    """`a` and `b` hold X and Y; `d` is as large and unwritten; `r` is a column."""
    return run(kernel_text(TILES + body, "x, y"), "kernel", X, Y, target=target)


def assert_close(got, expected):
    np.testing.assert_allclose(got, np.reshape(expected, got.shape), rtol=2e-5, atol=2e-5)


def scanned(step, state):
    return np.stack([state := step(state, j) for j in range(X.shape[1])], axis=1)


INTO_D = {
    "nisa.tensor_tensor(d, a, b, nl.subtract)": X - Y,
    "nisa.tensor_tensor(d, a, b, nl.less)": X < Y,
    "nisa.tensor_tensor(d, nl.abs(a), b, nl.power)": np.abs(X) ** Y,
    "nisa.tensor_tensor(d, a, b[:, 2:3].broadcast(1, 24), nl.minimum)": np.minimum(X, Y[:, 2:3]),
    "nisa.tensor_scalar(d, a, nl.subtract, 2.0, True, nl.multiply, b[:, 1])": (2 - X) * Y[:, 1:2],
    "nisa.tensor_scalar(d, a, nl.abs, None, op1=nl.subtract, operand1=1.0, reverse1=True)": 1 - np.abs(X),
    "nisa.scalar_tensor_tensor(d, a, nl.add, b[:, -1], nl.subtract, b, reverse1=True)": Y - (X + Y[:, -1:]),
    "nisa.activation(d, nl.exp, a, bias=b[:, 0], scale=0.5)": np.exp(X / 2 + Y[:, :1]),
    "nisa.reciprocal(d, a)": 1 / X,
    "nisa.memset(d, 1.5)": np.full(X.shape, 1.5),
    "nisa.iota(d, [[10, 4], [-1, 6]], 3, 100)": 3 + 100 * ROWS + 10 * (COLUMNS // 6) - COLUMNS % 6,
    "nisa.affine_select(d, [[-1, 24]], 1, a, -5.0, nl.greater_equal, 2)": np.where(
        COLUMNS <= ROWS + 2, X, -5
    ),
    "nisa.memset(d, 7); nisa.tensor_copy_predicated(d, a, nl.less(b, 0, nl.uint8))": np.where(Y < 0, X, 7),
    "d = a; nisa.tensor_copy_predicated(d, 2.0, nl.less(b, 0, nl.uint8), True)": np.where(Y < 0, X, 2),
    "nisa.select_reduce(d, nl.less(b, 0, nl.uint8), a, b[:, 0])": np.where(Y < 0, X, Y[:, :1]),
    "nisa.iota(r, [[0, 1]], 0, 1); "
    "nisa.range_select(d, a, nl.greater_equal, nl.less, r, nl.add(r, 3), range_start=1)": np.where(
        (COLUMNS + 1 >= ROWS) & (COLUMNS + 1 < ROWS + 3), X, LOWEST
    ),
    "d = b; nisa.nc_stream_shuffle(d, a, [255] + [3] * 31)": np.where(ROWS == 0, Y, X[3]),
    "nisa.tensor_tensor_scan(d, a, b, b[:, 5], nl.multiply, nl.add)": scanned(
        lambda s, j: X[:, j] * s + Y[:, j], Y[:, 5]
    ),
    "nisa.tensor_tensor_scan(d, a, b, 1.0, nl.subtract, nl.maximum, reverse0=True)": scanned(
        lambda s, j: np.maximum(s - X[:, j], Y[:, j]), 1
    ),
    "nisa.tensor_scalar_cumulative(d[:, :9], a[:, :9], nl.multiply, nl.add, 2.0); "
    "nisa.tensor_scalar_cumulative(d[:, 9:], a[:, 9:], nl.multiply, nl.add, 2.0, "
    "reduce_cmd=nisa.reduce_cmd.reduce)": (2 * X).cumsum(1),
    "nisa.tensor_scalar_cumulative(d, a, nl.add, nl.subtract, 0.0, 4.0, "
    "nisa.reduce_cmd.load_reduce)": scanned(lambda s, j: X[:, j] - s, 4),
    "nisa.dma_compute(d, [x, y, a], nl.add)": 2 * X + Y,
    "i = nl.ndarray((32, 24), nl.uint32); nisa.iota(i, [[-1, 24]], 23); nisa.nc_n_gather(d, a, i)": X[
        :, ::-1
    ],
    "d = sbuf(32, 4); nisa.tensor_reduce(d, nl.add, a.reshape((32, 4, 3, 2)), (2, 3))": X.reshape(-1, 6).sum(
        1
    ),
    "d = r; nisa.tensor_reduce(d, nl.maximum, a, 1, negate=True)": -X.max(1),
    "d = sbuf(1, 24); nisa.tensor_partition_reduce(d, nl.add, a)": X.sum(0),
    "d = sbuf(1, 24); nisa.tensor_partition_reduce(d, nl.average, a)": X.mean(0),
    "nisa.activation_reduce(d, nl.square, a, nl.add, r); d = r": np.square(X).sum(1),
    "nisa.activation(d, nl.copy, a, reduce_op=nl.add, reduce_cmd=nisa.reduce_cmd.reset_reduce); "
    "nisa.activation(d, nl.copy, b); "
    "nisa.activation(d, nl.abs, b, None, 1.0, nl.add, r, nisa.reduce_cmd.reduce); d = r": (X + abs(Y)).sum(1),
    "nisa.select_reduce(d, nl.less(b, 0, nl.uint8), a, -9.0, r, nisa.reduce_cmd.reset_reduce); "
    "d = r": np.where(Y < 0, X, -9).max(1),
    "nisa.tensor_scalar_reduce(d, a, nl.add, 1.0, nl.minimum, r); d = r": X.min(1) + 1,
    "d = sbuf(32, 6); nisa.bn_stats(d, a[:, :7])": np.stack(
        [
            moment
            for half in (X[:, 0:7:2], X[:, 1:7:2])
            for moment in (np.full(32, half.shape[1]), half.mean(1), half.shape[1] * half.var(1))
        ],
        axis=1,
    ),
    "s = sbuf(32, 15); nisa.bn_stats(s[:, :6], a[:, :1]); nisa.bn_stats(s[:, 6:12], a[:, 1:]); "
    "d = sbuf(32, 2); nisa.bn_aggr(d, s)": np.stack([X.mean(1), X.var(1)], axis=1),
    "d = sbuf(32, 8); nisa.max8(d, a)": np.sort(X)[:, :-9:-1],
    "v = sbuf(32, 8); nisa.max8(v, a); d = nl.ndarray((32, 8), nl.uint16); nisa.nc_find_index8(d, a, v)": (
        np.argsort(-X)[:, :8]
    ),
    "nisa.nc_match_replace8(d, a, a[:, 4:12], 9.0)": np.where((COLUMNS >= 4) & (COLUMNS < 12), 9, X),
    "d = psum(24, 32); nisa.nc_transpose(d, a, nisa.engine.tensor)": X.T,
    "d = sbuf(24, 32); nisa.nc_transpose(d, a, nisa.engine.vector)": X.T,
    "d = sbuf(24, 32); nisa.dma_transpose(d, x)": X.T,
    "d = sbuf(6, 4, 32); nisa.dma_transpose(d, x.reshape((32, 4, 6)))": X.reshape(32, 4, 6).T,
    "d = sbuf(4, 2, 3, 32); nisa.dma_transpose(d, a.reshape((32, 2, 3, 4)))": X.reshape(32, 2, 3, 4).swapaxes(
        0, 3
    ),
    "nisa.dma_copy(d, x.ap([[0, 32], [1, 24]], 48))": np.tile(X[2], (32, 1)),
    "d = sbuf(16, 24); nisa.dma_copy(d, a[1::2])": X[1::2],
    "d = sbuf(64, 24); nisa.tensor_copy(d[32:], a)": np.vstack([0 * X, X]),
    # Products
    "d = psum(24, 24); nisa.nc_matmul(d, a, b); nisa.nc_matmul(d, b, b)": X.T @ Y + Y.T @ Y,
    "d = psum(24, 24); nisa.nc_matmul(d, a, a); nisa.nc_matmul(d, a, b, accumulate=False)": X.T @ Y,
    "d = psum(24, 6); nisa.nc_matmul(d[:, :4], a, b[:, :4]); nisa.nc_matmul(d[:, 2:], a, b[:, :4])": (
        np.pad(X.T @ Y[:, :4], ((0, 0), (0, 2))) + np.pad(X.T @ Y[:, :4], ((0, 0), (2, 0)))
    ),
    "d = psum(24, 4, 2); nisa.nc_matmul(d, a, b.reshape((32, 4, 6))[:, :, 1:5:2])": (
        X.T @ Y.reshape(32, 4, 6)[:, :, 1:5:2].reshape(32, 8)
    ),
    "d = psum(64, 24)[32:56]; nisa.nc_matmul(d, a, b, tile_position=(0, 32), tile_size=(128, 32))": X.T @ Y,
    "i = nl.shared_identity_matrix(32, a.dtype); d = psum(24, 32); "
    "nisa.nc_matmul(d, a, i, is_transpose=True)": X.T,
    # Views
    "d = a[..., nl.ds(3, 5)][4:9, 1::2]": X[4:9, 4:8:2],
    "d = a.reshape_dim(1, (-1, 6)).permute((0, 2, 1)).select(1, 2)": X.reshape(32, 4, 6)[:, :, 2],
    "d = a.rearrange(('p', ('h', 'w')), ('p', 'w', 'h'), {'h': 4})": X.reshape(32, 4, 6).swapaxes(1, 2),
    "d = a.expand_dim(1).squeeze_dim(1).slice(1, 2, 20, 3)": X[:, 2:20:3],
    "d = a.reshape((32, 2, 3, 4))[:, :, :, 1:3].flatten_dims(1, 2)": X.reshape(32, 6, 4)[:, :, 1:3],
    "d = a.ap([[24, 32], [1, 22], [1, 3]])": np.lib.stride_tricks.sliding_window_view(X, 3, 1),
    "d = a.view(nl.uint16)[:, 1::2]": X.view(np.uint16)[:, 1::2],
    "d = x.permute((1, 0))[5]": X[:, 5],
    # Conveniences
    "d = nl.softmax(a)": special.softmax(X, 1),
    "d = nl.divide(nl.var(a, 1), nl.mean(nl.abs(b), [1]))": X.var(1) / abs(Y).mean(1),
    "d = nl.where(nl.greater(a, b), a, nl.floor(b))": np.where(X > Y, X, np.floor(Y)),
    "d = nl.subtract(1.0, nl.broadcast_to(a[0], (32, 24)))": np.tile(1 - X[0], (32, 1)),
    "d = nl.matmul(a, nl.load_transpose2d(y))": X @ Y.T,
    "d = nl.rms_norm(a, b, 1, 24)": X / np.sqrt(np.square(X).mean(1, keepdims=True) + 1e-6) * Y,
}


@in_each_simulator
@pytest.mark.parametrize("body", INTO_D)
def test_instruction(run, body):
    assert_close(on_tiles(run, body + "\nreturn output(d)"), INTO_D[body])


TRN3_ONLY = {
    "nisa.activate2(d, nl.prelu, a, 2.0, 1.0, nl.multiply, nl.subtract, 0.25)": np.maximum(
        2 * X - 1, X / 2 - 0.25
    ),
    "nisa.exponential(d, a, b[:, 0], r, nisa.reduce_cmd.reset_reduce); d = r": np.exp(X - Y[:, :1]).sum(1),
    "nisa.tensor_tensor(d, a, b, nl.abs_max)": np.maximum(abs(X), abs(Y)),
    "d = psum(24, 768); nisa.nc_matmul(d, a, b.expand_dim(1).broadcast(1, 32))": np.tile(X.T @ Y, 32),
}


@in_each_simulator
@pytest.mark.parametrize("body", TRN3_ONLY)
def test_trn3_instruction(run, body):
    assert_close(on_tiles(run, body + "\nreturn output(d)", "trn3"), TRN3_ONLY[body])


def slope(function):
    return lambda x: (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


ACTIVATIONS = {
    **{name: getattr(np, name) for name in ("square", "abs", "sign", "tanh", "exp", "sin", "arctan")},
    "relu": lambda x: x.clip(0),
    "sigmoid": special.expit,
    "softplus": lambda x: np.log1p(np.exp(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "erf": special.erf,
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_apprx_tanh": lambda x: x * special.expit(1.5957691 * x + 0.0713548 * x**3),
    "gelu_apprx_sigmoid": lambda x: x * special.expit(1.702 * x),
}
ACTIVATIONS |= {f"{n}_dx": slope(ACTIVATIONS[n]) for n in ("erf", "silu", "gelu", "gelu_apprx_sigmoid")}
OF_POSITIVES = {"log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "reciprocal": lambda x: 1 / x}


@in_each_simulator
@pytest.mark.parametrize("name", ACTIVATIONS | OF_POSITIVES)
def test_activation(run, name):
    x = np.linspace(0.1 if name in OF_POSITIVES else -1.5, 1.5, 40, dtype=np.float32).reshape(4, 10)
    body = f"d = sbuf(4, 10)\nnisa.activation(d, nl.{name}, nl.load(x))\nreturn output(d)"
    assert_close(run(kernel_text(body), "kernel", x), (ACTIVATIONS | OF_POSITIVES)[name](x.astype(float)))


@in_each_simulator
@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("bfloat16", [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20], [1, 1 + 2**-6, 1 + 2**-7]),
        ("float16", [2049, 2051, 1e6], [2048, 2052, np.inf]),
        ("tfloat32", [2049, 2051, 2**20 + 513], [2048, 2052, 2**20 + 1024]),
        ("float8_e5m2", [9, 11, 0.3], [8, 12, 0.3125]),
        ("int8", [0.5, 1.5, -2.5, 300, -300], [0, 2, -2, 127, -128]),
        ("int32", [3e9, -3e9], [2**31 - 1, -(2**31)]),
    ],
)
def test_results_round_to_nearest_even(run, dtype, values, expected):
    source = kernel_text(f"return output(nl.copy(nl.load(x), nl.{dtype}))")
    assert run(source, "kernel", np.array([values], np.float32)).astype(float).tolist() == [expected]


@in_each_simulator
def test_an_instruction_rounds_once(run):
    body = (
        "t = nl.load(x)\nnisa.tensor_scalar(t, t, nl.add, 256.0, False, nl.subtract, 256.0)\nreturn output(t)"
    )
    got = run(kernel_text(body), "kernel", np.full((1, 1), 0.5, BF16))
    assert got.dtype == BF16 and got.item() == 0.5


@in_each_simulator
@pytest.mark.parametrize(("dtype", "expected"), [("float32", 259), ("bfloat16", 256)])
def test_psum_rounds_at_every_accumulation(run, dtype, expected):
    body = f"""
        t = nl.load(x)
        p = nl.ndarray((1, 1), nl.{dtype}, nl.psum)
        for i in range(4):
            nisa.nc_matmul(p, t[:, 1], t[:, i], accumulate=i > 0)
        return output(p)"""
    assert (
        run(kernel_text(body), "kernel", np.array([[256, 1, 1, 1]], BF16), target="trn3").item() == expected
    )


@in_each_simulator
def test_double_row_contracts_the_pair_axis_too(run):
    x = RANDOM.integers(-3, 4, (16, 2, 8)).astype(ml_dtypes.float8_e5m2)
    body = """
        t, p = nl.load(x), psum(8, 8)
        nisa.nc_matmul(p, t, t, perf_mode=nisa.matmul_perf_mode.double_row)
        return output(p)"""
    flat = x.astype(float).reshape(32, 8)
    assert_close(run(kernel_text(body), "kernel", x), flat.T @ flat)


@in_each_simulator
@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("nisa.tensor_tensor(t, t, t, nl.add)", [2**25 + 2, -4]),
        ("nisa.tensor_tensor(t, t, t, nl.add, nisa.engine.vector)", [2**25, -4]),
        ("nisa.tensor_scalar(t, t, nl.right_shift, 24, False, nl.bitwise_xor, 2)", [3, 253]),
        ("nisa.tensor_scalar(t, t, nl.invert, None)", [-(2**24) - 2, 1]),
        ("u = nl.copy(t); nisa.tensor_reduce(t[:, 0], nl.bitwise_and, u, 1)", [2**24, -2]),
        ("nisa.memset(t[:, 1], 16777219)", [2**24 + 1, 2**24 + 3]),
    ],
)
def test_integers_are_exact_only_where_they_avoid_fp32(run, instruction, expected):
    source = kernel_text(f"t = nl.load(x)\n{instruction}\nreturn output(t)")
    assert run(source, "kernel", np.array([[2**24 + 1, -2]], np.int32)).tolist() == [expected]


@in_each_simulator
@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("x.vector_select(0, rows)", [X[5], 0 * X[0], X[2]]),
        ("x.ap([[24, 3], [1, 24]], vector_offset=rows)", [X[5], 0 * X[0], X[2]]),
        ("x.ap([[24, 3], [1, 24]], scalar_offset=rows[2])", X[2:5]),
        ("x.reshape((8, 4, 24)).select(0, rows[0])[1:]", X[21:24]),
    ],
)
def test_run_time_indices(run, view, expected):
    body = f"""
        rows, d = nl.load(y), sbuf(3, 24)
        nisa.dma_copy(d, {view}, oob_mode=nisa.oob_mode.skip)
        return output(d)"""
    assert_close(run(kernel_text(body, "x, y"), "kernel", X, np.array([[5], [99], [2]], np.int32)), expected)


@in_each_simulator
def test_device_loops(run):
    body = """
        a, total, left = nl.load(x), sbuf(32, 1), nl.load(n)
        count = nisa.register_alloc()
        nisa.register_load(count, left)
        def add_column(i):
            column = a.ap([[24, 32], [1, 1]], scalar_offset=i, indirect_dim=1)
            nisa.tensor_tensor(total, total, column, nl.add)
        def double(_):
            nisa.tensor_scalar(total, total, nl.multiply, 2.0)
            nisa.tensor_scalar(left, left, nl.subtract, 1)
            nisa.register_load(count, left)
            return count
        nl.fori_loop(1, count, add_column, 2)
        nl.while_loop(count, double)
        return output(total)"""
    assert_close(
        run(kernel_text(body, "x, n"), "kernel", X, np.array([[6]], np.int32)), 64 * X[:, 1:6:2].sum(1)
    )


@pytest.mark.parametrize(
    "body",
    [
        "nisa.tensor_copy(d[:, :12], a[:, :12]); d = nl.exp(d)[:, :12]",
        "nisa.tensor_copy(d[:, :12], a[:, :12]); p = psum(24, 24); nisa.nc_matmul(p, b, d); d = p[:, :12]",
        "nisa.tensor_copy(d[:, :12], a[:, :12]); nisa.affine_select(d, [[1, 24]], 0, d, 0.0, nl.less, -12)",
        "nisa.tensor_copy(d[:, :12], a[:, :12]); "
        "nisa.tensor_tensor_scan(b, d, a, 0, nl.add, nl.add); d = b[:, :12]",
        "nisa.activation(d, nl.log, a); d = nl.where(nl.greater(a, 0), d, 0.0)",
        "nisa.memset(d.view(nl.uint16)[:, :8], 0); d = d[:, :4]",
    ],
)
def test_undefined_values_that_are_discarded_do_no_harm(body):
    assert np.isfinite(on_tiles(run_kernel, body + "\nreturn output(d)")).all()


def test_nan_in_the_input_is_a_value_like_any_other():
    x = np.array([[np.nan, np.inf, 4]], np.float32)
    got = run_kernel(kernel_text("return output(nl.add(nl.load(x), 1.0))"), "kernel", x)
    np.testing.assert_array_equal(got, x + 1)
