"""Input at each limit of the front end is taken, and input past it is refused at a place."""

import pytest

from support import parse_function
from sure_ir import SureError, limits
from sure_ir.lang.printer import print_function


def program(value="1", before="", equations="", constraints="", subscript="i", extents="[4]"):
    return f"""{before}
        system ((i) | 0 <= i < 4{constraints}) {{ x(i) = {value}; {equations} }}
        input X{extents} fill 0 ((i) | i = -1) : y(i) = X{"[0]" * (extents.count("[") - 1)}[{subscript}];
        output Y[4] region ((i) | 0 <= i < 4) : Y[i] = x(i);"""


def repeated(template, count, separator=""):
    return separator.join(template.format(n=n, before=n - 1) for n in range(1, count + 1))


def system_of_rank(rank):
    indices = repeated("i{n}", rank, ",")
    return f"system (({indices}) | 0 <= {indices} < 2) {{ x({indices}) = 1; }}"


def chained(count, order):
    declarations = ["P0 = 1;", *repeated("P{n} = P{before};", count, "\n").split("\n")]
    return program(before="".join(order(declarations)), subscript=f"P{count}")


GROWING = {
    "parentheses": (limits.NESTING - 1, "nested", lambda n: program("(" * n + "i" + ")" * n)),
    "calls": (limits.NESTING - 1, "nested", lambda n: program("abs(" * n + "i" + ")" * n)),
    "signs": (limits.NESTING - 1, "nested", lambda n: program("-" * n + "i")),
    "sum": (limits.EXPRESSION_DEPTH, "deep", lambda n: program("i" + " + i" * n)),
    "maximum": (limits.EXPRESSION_DEPTH, "deep", lambda n: program("max(i" + ", i" * n + ")")),
    "index sum": (limits.EXPRESSION_DEPTH, "deep", lambda n: program(subscript="i" + " + 1" * n)),
    "parameter chain": (limits.NESTING, "one another", lambda n: chained(n, list)),
    "forward parameter chain": (limits.NESTING, "one another", lambda n: chained(n, reversed)),
    "parameters": (limits.PARAMETERS, "parameters", lambda n: program(before=repeated("P{n} = 1;", n))),
    "equations": (
        limits.DEFINITIONS - 3,
        "equations",
        lambda n: program(equations=repeated("v{n}(i) = 1;", n)),
    ),
    "constraints": (limits.CONSTRAINTS - 2, "constraints", lambda n: program(constraints=", i < 9" * n)),
    "divisions": (limits.DIVISIONS, "div and mod", lambda n: program(subscript="i" + " div 2" * n)),
    "divisions of a set": (
        limits.DIVISIONS,
        "div and mod",
        lambda n: program(constraints=repeated(", i mod 1{n} < 9", n)),
    ),
    "indices": (limits.RANK, "indices", system_of_rank),
    "extents": (limits.RANK, "extents", lambda n: program(extents="[1]" * n)),
    "coefficient": (limits.COEFFICIENT, "2\\^31", lambda n: program(subscript=f"{n}*i")),
    "offset": (limits.MAGNITUDE, "2\\^40", lambda n: program(subscript=f"i+{n}")),
    "size": (limits.MAGNITUDE, "2\\^40", lambda n: program(before=f"N = {n};", extents="[N]")),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_limit_is_exact(name):
    limit, message, text = GROWING[name]
    function = parse_function(text(limit))
    assert parse_function(print_function(function)).tensors == function.tensors
    with pytest.raises(SureError, match=message) as caught:
        parse_function(text(limit + 1))
    assert caught.value.diagnostic.location is not None


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("P{before} * P{before} + 1", "too large"),
        ("P{before} div 2 + P{before} div 3", "div and mod"),
        ("P{before}" + " + 1" * 100, "deep"),
    ],
)
def test_parameters_cannot_multiply_the_work(step, message):
    with pytest.raises(SureError, match=message):
        before = "P0 = 9;" + repeated(f"P{{n}} = {step};", 150)
        parse_function(program(before=before, subscript="P150"), symbolic=["P0"])


def test_fixed_sizes_may_be_divided_any_number_of_times():
    before = "P0 = 1000000;" + repeated("P{n} = (P{before} + 1) div 2;", 17)
    (extent,) = parse_function(program(before=before, extents="[P17]")).tensors["X"].extents
    assert extent.evaluate({}) == 8


def test_a_literal_of_any_length():
    assert parse_function(program("0" * 10_000 + "7")) == parse_function(program("7"))
    with pytest.raises(SureError, match="too large"):
        parse_function(program("7" * 10_000))
