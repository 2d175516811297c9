"""Checks a gradient against central differences of the reference evaluator."""

import numpy as np

from support import random_inputs
from sure_ir.reference import evaluate

STEP = 1e-6


def slopes(function, gradient, inputs, sizes=None, run=evaluate, seed=0):
    """For each input that varies, the slope along a random direction: by the gradient, and by differences."""
    random = np.random.default_rng([seed, 1])
    weights = {n: v for n, v in random_inputs(gradient, seed + 1, sizes).items() if n not in inputs}
    adjoints = run(gradient, inputs | weights, sizes)

    def loss(name, values):
        outputs = evaluate(function, inputs | {name: values}, sizes)
        return sum(np.sum(outputs[given[1:]] * weight) for given, weight in weights.items())

    found = {}
    for adjoint, values in adjoints.items():
        name, direction = adjoint[1:], random.standard_normal(values.shape)
        ahead, behind = (loss(name, inputs[name] + step * direction) for step in (STEP, -STEP))
        found[name] = np.sum(values * direction), (ahead - behind) / (2 * STEP)
    return found


def assert_outputs_change_nothing(program, inputs, sizes=None):
    """The gradient that takes the outputs agrees with the one that computes them again."""
    plain, reusing = (program.gradient(with_outputs=each).function for each in (False, True))
    arrays = random_inputs(plain, 1, sizes) | inputs
    outputs = [y for y in evaluate(program.function, inputs, sizes).values() if y.dtype.kind not in "iub"]
    given = dict(zip(reusing.inputs[len(plain.inputs) :], outputs, strict=True))
    actual = evaluate(reusing, arrays | given, sizes)
    for name, wanted in evaluate(plain, arrays, sizes).items():
        np.testing.assert_allclose(
            actual[name], wanted, 1e-9, 1e-9 * np.abs(wanted).max(initial=0), err_msg=name
        )
