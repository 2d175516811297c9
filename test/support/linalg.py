"""Modules in linalg, written with named ops, and what upstream MLIR computes for them."""

import re

import numpy as np

import sure_ir
from support import DTYPES, assert_same_bits
from support.upstream import Upstream, mlir_opt
from sure_ir.diagnostics import Source, handling
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.pipeline import run_passes
from sure_ir.passes.raise_linalg import RaiseLinalg
from sure_ir.passes.verify_uniform import VerifyUniform


def shaped(shape, element="f32", kind="tensor"):
    return f"{kind}<{''.join(f'{extent}x' for extent in shape)}{element}>"


def one_op(op, *types):
    """A function @f of one named op, whose operands are its arguments. The last is the output."""
    names = [f"%a{n}" for n in range(len(types))]
    arguments = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    operands = f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])}) outs({names[-1]} : {types[-1]})"
    if types[-1].startswith("memref"):
        return f"func.func @f({arguments}) {{\n  {op} {operands}\n  return\n}}"
    result = types[-1]
    body = f"%r = {op} {operands} -> {result}\n  return %r : {result}"
    return f"func.func @f({arguments}) -> {result} {{\n  {body}\n}}"


def window(strides, dilations):
    vector = f"vector<{len(strides)}xi64>"
    return f"{{strides = dense<{list(strides)}> : {vector}, dilations = dense<{list(dilations)}> : {vector}}}"


def generalized(text):
    return mlir_opt(text, "--linalg-generalize-named-ops")


def after(text, *passes):
    """The text after `passes`, which must have no remarks to make."""
    context, remarks = new_context(), []
    module = parse_mlir(Source("input.mlir", text), context)
    with handling(remarks.append):
        run_passes(passes, context, module)
    assert not remarks, "\n".join(map(str, remarks))
    return print_mlir(module, context)


def random_arrays(shapes, elements):
    random = np.random.default_rng(0)
    return [
        np.asarray(random.standard_normal(shape) * (8 if element == "i32" else 1)).astype(DTYPES[element])
        for shape, element in zip(shapes, elements, strict=True)
    ]


def static_arguments(text):
    """Random arrays for the arguments of the first function."""
    types = re.findall(
        r"(?:tensor|memref)<((?:\d+x)*)(\w+)>", re.search(r"func.func @\w+\(([^)]*)\)", text)[1]
    )
    shapes = [tuple(map(int, extents.split("x")[:-1])) for extents, _ in types]
    return random_arrays(shapes, [element for _, element in types])


def upstream_results(text, arguments, results=()):
    """What @f returns, in arrays like `results`. Without any, what it leaves in its last argument."""
    arrays = [np.array(array) for array in (*arguments, *results)]
    Upstream(text).call("f", *arrays)
    return arrays[len(arguments) :] or arrays[-1:]


def raised(text):
    return after(text, RaiseLinalg(), VerifyUniform(strict=True))


def same_bits(actual, wanted):
    assert_same_bits(dict(enumerate(actual)), dict(enumerate(wanted)))


def assert_runs_as_upstream(text, arguments, results=(), backends=("reference", "native"), given=None):
    """As affine loops through upstream, and as a program. A kernel takes `given`, if not all `arguments`."""
    wanted, systems = upstream_results(text, arguments, results), raised(text)
    same_bits(upstream_results(after(systems, LowerToAffine()), arguments, results), wanted)
    program = sure_ir.parse(systems, format="mlir")
    for backend in backends:
        actual = list(program.compile(backend)(*(arguments if given is None else given)).values())
        if backend == "nki-sim":
            for got, want in zip(actual, wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
        else:
            same_bits(actual, wanted)
    return program
