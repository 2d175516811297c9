"""A short, repeatable part of the fuzzing of arrays."""

from random import Random

import pytest

from fuzz.trial import Trial
from fuzz.uniform import through_icarus, uniform_case
from support.hardware import RTL

pytestmark = RTL


@pytest.mark.parametrize("seed", range(8))
def test_a_uniform_system_gives_the_same_bits_in_icarus(seed):
    case = uniform_case(random := Random(seed))
    through_icarus(Trial(case.text, case.sizes, case.is_smooth, seed), random)
