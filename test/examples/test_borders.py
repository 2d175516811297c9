"""A border that stands for "no path" must lose to any real cost."""

import numpy as np

from support import load_example
from sure_ir.reference import evaluate


def test_dtw_of_series_that_lie_far_apart():
    assert evaluate(load_example("dtw"), {"A": np.full(5, 1e12), "B": np.zeros(6)})["D"].tolist() == [6e12]
