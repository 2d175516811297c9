"""Each mistake that the front end can find, and where it points. A `$` marks that place."""

import pytest

from support import parse_function
from sure_ir import SureError

SYSTEM = "system ((i,j) | 0 <= i,j < N) { x(i,j) = x(i,j-1); }"
POINTS = "((i,j) | 0 <= i < N, j = -1)"
INPUT = f"input X[N] {POINTS} : x(i,j) = X[i];"
OUTPUT = "output Y[N] ((i,j) | 0 <= i < N, j = N-1) : Y[i] = x(i,j);"
COPY = f"N = 4;\n{SYSTEM}\n{INPUT}\n{OUTPUT}\n"
SECOND = "system second ((i) | 0 <= i < N) { y(i) = 1; }\n"


def edited(old, new, text=COPY):
    assert old in text
    return text.replace(old, new, 1)


def value(text):
    return edited("x(i,j-1)", text)


def named(text):
    return edited("system", "system first") + text


PASTED = [
    (value("x(i,j$\u22121)"), "minus sign", "write '-'"),
    (value("x(i,j$\u20131)"), "en dash", "write '-'"),
    (edited("0 <= i,j", "0 $\u2264 i,j"), "less-than or equal to", "write '<='"),
    (edited("0 <= i,j", "N > i $\u2265 0, j"), "greater-than or equal to", "write '>='"),
    (edited("0 <= i,j", "i $\u2260 j, 0 <= i,j"), "not equal to", "write '!='"),
    (edited("0 <= i,j", "i $!= j, 0 <= i,j"), "found '!='", "one definition for '<' and one for '>'"),
    (value("2 $\u00d7 x(i,j-1)"), "multiplication sign", "write '*'"),
    (value("$\u03b1 * x(i,j-1)"), "greek small letter alpha", "names use the letters"),
    (value("x(i,j-1)$\u00b2"), "superscript two", "pow(x, y)"),
    (value("$\u221a2"), "square root", "sqrt(x)"),
    (value("x(i,j-1)$\u200b"), "zero width space", "delete it"),
    (edited("N = 4;", "N = 4$\uff1b"), "fullwidth semicolon", "write ';'"),
    (value("x(i,j-1)$^2"), "unexpected '^'", "pow(x, y)"),
    (value("x(i,j $% 2)"), "unexpected '%'", "mod"),
    ("$# a comment\n" + COPY, "unexpected '#'", "'//'"),
    ("$/* a comment */\n" + COPY, "unexpected '/*'", "'//'"),
    (value("x(i,2$j)"), "expected an operator", "2*j"),
    (edited("X[i]", "X[i$,j]"), "expected ']'", "A[i][j]"),
    (value("0 < x(i,j-1) $< 1"), "comparisons of values do not chain", "(a < x) * (x < b)"),
    (edited("x(i,j) = x", "x(i,j) $+= x"), "expected '='", None),
]
SYNTAX = [
    ("$", "the file has no system", None),
    ("N = 4;$\n// nothing else\n", "the file has no system", None),
    (edited("N = 4;", "N = 4$"), "expected ';' after the value of 'N'", None),
    (edited("j-1);", "j-1)$"), "expected ';' after the equation", None),
    (edited("X[i];", "X[i]$"), "expected ';' after the input", None),
    (edited("= x(i,j);", "= x(i,j)$"), "expected ';' after the output, but found the end of the file", None),
    (COPY + "tau = [1, 1]$", "expected ';' after tau", None),
    (COPY + "tau = [1 $1];", "expected ']'", None),
    (COPY + "data X = { 1 $2 };", "expected ',' or '}'", None),
    (COPY + "data X = $[1, 2];", "expected a value", "braces"),
    (edited("}\n", "\n$"), "expected '}' to close the system", None),
    (edited("}\ninput X[N]", "\n$input"), "expected '}' to close the system", None),
    (edited("output", "$ouput"), "expected a parameter, system", "did you mean 'output'?"),
    (COPY + "$y(i,j) = 1;", "expected a parameter, system", "between the braces"),
    (edited("((i,j) | 0 <= i,j", "($i,j | 0 <= i,j"), "to open the index list", None),
    (edited("0 <= i,j < N", "i$, j < N"), "expected a comparison", None),
    (edited("0 <= i,j < N", "0 <= i < N $and 0 <= j < N"), "to close the constraints", "','"),
    (edited("-1) : x", "-1) $x"), "expected ':'", None),
    (edited("input X[N] ", "input X ").replace("X[i]", "$X[i]"), "takes 0 subscript(s)", "as in X[N]"),
    (value("1 + $"), "expected a value", None),
    (value("(1 + 2$"), "expected ')'", None),
    (value("$1e999"), "too large", "inf"),
    ("type $float;\n" + COPY, "one of f64, f32, bf16, f16, i64, i32, i16, i8, u8, bool", None),
    (edited("input X", "input $fp32 X"), "one of f64", "did you mean 'f32'?"),
    (edited("input X", "input $internal X"), "one of f64", None),
    (edited("output Y", "output f32 $f16 Y"), "one of internal", None),
]
DECLARED_TWICE = [
    (COPY + "$N = 5;", "the parameter 'N' is declared twice", None),
    (edited("((i,j) | 0 <= i,j", "((i,$i) | 0 <= i"), "the name 'i' is declared twice", None),
    ("j = 1;" + edited("((i,j) | 0 <= i,j", "((i,$j) | 0 <= i,j"), "the name 'j' is declared twice", None),
    (COPY + edited("X[N]", "$X[N]", INPUT), "the tensor 'X' is declared twice", "leaves out the name"),
    (COPY + edited("Y[N]", "$Y[N]", OUTPUT), "the tensor 'Y' is declared twice", "leaves out the name"),
    (COPY + "tau = [1, 1]; $tau = [1, 2];", "tau is declared twice", None),
    (COPY + "data X = 1; data $X = 2;", "the data for 'X' is declared twice", None),
    ("type f32; $type f32;" + COPY, "the element type is declared twice", None),
    (named("$" + SECOND.replace("second", "first")), "the system 'first' is declared twice", None),
    (named("$" + SYSTEM), "must name each", "system NAME"),
]
NAMES = [
    (edited("i,j < N", "i,j < $n"), "'n' is not an index or a parameter", "did you mean 'N'?"),
    (edited("X[N]", "X[$i]"), "'i' is not a parameter", None),
    (value("$xx(i,j-1)"), "neither a variable", "did you mean 'x'?"),
    (value("$sqr(x(i,j-1))"), "neither a variable", "did you mean 'sqrt'?"),
    (value("$x"), "'x' needs its indices", "x(i,j)"),
    (value("$x[i][j]"), "'x' is a variable", "x(i,j)"),
    (edited("= x(i,j);", "= $x[i][j];"), "'x' is a variable", "x(i,j)"),
    (value("$X[i]"), "an equation cannot read the tensor 'X'", "input face"),
    (edited("= X[i]", "= $X(i)"), "'X' is a tensor", "square brackets"),
    (edited("= X[i]", "= $X"), "'X' is a tensor", "square brackets"),
    (edited("= X[i]", "= $Xs[i]"), "no tensor 'Xs'", "did you mean 'X'?"),
    (edited("= X[i]", "= $X[i][j]"), "'X' takes 1 subscript(s), not 2", None),
    (edited("= X[i]", "= $x(i,j+1)"), "an input cannot tap", None),
    (
        edited("input", f"input {POINTS} : z(i,j) = $X[i];\ninput"),
        "used before its declaration on line 4",
        None,
    ),
    (edited("= x(i,j);", "= $Y[i];"), "only a later one can read it", None),
    (value("$x(i)"), "'x' takes 2 indices, not 1", None),
    (value("$select(1, 2)"), "'select' takes 3 argument(s), not 2", None),
    (value("$max(1)"), "'max' takes 2 argument(s), not 1", None),
    (COPY + "data $Xs = 1;", "no such input", "did you mean 'X'?"),
    (COPY + "data $Y = 1;", "no such input", None),
    (COPY + "$tau = [1];", "tau needs 2 entries", None),
    (COPY + "$tau = [1, 0.5];", "must be integers", None),
    ("A = $A + 1;" + COPY, "'A' is defined by itself", None),
    ("A = B; B = 2 * $A;" + COPY, "'A' is defined by itself", None),
    ("A = $sqr(2);" + COPY, "only numbers, parameters", "did you mean 'sqrt'?"),
]
FACES = [
    (edited("{ x(i,j)", "{ $x(j,i)"), "the system's own index list, (i,j)", None),
    (edited("{ x(i,j)", "{ $x(i,j+1)"), "the system's own index list", None),
    (edited(": x(i,j)", ": $x(i,-1)"), "the system's own index list", None),
    (edited("X[N] ((i,j)", "X[N] $((j,i)"), "the system's own index list", None),
    (edited(POINTS, "$((i,j) | 0 <= i < N, -1 <= j < 0)"), "no equality", "region"),
    (edited(POINTS, "((i,j) | i = 0, j $= -1)"), "exactly one equality, but this one has 2", "bounds"),
    (edited(POINTS, "((i,j) | 0 <= i,j < N, N $= 4)"), "must be a plane", None),
    (edited(POINTS, "((i,j) | 0 <= i < N, j mod 2 $= 1)"), "must be a plane", None),
    (edited("x(i,j) = X[i]", "$X[i] = x(i,j)"), "an input sets a variable", None),
    (edited("Y[i] = x(i,j)", "$x(i,j) = Y[i]"), "an output sets an element", None),
    (edited("Y[i] =", "$Z[i] ="), "declares 'Y' but writes 'Z'", None),
    (COPY + f"output {POINTS} : $X[i] = x(i,j);", "not an output of this system", None),
    (named(SECOND + "output ((i) | i = 0) : $Y[i] = y(i);"), "not an output of this system", None),
    (named(SECOND + "output Z[1] ((i) | i = 0) : Z[i] = $x(i);"), "neither a variable of this system", None),
]
ARITHMETIC = [
    (value("x(i,j-$0.5)"), "fractional index: 0.5", None),
    (value("x(i$/2,j-1)"), "fractional index: i is not a multiple of 2", "div"),
    (edited("X[N]", "X[N$/3]"), "fractional index: 4 is not a multiple of 3", "div"),
    (edited("i,j < N", "i,j < $H", "H = 2.5;" + COPY), "fractional index: 2.5", None),
    (value("x(i$*j,j-1)"), "multiplied by an index", None),
    (value("x(N $div i,j-1)"), "divided by an index", None),
    (value("x(i $div 0,j-1)"), "cannot divide by 0", None),
    (value("x($sqrt(i),j-1)"), "must be affine", None),
    (value("x($x(i,j-1),j-1)"), "cannot come from data", "only a tensor can be looked up"),
    (edited("X[i]", "$X[X[i]]"), "a subscript of 'X' must be an integer", "i32(...)"),
    ("type i32;" + edited("X[i]", "X[0.5 $* X[i]]"), "must be an integer", None),
    (
        edited("x(i,j) = x(i,j-1)", "$x(i,j) = x(i,j-1) mod 2"),
        "'div' and 'mod' take integers",
        "floor(x / y)",
    ),
    (edited("0 <= i,j < N", "0 <= i,j < N, i < $max(j, 2)"), "a choice between constraints", None),
    ("A = 2.5 $div 2;" + COPY, "needs integers", None),
    ("type i32;" + value("x(i,j-1) $/ 2"), "i32 values cannot be divided", "1.0"),
    ("type i32;" + value("$9223372036854775808"), "does not fit in i64", None),
    (edited("input X[N]", "input i32 $X[N] fill 0.5"), "must be an i32", None),
]
MISTAKES = PASTED + SYNTAX + DECLARED_TWICE + NAMES + FACES + ARITHMETIC


