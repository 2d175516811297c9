"""What the constructs of the base language mean."""

import numpy as np
import pytest

import sure_ir
from support import parse_function
from sure_ir.diagnostics import SureError, SureWarning


def run(text, params=None, **inputs):
    arrays = {name: np.array(values, float) for name, values in inputs.items()}
    outputs = sure_ir.parse(text, params).compile(backend="reference")(arrays)
    return {name: array.tolist() for name, array in outputs.items()}


def value_of(expression, before=""):
    text = f"""{before} system ((i) | 0 <= i < 1) {{ x(i) = {expression}; }}
        output Y[1] ((i) | i = 0) : Y[0] = x(i);"""
    return run(text)["Y"][0]


def points_of(constraints):
    system = parse_function(f"N = 3; system ((i,j) | {constraints}) {{ x(i,j) = 1; }}").systems[0]
    domain = system.specialized().domain
    return {(i, j) for i in range(-6, 7) for j in range(-6, 7) if domain.contains({"i": i, "j": j})}


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3", 9),
        ("10 - 3 - 2", 5),
        ("24 / 4 / 2", 3),
        ("7 / 2", 3.5),
        ("N / 4", 1.5),
        ("2 * -3 - -1", -5),
        ("-(1 - 4)", 3),
        (".5 + 2. + 010", 12.5),
        ("sqrt(16) + abs(-2) + exp(0)", 7),
        ("gt(2, 1) + 10 * gt(1, 1)", 1),
        ("select(-0.5, 1, 2) + select(0, 10, 20)", 21),
        ("select(0/0, 1, 2)", 1),
        ("select(1, 5, 1/0)", 5),
        ("1 / -0", -np.inf),
    ],
)
def test_values(expression, wanted):
    assert value_of(expression, "N = 6;") == wanted


@pytest.mark.parametrize(
    ("constraints", "holds"),
    [
        ("0 <= i,j < N", lambda i, j: 0 <= i < 3 and 0 <= j < 3),
        ("N >= i,j > -2", lambda i, j: -2 < i <= 3 and -2 < j <= 3),
        ("0 <= i, i < N, j == 2*i - 1", lambda i, j: 0 <= i < 3 and j == 2 * i - 1),
        ("0 <= i < N, i <= j, j <= 4", lambda i, j: 0 <= i < 3 and i <= j <= 4),
        ("-2 <= i, j < i, i < N, j >= -N", lambda i, j: -2 <= i < 3 and -3 <= j < i),
        ("0 <= i < N, 1 <= i, j = 0", lambda i, j: 1 <= i < 3 and j == 0),
        ("0 <= i,j < N, 2*(i - j) < -(j*3) + N", lambda i, j: 0 <= i < 3 and 0 <= j < 3 and 2 * i + j < 3),
        (
            "0 <= i < N, max(0, i-1) <= j < min(i+2, N)",
            lambda i, j: 0 <= i < 3 and 0 <= j < 3 and abs(i - j) < 2,
        ),
        ("0 <= i < N, 1 - 2*abs(i - j) > -2", lambda i, j: 0 <= i < 3 and abs(i - j) < 2),
        ("0 <= j <= i < N", lambda i, j: 0 <= j <= i < 3),
        ("0 <= i, j <= i < N, j >= -1", lambda i, j: 0 <= i < 3 and -1 <= j <= i),
    ],
)
def test_constraints(constraints, holds):
    assert points_of(constraints) == {(i, j) for i in range(-6, 7) for j in range(-6, 7) if holds(i, j)}


CORNER = """N = 4; system ((i,j) | 0 <= i,j < N) {{ y(i,j | {}) = 1; }}
    output Y[N][N] region ((i,j) | {}) : Y[i][j] = y(i,j);"""


@pytest.mark.parametrize(
    ("restriction", "region"),
    [
        ("i >= 0", "i < N, 0 <= j, 2 <= i, j < 2"),
        ("i >= 0", "i < N, 0 <= j, 2 <= i,j < 2"),
        ("i >= 0", "i<N,0<=j,1<=i,j<3"),
        ("1 <= i, j < N-1", "1 <= i,j < N-1"),
    ],
)
def test_a_list_that_could_be_two_constraints_is_refused(restriction, region):
    with pytest.raises(SureError, match="has two readings"):
        parse_function(CORNER.format(restriction, region))


