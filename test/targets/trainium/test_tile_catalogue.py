"""The corpus and the catalogue in the simulator, at sizes that leave ragged tiles."""

import pytest

import sure_ir
from support import EXAMPLES, corpus_file
from support.kernels import in_each_simulator
from support.tiles import assert_matches_reference

pytestmark = pytest.mark.slow

CORPUS = {
    "asum": {"N": 17001},
    "axpy": {"N": 1301},
    "copy": {"N": 513},
    "dot": {"N": 1153},
    "swap": {"N": 129},
    "gemv": {"M": 641, "N": 1025},  # a smaller one is quicker on the vector engine
    "symv": {"N": 259},
    "syr": {"N": 130},
    "trmv": {"N": 259},
    "gemm": {"M": 129, "N": 130, "K": 131},
    "matmul15": {"M": 33, "N": 513, "K": 129},
    "syrk": {"N": 259, "K": 13},
    "trmm": {"M": 259, "N": 13},
    "conv2d": {},
}
CATALOGUE = {
    "conv2d_channels": {"N": 23, "C": 5, "F": 130},
    "jacobi2d": {"T": 3, "N": 131},
    "max_pool": {"C": 129, "H": 7, "W": 13, "K": 3, "PAD": 1},
    "softmax": {"M": 129, "N": 130},
    "scan": {"M": 129, "T": 513},
    "maxplus": {"M": 129, "N": 130, "K": 33},
}
# Between them, each type meets both targets and both launches.
LAUNCHES = {"f32": [("trn2", 1), ("trn3", 2)], "bf16": [("trn2", 2), ("trn3", 1)]}
ON_THE_TENSOR_ENGINE = {"gemv", "symv", "trmv", "gemm", "matmul15", "syrk", "trmm", "conv2d_channels"}


@in_each_simulator
@pytest.mark.parametrize("dtype", ["f32", pytest.param("bf16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("stem", [*CORPUS, *CATALOGUE])
def test_a_file_matches_the_reference(stem, dtype, run):
    path = corpus_file(stem) if stem in CORPUS else EXAMPLES / f"{stem}.sure"
    program = sure_ir.load(path, params=(CORPUS | CATALOGUE)[stem], dtype=dtype)
    source = assert_matches_reference(program, LAUNCHES[dtype], run=run)
    assert ("nc_matmul" in source) == (stem in ON_THE_TENSOR_ENGINE)
