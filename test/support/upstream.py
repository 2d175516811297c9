"""Runs lowered MLIR as upstream compiles it: mlir-opt, mlir-translate, then LLVM's JIT."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from support import DTYPES, assert_same_bits, random_inputs, shape_of
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.text import new_context, print_mlir
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.passes.pipeline import run_passes
from sure_ir.reference import evaluate

_TO_LLVM = (
    "--one-shot-bufferize=bufferize-function-boundaries"
    " function-boundary-type-conversion=identity-layout-map",
    "--buffer-results-to-out-params=modify-public-functions",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm=approximate-log1p=false",
    "--convert-math-to-libm",
)
_LAST = ("--convert-to-llvm", "--reconcile-unrealized-casts")
_MARGIN = 16
_POISON = 0x5A


def _tool(name, text, *flags):
    if shutil.which(name) is None:
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *flags], input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{done.stderr}\n{text}"
    return done.stdout


def mlir_opt(text, *flags):
    return _tool("mlir-opt-22", text, *flags)


def lowered(function, *passes, generic=False):
    """The text of `function` after `passes`."""
    module, context = build_module(function), new_context()
    run_passes(passes, context, module)
    return print_mlir(module, context, generic)


class Upstream:
    """A compiled module. Its functions take arrays and integers; tensor results become last arguments."""

    def __init__(self, text):
        # Only where needed: this pass also rewrites minimumf and maximumf, and loses the sign of a zero.
        expand = ["--arith-expand=include-bf16"] if "bf16" in text else []
        converted = mlir_opt(text, *_TO_LLVM, *expand, *_LAST)
        module = llvm.parse_assembly(_tool("mlir-translate-22", converted, "--mlir-to-llvmir"))
        if "@memrefCopy" in converted or expand:
            # A copy into a strided view, as a pad becomes, and LLVM's rounding to bf16 call MLIR's runtime.
            libraries = Path(shutil.which("mlir-opt-22")).resolve().parents[1] / "lib"
            # Loaded globally, its copy of LLVM would take the place of CIRCT's and crash that on import.
            runtime = ctypes.CDLL(str(next(libraries.glob("libmlir_c_runner_utils.*"))))
            for name in ("memrefCopy", "__truncsfbf2", "__truncdfbf2"):
                llvm.add_symbol(name, ctypes.cast(runtime[name], ctypes.c_void_p).value)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features().flatten()
        machine = llvm.Target.from_default_triple().create_target_machine(features=features, opt=0)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def call(self, name, *arguments):
        words = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                strides = [stride // argument.itemsize for stride in argument.strides]
                words += [argument.ctypes.data, argument.ctypes.data, 0, *argument.shape, *strides]
            else:
                words.append(argument)
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(self._engine.get_function_address(name))(
            *words
        )

    def run(self, function, inputs, sizes=None):
        """The outputs of a lowered `function`. One that `inputs` gives no initial value starts as junk."""
        arrays, blocks = {}, []
        for name in function.inputs + function.outputs:
            tensor = function.tensors[name]
            shape = shape_of(tensor, sizes)
            blocks.append(np.empty(int(np.prod(shape)) + 2 * _MARGIN, DTYPES[tensor.element]))
            blocks[-1].view(np.uint8)[:] = _POISON
            arrays[name] = blocks[-1][_MARGIN:-_MARGIN].reshape(shape)
            if name in inputs:
                arrays[name][...] = inputs[name]
        self.call(function.name, *arrays.values(), *(sizes[name] for name in function.symbols))
        for name, block in zip(arrays, blocks, strict=True):
            margins = np.concatenate([block[:_MARGIN], block[-_MARGIN:]])
            assert (margins.view(np.uint8) == _POISON).all(), f"a store went outside {name}"
        return {name: arrays[name] for name in function.outputs}


def run_upstream(function, inputs, *passes, sizes=None):
    return Upstream(lowered(function, *passes)).run(function, inputs, sizes)


class BothLowerings:
    """`function` as affine loops and as scf loops, compiled together."""

    def __init__(self, function, tile=()):
        self._function = function
        self._copies = [replace(function, name=name) for name in ("as_affine", "as_scf")]
        pairs = zip(self._copies, (LowerToAffine, LowerToScf), strict=True)
        modules = [lowered(copy, lowering(tile)).splitlines() for copy, lowering in pairs]
        self.text = "\n".join(line for module in modules for line in module[1:-1])
        self.compiled = Upstream(self.text)

    def run(self, inputs, sizes=None):
        """The outputs, on which the two must agree."""
        affine, scf = (self.compiled.run(copy, inputs, sizes) for copy in self._copies)
        assert_same_bits(affine, scf)
        return affine

    def assert_agree_with_reference(self, inputs=None, sizes=None):
        inputs = random_inputs(self._function, sizes=sizes) if inputs is None else inputs
        assert_same_bits(self.run(inputs, sizes), evaluate(self._function, inputs, sizes))
