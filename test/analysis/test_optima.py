"""Extremes over unions, where isl's own answer depends on which piece comes first."""

import itertools
import re

import islpy as isl
import pytest

from support import ROOT
from sure_ir.analysis.geometry import least_point
from sure_ir.analysis.optima import maximum, minimum

EMPTY_ONCE_P_IS_1 = "x + y >= 5 and x <= p and y <= p"


def at_p_1(*pieces):
    return isl.Set(f"{{ [p,x,y] : ({') or ('.join(pieces)}) }}").fix_val(isl.dim_type.set, 0, 1)


@pytest.mark.parametrize(
    "pieces", list(itertools.permutations([EMPTY_ONCE_P_IS_1, "3 <= x <= 9 and y = -2"]))
)
def test_an_empty_piece_has_no_value(pieces):
    assert minimum(at_p_1(*pieces), 1).to_python() == 3
    assert maximum(at_p_1(*pieces), isl.Aff("{ [p,x,y] -> [y - x] }")).to_python() == -5
    assert least_point(at_p_1(*pieces)) == (1, 3, -2)


def test_no_end_and_no_point():
    assert maximum(at_p_1(EMPTY_ONCE_P_IS_1, "x >= 3 and y = 0"), 1).is_infty()
    assert minimum(at_p_1("x <= 3", "x = 7"), 1).is_neginfty()
    assert minimum(at_p_1(EMPTY_ONCE_P_IS_1), 1).is_nan()


def test_nothing_else_asks_isl_directly():
    sources = (path for folder in ("sure_ir", "passes", "tools") for path in (ROOT / folder).rglob("*.py"))
    asking = [
        path.name for path in sources if re.search(r"\.(dim_)?(min|max)_val\(", path.read_text("utf-8"))
    ]
    assert asking == ["optima.py"]
