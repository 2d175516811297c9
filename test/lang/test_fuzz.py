"""Seeded fuzzing of the front end. A located error is the only way in which it may fail."""

import re
import warnings

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from support import DTYPES, EXAMPLES, assert_same_bits, parse_function, random_inputs
from sure_ir import SureError
from sure_ir.analysis.checks import check_function
from sure_ir.lang.printer import print_function
from sure_ir.lang.values import FUNCTIONS
from sure_ir.reference import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=80)
SAMPLES = [
    re.findall(r"\s+|\w+(?:\.\d+)?|[<>]=|.", re.sub("//.*", "", (EXAMPLES / f"{name}.sure").read_text()))
    for name in ("copy", "gemv", "trsolve", "conv1d", "max_pool", "softmax", "edit_distance")
]
WORDS = [
    *sorted({token for sample in SAMPLES for token in sample if token.strip()}),
    *("div", "mod", "tau", "internal", "bf16", "==", "1e308", "1e-400", "2147483648", "9" * 40, "0/0", "()"),
    *("/ 0", "* N", "div 2", "mod 3", "min(N,2)", "+ 0.5", "tau = [1,1];", "data X = {};", "N = -1;"),
]


def checked(text):
    """The program, or None if it is refused at a place in the text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            function = parse_function(text)
        check_function(function)
    except SureError as error:
        place, lines = error.diagnostic.location, text.split("\n")
        assert place is not None, error
        assert 1 <= place.column <= len(lines[place.line - 1]) + 1, error
        return None
    return function


@st.composite
def damaged_files(draw):
    random = draw(st.randoms(use_true_random=True))
    tokens = list(random.choice(SAMPLES))
    for _ in range(random.choice([1, 1, 2, 3])):
        at = random.choice([n for n, token in enumerate(tokens) if token.strip()])
        alike = [word for word in WORDS if word[0].isalnum() == tokens[at][0].isalnum()]
        new = random.choice([[], [random.choice(alike)], [tokens[at], " ", random.choice(WORDS), " "]])
        tokens[at : at + 1] = new if random.random() < 0.9 else [draw(st.text(min_size=1, max_size=3))]
    return "".join(tokens)


@settings(SEEDED, max_examples=300)
@given(damaged_files() | st.lists(st.sampled_from(WORDS), max_size=30).map(" ".join) | st.text())
def test_any_text_is_refused_at_a_place_or_prints_and_parses_back(text):
    if function := checked(text):
        printed = print_function(function)
        assert print_function(checked(printed)) == printed


def values(*leaves):
    def compound(inner):
        calls = (
            st.lists(inner, min_size=count, max_size=count).map(
                lambda a, name=name: f"{name}({', '.join(a)})"
            )
            for name, count in [*FUNCTIONS.items(), ("min", 3)]
        )
        operations = st.tuples(inner, st.sampled_from("+-*+-*/"), inner).map(" ".join)
        return st.one_of(
            operations, operations.map("({})".format), inner.map("-{}".format), st.one_of(*calls).map(str)
        )

    numbers = ["0", "1", "3", "0.1", "0.0", "1e30", "2147483647", "inf", "i", "N", "R", "((i-N) div 2)"]
    return st.recursive(st.sampled_from(leaves) | st.sampled_from(numbers), compound, max_leaves=5)


@SEEDED
@example(("f64",) * 4, "A[i]", "bf16(a(i))", "A[i]")
@example(("f64",) * 4, "A[i]", "u8(0.1)", "x(i)")
@example(("f64",) * 4, "A[i]", "i32(bf16(0.1))", "x(i)")
@example(("i16", "f64", "bf16", "f64"), "B[i]", "a(i)", "x(i)")
@example(("f64",) * 4, "A[i]", "i", "bf16(A[i])")
@example(("f64",) * 4, "f16(A[i])", "a(i)", "bf16(A[i])")
@given(
    st.tuples(*[st.sampled_from(list(DTYPES))] * 4),
    values("A[i]", "B[i]"),
    values("a(i)", "x(i-1)"),
    values("A[i]", "B[i]", "x(i)"),
)
def test_a_printed_program_computes_the_same_bits(types, entering, recurring, leaving):
    function = checked(f"""
        type {types[0]}; N = 5; R = -2.5;
        system ((i) | 0 <= i < N) {{ x(i) = {recurring}; }}
        input {types[1]} A[N] ((i) | i = -1) : x(i) = 2;
        input {types[2]} B[N] region ((i) | 0 <= i < N) : a(i) = {entering};
        output {types[3]} Y[N] region ((i) | 0 <= i < N) : Y[i] = {leaving};
        output X[N] region ((i) | 0 <= i < N) : X[i] = x(i);""")
    assume(function)
    inputs = random_inputs(function)
    assert_same_bits(evaluate(parse_function(print_function(function)), inputs), evaluate(function, inputs))