def test_both_ways_out_of_an_ambiguous_list_work():
    with pytest.raises(SureError) as caught:
        points_of("i < N, 0 <= j, 1 <= i, j < N-1")
    apart, listed = caught.value.diagnostic.hint.split("'")[1::2]
    assert points_of(f"i < N, 0 <= j, {apart}") == {(1, 0), (1, 1), (2, 0), (2, 1)}
    assert points_of(f"i < N, 0 <= j, {listed}") == {(1, 1)}


@pytest.mark.parametrize(
    ("restriction", "region"),
    [("0 <= i, j < N", "0 <= i, j < N"), ("1 <= i,j < N", "1 <= i, j < N")],
)
def test_a_list_stands_where_the_points_the_bounds_or_the_spaces_settle_it(restriction, region):
    first = int(region[0])
    result = np.array(run(CORNER.format(restriction, region))["Y"])
    assert result.sum() == result[first:, first:].sum() == (4 - first) ** 2


def test_equations_come_in_any_order_and_may_be_restricted():
    text = """system ((i) | 0 <= i < 5) {
            y(i | i >= 3) = y(i-1) * x(i); y(i | i < 3) = y(i-1) + x(i); x(i) = x(i-1) + 1; }
        input ((i) | i = -1) : x(i) = 0;
        input ((i) | i = -1) : y(i) = 0;
        output Y[1] ((i) | i = 4) : Y[0] = y(i);"""
    assert run(text) == {"Y": [(1 + 2 + 3) * 4 * 5]}


def test_faces():
    """A tensor feeds a later face, an output taps an input face, and what no face writes is 0."""
    text = """N = 2;
        system ((i,j) | 0 <= i < N, 0 <= j < 1) { x(i,j) = x(i,j-1) - y(i,j-1); }
        input X[2*N] ((i,j) | 0 <= i < N, j = -1) : x(i,j) = 10 * X[2*i+1];
        input        ((i,j) | 0 <= i < N, j = -1) : y(i,j) = X[2*i];
        output Y[N+1][2] ((i,j) | 0 <= i < N, j = 0) : Y[N-i][1] = x(i,j) + 100 * y(i,j-1);"""
    assert run(text, X=[1, 2, 3, 4]) == {"Y": [[0, 0], [0, 337], [0, 119]]}
    assert run(text, {"N": 1}, X=[1, 2]) == {"Y": [[0, 0], [0, 119]]}


def test_the_last_point_to_write_an_element_wins():
    text = """system ((i,j) | 0 <= i < 3, 0 <= j < 1) { x(i,j) = x(i-1,j) + 1; }
        input ((i,j) | 0 <= j < 1, i = -1) : x(i,j) = 0;
        output Y[1] ((i,j) | 0 <= i < 3, j = 0) : Y[0] = x(i,j);"""
    with pytest.warns(SureWarning, match="last point wins"):
        assert run(text) == {"Y": [3]}


def test_a_tau_without_brackets_is_a_parameter_with_a_warning_if_unused():
    assert value_of("tau", "tau = 3;") == 3
    with pytest.warns(SureWarning, match="a schedule is tau = "):
        value_of("1", "tau = 3;")


def test_min_and_max_of_parameters_follow_the_rules_of_values():
    assert np.isnan(value_of("A", "A = min(1, 0/0);"))
    assert value_of("1 / A", "A = min(0, -0.0);") == -np.inf


def test_tau_and_data():
    text = """system ((i,j) | 0 <= i,j < 2) { x(i,j) = x(i,j+1) + y(i,j+1); y(i,j) = y(i,j+1); }
        tau = [0, -1]; data Y = -1.5;
        input X[2] ((i,j) | 0 <= i < 2, j = 2) : x(i,j) = X[i];
        input Y[2] ((i,j) | 0 <= i < 2, j = 2) : y(i,j) = Y[i];
        data X = { -1, 2.5 };"""
    function = parse_function(text)
    assert function.systems[0].tau == (0, -1)
    assert function.data == {"X": (-1, 2.5), "Y": (-1.5,)}
