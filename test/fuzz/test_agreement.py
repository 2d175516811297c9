"""A short, repeatable part of `make fuzz`."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, assume, given, note, settings
from hypothesis import strategies as st

from fuzz.breakages import BREAKAGES, assert_refused
from fuzz.systems import random_case
from fuzz.trial import ROADS, Trial, roads_for
from fuzz.verdicts import AGREES, verdict

pytestmark = pytest.mark.filterwarnings("ignore::sure_ir.diagnostics.SureWarning")
cases = st.randoms(use_true_random=True).map(random_case)


def repeatable(count):
    checks = list(HealthCheck)
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=checks
    )


@pytest.mark.parametrize("road", ROADS)
def test_a_road_gives_the_numbers_of_the_reference(road):
    verdicts = Counter()

    @repeatable(16 if road in ("native", "lean") else 4)
    @given(cases, st.integers(0, 999))
    def check(case, seed):
        note(case.text)
        trial = Trial(case.text, case.sizes, case.is_smooth, seed)
        assume(road in roads_for(trial))
        verdicts[verdict(trial, road)] += 1

    check()
    assert verdicts[AGREES]


@pytest.mark.parametrize("breakage", BREAKAGES)
@repeatable(8)
@given(case=cases)
def test_a_broken_program_gets_its_error(breakage, case):
    assert_refused(case, breakage)
