"""Independent points, on vectors: masks, strides, transposition, padding and stores."""

import pytest

from support.cpu import awkward_inputs, lowered


def program(
    source="X[M][N]",
    read="X[i][j]",
    value="x(i,j) + 1",
    result="Y[M][N]",
    write="Y[i][j]",
    cut="",
    M=19,
    N=37,
):
    points = f"((i,j) | 0 <= i < M, 0 <= j < N {cut})"
    return f"""type f32; M = {M}; N = {N};
    system {points} {{ y(i,j) = {value}; }}
    input {source} region {points} : x(i,j) = {read};
    input Z[N] region {points} : z(i,j) = Z[j];
    output {result} region {points} : {write} = y(i,j);"""


LAYOUTS = {
    "plain": {},
    "reversed load": {"read": "X[i][N-1-j]"},
    "reversed store": {"write": "Y[i][N-1-j]"},
    "every second": {"source": "X[M][2*N-1]", "read": "X[i][2*j]"},
    "gathered": {"source": "X[N][3*N-2]", "read": "X[j][3*j]", "value": "x(i,j) / z(i,j) + i"},
    "repeated": {"source": "X[M][(N+1) div 2]", "read": "X[i][j div 2]", "value": "sqrt(x(i,j)) / z(i,j)"},
    "scattered": {"result": "Y[M][2*N]", "write": "Y[i][2*j]", "value": "sqrt(x(i,j)) / z(i,j)", "M": 1},
    "padded": {"source": "X[M][N] fill 7", "read": "X[i+1][j-2]"},
    "padded past a vector": {"source": "X[M][N] fill 7", "read": "X[i][N-j+17]"},
    "padded and strided": {"source": "X[M][N] fill -inf", "read": "X[i][2*j-3]", "value": "x(i,j) / z(i,j)"},
    "triangular": {"cut": ", 2*i >= j - 5"},
    "index values": {"value": "x(i,j) * (3*j - i) + j"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_at_a_ragged_size(name):
    lowered(program(**LAYOUTS[name])).by("vectors").check()


@pytest.mark.parametrize("name", ["every second", "padded", "triangular"])
def test_a_layout_at_any_size(name):
    kernel = lowered(program(**LAYOUTS[name]), "M N").by("vectors", "masks", "threads")
    for rows, columns in [(1, 1), (1, 16), (2, 15), (5, 17), (70, 131)]:
        kernel.check(M=rows, N=columns)


def test_a_transposition_turns_blocks_in_registers():
    lowered(program("X[N][M]", "X[j][i]", M=35, N=45)).by("transposed").check()


@pytest.mark.parametrize("rows", [16, 34])
def test_a_padded_transposition_reads_no_row_of_padding(rows):
    lowered(program("X[N][M-2] fill 0", "X[j][i-1]", M=rows, N=64)).by("vectors").check()


@pytest.mark.parametrize(
    ("source", "result"), [("bf16", "f16"), ("f16", "bf16"), ("i32", "f64"), ("f64", "i32")]
)
def test_elements_are_converted_on_vectors(source, result):
    text = program(f"{source} X[M][N]", value="x(i,j) * z(i,j) * 1e9", result=f"{result} Y[M][N]")
    lowered(text.replace("1e9", "1e9" if result == "i32" else "3")).by("vectors", "masks").check()


def test_integers_wrap():
    lowered(program(value="x(i,j) * 1000000007 * z(i,j) - j"), dtype="i32").by("vectors").check()


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_nan_infinity_and_negative_zero_pass_through(dtype):
    outputs = "".join(
        f"output {name}[M][N] region ((i,j) | 0 <= i < M, 0 <= j < N) : {name}[i][j] = {value};"
        for name, value in [("Low", "min(x(i,j), z(i,j))"), ("High", "max(x(i,j), z(i,j))")]
    )
    kernel = lowered(program(value="select(x(i,j), -z(i,j), ge(z(i,j), x(i,j)))") + outputs, dtype=dtype)
    kernel.by("vectors").check(awkward_inputs(kernel.function, 0.7))


@pytest.mark.parametrize("fast_math", [False, True])
def test_functions_of_the_library(fast_math):
    value = "exp(x(i,j)) + tanh(z(i,j)) * erf(x(i,j)) - log(abs(x(i,j))) + rsqrt(1 + abs(z(i,j)))"
    lowered(program(value=value), fast_math=fast_math).by(*["vectors"] * fast_math).check(tolerance=1e-5)


def test_a_large_result_bypasses_the_cache():
    lowered(program(M=3, N=1001), streamed_bytes=2**10, task_cycles=20).by(
        "aligned", "streams", "threads"
    ).check()


def test_a_row_that_is_one_short_of_whole_vectors_keeps_its_tail():
    text = """type f32; N = 1;
    system ((i,k) | 0 <= i < 16*N - 1, 0 <= k < 9) { s(i,k) = s(i,k-1) + x(i,k); }
    input X[9][16*N - 1] region ((i,k) | 0 <= i < 16*N - 1, 0 <= k < 9) : x(i,k) = X[k][i];
    input ((i,k) | 0 <= i < 16*N - 1, k = -1) : s(i,k) = 0;
    output Y[16*N - 1] ((i,k) | 0 <= i < 16*N - 1, k = 8) : Y[i] = s(i,k);"""
    kernel = lowered(text, "N").by("vectors")
    kernel.check(N=1)
    kernel.check(N=3)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_matrix_of_many_blocks_takes_little_code(rows):
    columns = 12 // rows
    points = f"((i,j) | 0 <= i < {20 * rows}, 0 <= j < {20 * columns})"
    text = f"type f32; system {points} {{ y(i,j) = x(i,j) + 1; }}"
    for block in (1, 10, 3, 8, 5, 7, 2, 9, 4, 6, 0, 11):
        i, j = f"i - {20 * (block // columns)}", f"j - {20 * (block % columns)}"
        face = f"((i,j) | {i} >= 0, {i} < 20, {j} >= 0, {j} < 20)"
        text += f"input X{block}[20][20] region {face} : x(i,j) = X{block}[{i}][{j}];"
    kernel = lowered(f"{text} output Y[{20 * rows}][{20 * columns}] region {points} : Y[i][j] = y(i,j);")
    assert sum(1 for _ in kernel.op.walk()) < 5000
    kernel.check()
