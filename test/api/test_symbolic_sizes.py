"""One native kernel serves every size."""

import numpy as np
import pytest

import sure_ir
from support import EXAMPLES, assert_same_bits, random_inputs

SYMBOLS = {"matmul": "MNK", "conv2d_channels": "NCF", "cholesky": "N", "jacobi2d": "TN"}
LENGTHS = [1, 2, 3, 5, 8, 13, 16, 17, 31, 35]


def ten_sizes(symbols):
    """All ones, and then each symbol at another length, so that a swap of two would show."""
    rest = LENGTHS[1:]
    shifted = (
        {s: rest[(step + 3 * n) % len(rest)] for n, s in enumerate(symbols)} for step in range(len(rest))
    )
    return [dict.fromkeys(symbols, 1), *shifted]


@pytest.mark.slow
@pytest.mark.parametrize("stem", SYMBOLS)
def test_a_kernel_compiled_once_is_right_at_ten_sizes(stem):
    path = EXAMPLES / f"{stem}.sure"
    program = sure_ir.load(path, symbolic=list(SYMBOLS[stem]))
    kernel = program.compile(threads=2)
    for sizes in ten_sizes(SYMBOLS[stem]):
        inputs = random_inputs(program.function, sizes=sizes)
        if stem == "cholesky":
            inputs = {name: a @ a.T + np.eye(len(a)) for name, a in inputs.items()}
        wanted = sure_ir.load(path, params=sizes).compile("reference")(inputs)
        assert all(np.isfinite(values).all() for values in wanted.values())
        # Only the number of sweeps shows in no shape.
        assert_same_bits(kernel(inputs, sizes={"T": sizes["T"]} if "T" in sizes else None), wanted)
