"""Loading object code into the process."""

import ctypes
import math

import pytest

from sure_ir import SureError
from sure_ir.targets.cpu.host import host_cpu
from sure_ir.targets.cpu.linking import Library
from sure_ir.targets.cpu.llvm.optimizer import LlvmModule

# Has constants, zeroed and initialised data, a pointer in data, and calls to outside functions.
TEXT = """
@calls = weak global double 0.0
@step = weak global double 1.0
@function = weak global ptr @tanh
declare double @tanh(double)
declare double @supplied(double)

define double @entry(double %x) {
  %calls = load double, ptr @calls
  %step = load double, ptr @step
  %count = fadd double %calls, %step
  store double %count, ptr @calls
  %function = load ptr, ptr @function
  %a = call double %function(double %x)
  %b = call double @supplied(double %a)
  %c = fmul double %b, 2.5
  %d = fadd double %c, %count
  ret double %d
}"""
UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def test_code_data_and_imports_are_linked():
    supplied = UNARY(lambda x: -x)
    imports = {"supplied": ctypes.cast(supplied, ctypes.c_void_p).value}
    library = Library(LlvmModule(host_cpu(), TEXT).object_code(), ["entry"], imports)
    entry = UNARY(library.addresses["entry"])
    assert [entry(0.5), entry(0.5)] == [count - 2.5 * math.tanh(0.5) for count in (1, 2)]


def test_a_missing_symbol_is_an_error_and_not_a_crash():
    with pytest.raises(SureError, match="cannot load native code"):
        Library(LlvmModule(host_cpu(), TEXT).object_code(), ["entry"], {})
