"""isl's expressions keep their values as affine forms, on both sides of zero."""

import islpy as isl
import pytest

from sure_ir.dialects.affine import Affine
from sure_ir.targets.loops.ast_expressions import Expressions

BUILD = isl.AstBuild.from_context(isl.Set("[n] -> { : }"))
EXPRESSIONS = Expressions({"n": Affine.of("N")})


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[(floor(n/3) - 2n)]", lambda n: n // 3 - 2 * n),
        ("[(n mod 5)]", lambda n: n % 5),
        ("[(n)] : n >= 2 or n = -3; [(-n)] : n < 2 and n != -3", lambda n: n if n >= 2 or n == -3 else -n),
    ],
)
def test_values(text, wanted):
    cases = EXPRESSIONS.cases(BUILD.expr_from_pw_aff(isl.PwAff(f"[n] -> {{ {text} }}")))
    for n in range(-9, 10):
        assert [form.evaluate({"N": n}) for where, form in cases if where.contains({"N": n})] == [wanted(n)]


def test_conditions():
    condition = EXPRESSIONS.condition(BUILD.expr_from_set(isl.Set("[n] -> { : n mod 3 = 1 or 2 < n <= 5 }")))
    assert [n for n in range(-6, 8) if condition.contains({"N": n})] == [-5, -2, 1, 3, 4, 5, 7]
