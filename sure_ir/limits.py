"""The sizes past which an input is refused. `docs/limits.md` lists them."""

from __future__ import annotations

import sys

FILE_BYTES = 16 * 2**20
NESTING = 200
"""Parentheses and calls inside one another."""
EXPRESSION_DEPTH = 1000
"""Operations on the longest path through one expression."""
RANK = 16
DEFINITIONS = 2000
"""Equations and faces in one file."""
PARAMETERS = 1000
CONSTRAINTS = 1000
"""In one domain, restriction or face."""
DIVISIONS = 8
"""`div` and `mod` in one index expression, or in the constraints of one set of points."""
SUBSCRIPT_CASES = 256
"""The affine cases into which `min`, `max` and `abs` cut one tap, read or comparison."""
COEFFICIENT = 2**31
"""The factor or divisor of an index."""
MAGNITUDE = 2**40
"""A size, a bound or an offset."""
INDEX_VALUE = 2**62
"""The terms of one index expression together, at the farthest point."""
SOLVER_OPERATIONS = 5_000_000
"""isl's own measure of effort, for one question."""
SLOW_SOLVER_OPERATIONS = 20_000
"""The same, for a question about nested divisions whose factors do not cancel."""
SOLVER_OPERATIONS_EACH = 200_000
"""What each definition adds to that, for planning, verifying or generating the loops of a whole system."""
GUARD_CASES = 4000
"""The alternatives that one condition in generated loops multiplies out to."""
BUFFER_BYTES = 2**40
"""One buffer that generated loops allocate."""
REFERENCE_VALUES = 60_000_000
"""The values of one system, which the reference evaluator holds all at once; and the points of its faces."""
REFERENCE_READS = 300_000_000
"""Pairs of a value and a tap of its equation."""
REFERENCE_ELEMENTS = 2**30
"""One tensor that the reference evaluator makes."""
FIGURE_VALUES = 20_000_000
"""The values listed for the figures in the report of sure-run."""
EXPORTED_VALUES = 2_000_000
"""The values that --emit-schedule writes."""
VIEW_VALUES = 50_000
"""The values that the viewer draws."""


def allow_deep_expressions() -> None:
    """Expressions are walked recursively, a few frames to a level."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 12 * EXPRESSION_DEPTH))
