"""What many tests share: programs, random data, and comparison by bits."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from sure_ir.diagnostics import Source
from sure_ir.lang.elaborate import elaborate

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
CORPUS = ROOT.parent / "shared" / "corpus"
DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "i64": np.int64,
    "i32": np.int32,
    "i16": np.int16,
    "i8": np.int8,
    "u8": np.uint8,
    "i1": np.bool_,
}


def corpus_files():
    """Arguments for `pytest.mark.parametrize`: each file of the corpus, or one skip without it."""
    missing = pytest.param(None, marks=pytest.mark.skip(reason="the corpus is not beside the checkout"))
    return [pytest.param(path, id=path.stem) for path in sorted(CORPUS.glob("*.sure"))] or [missing]


def corpus_file(stem):
    if not CORPUS.is_dir():
        pytest.skip("the corpus is not beside the checkout")
    return CORPUS / f"{stem}.sure"


def expected(path):
    """What the corpus records for one of its files."""
    return json.loads((CORPUS / "expected.json").read_text())[path.stem]


def parse_function(text, params=None, dtype=None, symbolic=(), name="kernel"):
    return elaborate(Source(f"{name}.sure", text), name, params, dtype, symbolic)


def load_function(path, params=None, dtype=None, symbolic=()):
    return parse_function(path.read_text(encoding="utf-8"), params, dtype, symbolic, path.stem)


def load_example(stem, params=None, dtype=None, symbolic=()):
    return load_function(EXAMPLES / f"{stem}.sure", params, dtype, symbolic)


def shape_of(tensor, sizes=None):
    return tuple(extent.evaluate(sizes or {}) for extent in tensor.extents)


def data_inputs(function):
    """The inputs that the file's `data` gives."""
    tensors = (function.tensors[name] for name in function.inputs)
    return {t.name: np.resize(function.data[t.name], shape_of(t)).astype(DTYPES[t.element]) for t in tensors}


def random_inputs(function, seed=0, sizes=None):
    random = np.random.default_rng(seed)

    def fill(tensor):
        shape = shape_of(tensor, sizes)
        values = random.integers(-4, 5, shape) if tensor.element[0] in "iu" else random.standard_normal(shape)
        return np.asarray(values).astype(DTYPES[tensor.element])

    return {name: fill(function.tensors[name]) for name in function.inputs}


def assert_same_bits(actual, wanted):
    """Compare two dictionaries of arrays. All NaNs are alike, but -0.0 is not 0.0."""
    assert actual.keys() == wanted.keys()
    for name, want in wanted.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, err_msg=name)
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(got, want, err_msg=name)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=name)
