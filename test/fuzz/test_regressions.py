"""Faults that the long run has found, each cut down to a small program."""

import pytest

from support import parse_function
from support.cpu import Lowered
from support.upstream import BothLowerings


def test_a_remainder_as_a_loop_bound_survives_upstream_folding():
    points = "((i,j) | 1 <= i < 8, i mod 2 <= j < 3)"
    text = f"system {points} {{ x(i,j) = i + 10*j; }} output Y[8][3] region {points} : Y[i][j] = x(i,j);"
    BothLowerings(parse_function(text)).assert_agree_with_reference()


def test_a_tile_loop_may_be_both_reversed_and_skewed():
    function = parse_function("""
        system ((i,j) | 0 <= i,j < 6) { x(i,j) = x(i-1,j-4) - x(i,j+1) + x(i-1,j+1); }
        input region ((i,j) | -5 <= i,j < 11) : x(i,j) = i + j / 3;
        output Y[6][6] region ((i,j) | 0 <= i,j < 6) : Y[i][j] = x(i,j);
    """)
    BothLowerings(function, (2, 2)).assert_agree_with_reference()


def test_a_tile_loop_may_slant_along_an_index_that_is_not_tiled():
    function = parse_function("""
        system ((i,j,k) | 0 <= 2*k - i, 2*k - i < 19, 0 <= j < 19, 0 <= k < 2) {
            x(i,j,k | j > k) = x(i+4,j-2,k+1) + 1;
            x(i,j,k | k >= j) = x(i+3,j-1,k+1) + x(i-2,j,k-1) - x(i+2,j,k);
        }
        input region ((i,j,k) | -22 <= i,j < 22, -1 <= k <= 2) : x(i,j,k) = i + j / 3 + k / 7;
        output Y[19][19] ((i,j,k) | -16 <= i <= 2, 0 <= j < 19, k = 1) : Y[j][i+16] = x(i,j,k) * x(i+2,j,k+1);
    """)
    BothLowerings(function, (2, 2, 4)).assert_agree_with_reference()


@pytest.mark.parametrize("size", [17, 33])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_a_last_lane_of_bf16_is_stored_alone(size, vector_bytes):
    """The result ends at a guard page, so a store that is too wide is a fault."""
    points = f"((i,j) | 0 <= i < 9, 0 <= j < {size})"
    function = parse_function(f"""type bf16;
        system {points} {{ y(i,j) = x(i,j) * x(i,j) + 1; }}
        input X[9][{size}] region {points} : x(i,j) = X[i][j];
        output Y[9][{size}] region {points} : Y[i][j] = y(i,j);
    """)
    Lowered(function, vector_bytes=vector_bytes).by("masks").check()
