"""einsum against NumPy's."""

import ml_dtypes
import numpy as np
import pytest

import sure_ir
from sure_ir.analysis.uniformity import uniformity
from sure_ir.ops import einsum, einsum_program

CASES = {
    "ik,kj->ij": [(3, 4), (4, 5)],
    "bqd, bkd -> bqk": [(2, 3, 4), (2, 5, 4)],
    "ba,Ba": [(2, 3), (4, 3)],
    "ii": [(4, 4)],
    "iji->ji": [(3, 2, 3)],
    "ijk->": [(2, 3, 4)],
    "i,j": [(3,), (4,)],
    ",i->i": [(), (3,)],
    "": [()],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...,i->...": [(3, 2, 2), (1,)],
    "ab,bc,cd,d->a": [(2, 3), (3, 4), (4, 5), (5,)],
    "i,i,i": [(4,), (4,), (4,)],
    "abcd,cdef->abef": [(2, 3, 2, 4), (2, 4, 3, 1)],
    "ij,jk->ki": [(3, 0), (0, 2)],
}


def operands(shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.integers(-4, 5, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("subscripts", CASES)
def test_values(subscripts):
    arrays = operands(CASES[subscripts])
    np.testing.assert_array_equal(
        einsum(subscripts, *arrays, backend="reference"), np.einsum(subscripts, *arrays), strict=True
    )


@pytest.mark.parametrize("how", [{"backend": "nki-sim"}, {"threads": 1, "fast_math": True}])
@pytest.mark.parametrize("subscripts", ["bqd, bkd -> bqk", "ab,bc,cd,d->a", ",i->i"])
def test_back_ends(subscripts, how):
    arrays = operands(CASES[subscripts])
    np.testing.assert_array_equal(
        einsum(subscripts, *arrays, **how), np.einsum(subscripts, *arrays), strict=True
    )


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (np.int32,) * 3,
        (np.float32, np.float64, np.float64),
        (np.float16, ml_dtypes.bfloat16, np.float32),
        (np.int32, np.float16, np.float16),
    ],
)
def test_element_types(left, right, result):
    a, b = operands([(5,), (5,)])
    got = einsum("i,i,", a.astype(left), b.astype(right), 3, backend="reference")
    np.testing.assert_array_equal(got, np.array(3 * a @ b, result), strict=True)


def test_a_16_bit_sum_is_rounded_once():
    ones = np.ones(1000, ml_dtypes.bfloat16)
    assert einsum("i,i", ones, ones) == 1000


def test_a_chain_of_matrices_is_multiplied_in_pairs():
    systems = einsum_program("ab,bc,cd->ad", (64, 64), (64, 64), (64, 2)).function.systems
    assert [[tensor.name for tensor in system.inputs] for system in systems] == [["B", "C"], ["A", "T3"]]
    assert {uniformity(system) for system in systems} == {"uniform"}


def test_symbolic_sizes():
    kernel = einsum_program("ijk,jk->i", ("i", "N", "K"), ("N", "K")).compile("reference")
    for shape in [(1, 1, 1), (3, 4, 5)]:
        a, b = operands([shape, shape[1:]])
        np.testing.assert_array_equal(kernel(A=a, B=b)["Y"], np.einsum("ijk,jk->i", a, b))


def test_a_repeated_call_compiles_nothing(monkeypatch):
    a, b = operands(CASES["ik,kj->ij"])
    einsum("ik,kj->ij", a, b)
    monkeypatch.delattr(sure_ir.Program, "compile")
    np.testing.assert_array_equal(einsum("ik,kj->ij", 2 * a, b), 2 * a @ b)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "are for 2 operands, but the call gives 1"),
        ("ij", [(2, 3, 4)], "operand 0 has 3 dimensions, but its subscripts are 'ij'"),
        ("ij,jk", [(2, 3), (4, 5)], "'j' has the extent 3 in operand 0, but 4 in operand 1"),
        ("ii", [(2, 1)], "'i' has the extents 2 and 1 in operand 0"),
        ("...,...", [(2,), (3,)], "an axis of '...' has the extent 2"),
        ("i->j", [(2,)], "'j', which no operand has"),
        ("i->ii", [(2,)], "'i' more than once"),
        ("...i->i", [(2, 2)], "lacks the '...'"),
        ("i1", [(2, 2)], "cannot read the subscripts 'i1'"),
        ("i->i->i", [(2,)], "cannot read the subscripts 'i->i'"),
        (None, [(2,)], "must be a str"),
    ],
)
def test_bad_subscripts(subscripts, shapes, message):
    with pytest.raises(sure_ir.SureError, match=message):
        einsum(subscripts, *operands(shapes))


@pytest.mark.parametrize(
    ("left", "right"), [("i1", "u1"), ("i1", "i1"), ("i8", "i4"), ("?", "?"), ("i2", "f4")]
)
def test_integers_give_what_numpy_gives(left, right):
    a, b = (np.array([[100, 0, 7], [0, 0, 90]]).astype(dtype) for dtype in (left, right))
    np.testing.assert_array_equal(einsum("ik,jk->ij", a, b), np.einsum("ik,jk->ij", a, b), strict=True)


def test_bad_arguments():
    with pytest.raises(sure_ir.SureError, match="operand 0 is an array of uint32"):
        einsum("i", np.arange(3, dtype=np.uint32))
    with pytest.raises(sure_ir.SureError, match="unknown backend"):
        einsum("i", np.ones(3), backend="gpu")
    with pytest.raises(sure_ir.SureError, match="shape 0"):
        einsum_program("i", (-1,))
    with pytest.raises(sure_ir.SureError, match="dtype"):
        einsum_program("i", (1,), dtype="f8")