@pytest.mark.parametrize(("marked", "message", "hint"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_is_named_where_it_stands(marked, message, hint):
    before, after = marked.split("$")
    with pytest.raises(SureError) as caught:
        parse_function(before + after)
    found = caught.value.diagnostic
    assert message in found.message
    assert hint is None or hint in (found.hint or "")
    lines = before.split("\n")
    assert (found.location.line, found.location.column) == (len(lines), len(lines[-1]) + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"n": 2}}, "no parameter 'n'.*\n.*did you mean 'N'"),
        ({"params": {"rows": 2}}, "no parameter 'rows'.*\n.*the parameters are S, A, N"),
        ({"params": {"N": 2.5}}, "fractional index: 2.5"),
        ({"params": {"A": 10**400}}, "too large"),
        ({"symbolic": ["M"]}, "no parameter 'M'"),
        ({"symbolic": ["S"]}, "'S' cannot be symbolic: it multiplies or divides"),
        ({"symbolic": ["A"]}, "'A' is not an integer"),
        ({"dtype": "float32"}, "unknown element type"),
    ],
)
def test_options_that_do_not_fit_the_file(options, message):
    with pytest.raises(SureError, match=message):
        parse_function("S = 1; A = 0.5;" + edited("X[i]", "X[S*i]"), **options)
