"""Faults that the long run has found, each cut down to a small program."""

from support import parse_function
from support.upstream import BothLowerings


def test_a_remainder_as_a_loop_bound_survives_upstream_folding():
    points = "((i,j) | 1 <= i < 8, i mod 2 <= j < 3)"
    text = f"system {points} {{ x(i,j) = i + 10*j; }} output Y[8][3] region {points} : Y[i][j] = x(i,j);"
    BothLowerings(parse_function(text)).assert_agree_with_reference()
