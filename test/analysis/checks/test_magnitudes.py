"""An index that would overflow is refused, and one that fits is computed exactly."""

import itertools

import numpy as np
import pytest

import sure_ir

FAR = 2**40 - 1000


def line(value, first=FAR, restriction="", last="FIRST + 40"):
    points = f"((i) | FIRST <= i < {last}{restriction})"
    return f"""FIRST = {first}; N = 40;
        system {points} {{ x(i) = {value}; }}
        output Y[N] region {points} : Y[i - FIRST] = x(i);"""


@pytest.mark.parametrize(
    "text",
    [
        line("(2000000000*i) mod 7"),
        line("(2000000000*i) div 2000000001"),
        line("1", restriction=", (2000000000*i + 1) mod 7 <= 3"),
    ],
)
def test_an_index_past_64_bits_is_refused(text):
    with pytest.raises(sure_ir.SureError, match=r"can pass 2\^62") as caught:
        sure_ir.parse(text)
    assert caught.value.diagnostic.location.line == 2


def test_a_symbolic_size_counts_at_its_largest():
    text = line("(2000000000*i) mod 7", first=0, last="N")
    sure_ir.parse(text)
    with pytest.raises(sure_ir.SureError, match=r"(?s)can pass 2\^62.*-D N="):
        sure_ir.parse(text, symbolic=["N"])


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_an_index_just_within_is_exact(backend):
    outputs = sure_ir.parse(line("(4000001*i) mod 1009")).compile(backend)()
    np.testing.assert_array_equal(outputs["Y"], [4000001 * i % 1009 for i in range(FAR, FAR + 40)])


SLANTED = [
    (2147483601, 310000019, -120000007),
    (-2147483587, 90000049, 410000017),
    (270000011, 2147483579, 330000001),
    (-380000003, -2147483563, 50000017),
    (170000009, -290000021, 2147483549),
    (-70000027, 230000003, -2147483543),
]


def slanted_cube():
    """Its bounds, once an index is eliminated, have factors of more than 64 bits."""
    sides = ", ".join(f"({a})*(i-400) + ({b})*j + ({c})*k + 5800000000 >= 0" for a, b, c in SLANTED)
    return sure_ir.parse(f"""system ((i,j,k) | {sides}) {{ x(i,j,k) = 1; }}
        output Y[9][9][9] region ((i,j,k) | {sides}) : Y[i-396][j+4][k+4] = x(i,j,k);""")


def test_the_reference_lists_points_whose_derived_bounds_are_huge():
    points = np.array(list(itertools.product(range(-4, 5), repeat=3)))
    inside = (points @ np.array(SLANTED).T + 5800000000 >= 0).all(axis=1)
    np.testing.assert_array_equal(slanted_cube().compile("reference")()["Y"].ravel(), inside)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["affine", "scf", "llvm"])
def test_loops_with_such_bounds_are_refused(target):
    with pytest.raises(sure_ir.SureError, match="may not fit in 64 bits") as caught:
        slanted_cube().emit(target)
    assert caught.value.diagnostic.location


@pytest.mark.parametrize("text", [line("(100000000*i + 1) div 1", first=0), line("i")])
def test_trainium_refuses_an_index_past_32_bits(text):
    with pytest.raises(sure_ir.SureError, match="NKI counts in 32 bits"):
        sure_ir.parse(text, dtype="f32").emit("nki")
