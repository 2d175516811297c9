import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.reference.points import TooLarge, list_points

INDICES = ("i", "j", "k")
i, j, k = variables(INDICES)
CUBE = Domain.box((i + 3, j + 3, k + 3), [Affine.of(7)] * 3)

small = st.integers(-3, 3)
linear = st.builds(lambda a, b, c, d: i * a + j * b + k * c + d, small, small, small, small)
divisor = st.integers(2, 4)
forms = st.recursive(
    linear,
    lambda inner: (
        st.builds(lambda a, d, b: a // d + b, inner, divisor, linear)
        | st.builds(lambda a, d, b: a % d + b, inner, divisor, small)
    ),
    max_leaves=2,
)
pieces = st.lists(st.builds(Constraint, forms, st.sampled_from([False, False, True])), max_size=3).map(tuple)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.lists(pieces, max_size=3))
def test_each_point_of_a_union_with_divisions_is_listed_once(union):
    domain = CUBE & Domain(tuple(union))
    cube = itertools.product(range(-3, 4), repeat=3)
    wanted = [list(point) for point in cube if domain.contains(dict(zip(INDICES, point, strict=True)))]
    assert sorted(list_points(INDICES, domain, 10**4).rows()) == wanted


def test_an_index_may_be_bounded_only_through_later_ones():
    diamond = Domain.where(*(Constraint(i * a + j * b + 1) for a in (-1, 1) for b in (-1, 1)))
    assert list_points(("i", "j"), diamond, 10).rows() == [[-1, 0], [0, -1], [0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("start", [-129, -128, 126, 127, 32767, 2**31 - 1, -(2**40)])
def test_narrow_columns_keep_their_values(start):
    assert list_points(("i",), Domain.box([i - start], [Affine.of(2)]), 10).rows() == [[start], [start + 1]]


def test_a_domain_without_indices_has_one_point_or_none():
    assert list_points((), Domain(), 10).rows() == [[]]
    assert list_points((), Domain(((), ())), 10).count == 1
    assert list_points((), Domain.where(Constraint(Affine.of(-1))), 10).count == 0


def test_an_unbounded_index_is_named():
    with pytest.raises(SureError, match="nothing bounds 'i' from above"):
        list_points(("i",), Domain.where(Constraint(i)), 10)


def test_the_limit_is_exact():
    assert list_points(INDICES, CUBE, 343).count == 343
    with pytest.raises(TooLarge):
        list_points(INDICES, CUBE, 342)
