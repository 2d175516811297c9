"""Code for processors with other vectors."""

import struct

import pytest

from support.cpu import awkward_inputs, example
from sure_ir.dialects.signature_attribute import signature_of
from sure_ir.targets.cpu.compile import object_code
from sure_ir.targets.cpu.host import cpu_target, has_feature, host_cpu

_ELF_AARCH64 = (b"\x7fELF", 183)
PROGRAMS = {
    "maxplus": ({"M": 45, "N": 203, "K": 43}, "watched"),
    "softmax": ({"M": 5, "N": 43}, "across"),
    "dtw": ({"M": 35, "N": 43}, "sweeps"),
}


def built_for(cpu, stem):
    params, method = PROGRAMS[stem]
    return example(stem, params, dtype="f32", target=cpu_target(cpu)).by(method, "vectors")


@pytest.mark.slow
@pytest.mark.skipif(not has_feature(host_cpu(), "avx2"), reason="this processor lacks AVX2")
@pytest.mark.parametrize("stem", PROGRAMS)
def test_avx2_gives_the_same_bits(stem):
    kernel = built_for("avx2", stem)
    kernel.check()
    kernel.check(awkward_inputs(kernel.function, 0.001))
    kernel.check(awkward_inputs(kernel.function, 1, [0.0] + [-0.0] * 99))


@pytest.mark.parametrize("stem", PROGRAMS)
def test_neon_compiles(stem):
    kernel = built_for("neon", stem)
    code = object_code(kernel.op, signature_of(kernel.op), kernel.target)
    assert struct.unpack_from("<4s14xH", code) == _ELF_AARCH64
