"""A short, repeatable part of `make fuzz`."""

from itertools import count, islice
from random import Random

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from fuzz.breakages import BREAKAGES, assert_refused
from fuzz.factorisations import factorisation_case
from fuzz.layers import layer_case
from fuzz.near_misses import near_miss
from fuzz.pipelines import pipeline_case
from fuzz.products import product_case
from fuzz.systems import random_case
from fuzz.thin import thin_case
from fuzz.tight import tight_case
from fuzz.trial import ROUTES, Trial, routes_for
from fuzz.verdicts import AGREES, verdict
from sure_ir import limits

pytestmark = pytest.mark.filterwarnings("ignore::sure_ir.diagnostics.SureWarning")
# Hypothesis warns if the recursion limit rises during a test.
limits.allow_deep_expressions()
cases = st.randoms(use_true_random=False).map(random_case)


def repeatable(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def trials_for(route):
    for seed in count(100 * list(ROUTES).index(route)):
        case = random_case(Random(seed))
        if route in routes_for(trial := Trial(case.text, case.sizes, case.is_smooth, seed)):
            yield trial


@pytest.mark.slow
@repeatable(12)
@given(cases)
def test_any_program_gives_the_same_bits_in_lean_form_and_as_native_code(case):
    note(case.text)
    trial = Trial(case.text, case.sizes, case.is_smooth, seed=0)
    trial.take("lean")
    trial.take("native")


@pytest.mark.slow
@pytest.mark.parametrize("route", [route for route in ROUTES if route != "rtl"])
def test_a_route_gives_the_numbers_of_the_reference(route):
    verdicts = (verdict(trial, route) for trial in islice(trials_for(route), 12))
    # Three programs, and more if the route refuses all of those.
    assert AGREES in [*islice(verdicts, 3)] or AGREES in verdicts


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "generate", [near_miss, tight_case, thin_case, pipeline_case, product_case, factorisation_case]
)
def test_a_program_aimed_at_the_fast_paths_gives_the_same_bits_as_native_code(generate, seed):
    case = generate(Random(seed))
    Trial(case.text, case.sizes, case.is_smooth, seed).take("native")


@pytest.mark.slow
def test_layers_that_trainium_fuses_give_the_numbers_of_the_reference():
    methods = set()
    for seed in range(8):
        trial = Trial(layer_case(Random(seed)).text, {}, True, seed)
        trial.take("nki, from printed stages")
        methods |= trial.methods
    assert {"a group, on Trainium", "rows, on Trainium"} <= methods


@pytest.mark.parametrize("breakage", BREAKAGES)
@repeatable(5)
@given(case=cases)
def test_a_broken_program_gets_its_error(breakage, case):
    assert_refused(case, breakage)
