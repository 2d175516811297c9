"""The gradient of a random program, against differences of the reference evaluator."""

import re

import numpy as np
import pytest

from support import parse_function, random_inputs
from support.gradients import assert_outputs_change_nothing, slopes
from sure_ir.api import Program
from sure_ir.diagnostics import SureError
from sure_ir.reference import evaluate


def assert_gradient_agrees(text, sizes, seed):
    """In f64, since differences need the digits."""
    function = parse_function(re.sub(r"\b(f32|bf16|f16)\b", "f64", text), symbolic=tuple(sizes))
    inputs, gradient = random_inputs(function, seed, sizes), Program(function).gradient()
    values = evaluate(function, inputs, sizes).values()
    largest = max(np.abs(array.astype(float)).max(initial=1) for array in values)
    if not largest < 1e4:
        raise SureError("its values are too large for differences")

    def natively(_, arrays, sizes):
        return gradient.compile()(arrays, sizes=sizes)

    run = natively if seed % 2 else evaluate
    for name, (ours, differences) in slopes(function, gradient.function, inputs, sizes, run, seed).items():
        assert ours == pytest.approx(differences, 1e-4, 1e-6 * largest), name
    if seed % 3 == 0:
        assert_outputs_change_nothing(Program(function), inputs, sizes)
