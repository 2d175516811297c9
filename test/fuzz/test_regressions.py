"""Faults that the long run has found, each cut down to a small program."""

from support import parse_function
from support.upstream import BothLowerings


def test_a_remainder_as_a_loop_bound_survives_upstream_folding():
    points = "((i,j) | 1 <= i < 8, i mod 2 <= j < 3)"
    text = f"system {points} {{ x(i,j) = i + 10*j; }} output Y[8][3] region {points} : Y[i][j] = x(i,j);"
    BothLowerings(parse_function(text)).assert_agree_with_reference()


def recurrence(value, domain="0 <= i,j < 6", halo="-5 <= i,j < 11", indices="i,j"):
    """One equation, fed by a halo whose values all differ, with every value written out."""
    subscripts = "".join(f"[{name}]" for name in indices.split(","))
    extents = "[6]" * subscripts.count("[")
    seed = " + ".join(f"{name} / {n + 2}" for n, name in enumerate(indices.split(",")))
    return parse_function(f"""
        system (({indices}) | {domain}) {{ x({indices}) = {value}; }}
        input region (({indices}) | {halo}) : x({indices}) = {seed};
        output Y{extents} region (({indices}) | {domain}) : Y{subscripts} = x({indices});
    """)


def test_a_tile_loop_may_be_both_reversed_and_skewed():
    BothLowerings(recurrence("x(i-1,j-4) - x(i,j+1) + x(i-1,j+1)"), (2, 2)).assert_agree_with_reference()


def test_a_tile_loop_may_slant_along_an_index_that_is_not_tiled():
    value = "x(i+4,j-2,k+1) + x(i-2,j,k-1) - x(i+2,j,k)"
    function = recurrence(value, "0 <= i,j < 6, 0 <= k < 2", "-5 <= i,j,k < 11", "i,j,k")
    BothLowerings(function, (2, 2, 4)).assert_agree_with_reference()
