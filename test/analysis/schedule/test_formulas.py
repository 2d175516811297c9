"""Formulas for work and latency, held against counting."""

import re
from fractions import Fraction
from itertools import product

import pytest

from support import enumerated, load_example, parse_function
from sure_ir.analysis.schedule import check_tau, find_schedule, latency_formula, work_formula


def over(domain, symbolic="MN"):
    text = f"""M = 3; N = 3; system ((i,j,k) | {domain}) {{ x(i,j,k) = 1; }}
    output Y[1] region ((i,j,k) | 0 <= i,j,k < 1) : Y[0] = 0;"""
    return parse_function(text, symbolic=list(symbolic)).systems[0]


def value_of(formula, sizes):
    """None at sizes that the formula leaves out."""
    polynomial, _, conditions = formula.partition(" for ")
    names = {name: Fraction(size) for name, size in sizes.items()}
    if conditions and not all(eval(condition, names) for condition in conditions.split(", ")):
        return None
    return eval(re.sub(r"\^", "**", polynomial), names)


@pytest.mark.parametrize(
    ("domain", "work"),
    [
        ("0 <= i < M, 0 <= j,k < N", "M*N^2"),
        ("0 <= i < N, 0 <= j <= i, 0 <= k < j", "(N^3 - N)/6"),
        ("0 <= i < N, 0 <= j <= 2*i, k = i + j", "N^2"),
        ("0 <= i, 0 <= j, 0 <= k, i + j + k < N", "(N^3 + 3*N^2 + 2*N)/6"),
        ("0 <= i < M, 2 <= j < N, 0 <= k < 2", "2*M*N - 4*M for N >= 2"),
        ("0 <= i < N, 0 <= j < N, i - 1 <= j, j <= i + 1, k = 0", "3*N - 2"),
        ("0 <= i < N, 0 <= j < N, i - 3 <= j, j <= i, k = 0", "4*N - 6 for N >= 3"),
    ],
)
def test_formulas_agree_with_counting(domain, work):
    system = over(domain)
    schedule = check_tau(system, (1, 2, -1))
    latency = latency_formula(system, schedule)
    assert work_formula(system) == work
    for m, n in product((1, 3), (1, 2, 3, 5)):
        sizes = {"M": m, "N": n}
        concrete = schedule.applied_to(system).specialized(sizes)
        points = enumerated.points(concrete, concrete.definitions[0], range(13))
        times = [i + 2 * j - k for i, j, k in points]
        assert value_of(work, sizes) in (len(points), None)
        assert value_of(latency, sizes) in (max(times) - min(times) + 1 if times else 0, None)


@pytest.mark.parametrize(
    "domain",
    [
        "0 <= 2*i, 2*i < N, 0 <= j,k < 1",
        "0 <= i < M, i < N, 0 <= j,k < 1",
        "0 <= i < N, i < 100, 0 <= j,k < 1",
    ],
)
def test_what_is_no_polynomial_gets_no_formula(domain):
    system = over(domain)
    assert work_formula(system) is None
    assert latency_formula(system, check_tau(system, (1, 1, 1))) is None


def test_fixed_sizes_give_numbers():
    system = load_example("matmul", dict.fromkeys("MNK", 10**6)).systems[0]
    assert work_formula(system) == str(3 * 10**18)
    assert latency_formula(system, find_schedule(system)) == str(3 * 10**6 - 2)
