"""Builds native kernels straight from MLIR text."""

from xdsl.context import Context
from xdsl.dialects import affine, arith, builtin, func, math, memref, scf, vector
from xdsl.parser import Parser

from sure_ir.arguments import Binder
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.targets.cpu.compile import object_code
from sure_ir.targets.cpu.host import cpu_target
from sure_ir.targets.cpu.jit import NativeFunction


def tensor(name, element, *extents):
    return TensorSpec(name, element, tuple(map(Affine.of, extents)))


def function_of(body, inputs, outputs, sizes=(), updated=(), name="test"):
    """A func and its signature. In `body`, arguments go by their names, and `$A` is the type of %A."""
    signature = Signature(name, tuple(inputs), tuple(outputs), tuple(sizes), tuple(updated))
    arguments = []
    for spec in signature.tensors:
        shape = "".join(f"{extent if extent.is_constant else '?'}x" for extent in spec.extents)
        arguments.append(f"%{spec.name}: memref<{shape}{spec.element}>")
        body = body.replace(f"${spec.name}", f"memref<{shape}{spec.element}>")
    arguments += [f"%{size}: index" for size in sizes]
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 4, 8, 16))
    context = Context(allow_unregistered=True)
    for dialect in (
        builtin.Builtin,
        func.Func,
        affine.Affine,
        arith.Arith,
        math.Math,
        scf.Scf,
        memref.MemRef,
        vector.Vector,
    ):
        context.load_dialect(dialect)
    text = f"func.func @test({', '.join(arguments)}) {{\n{constants}{body}\nfunc.return\n}}"
    # Not verified: xDSL wrongly refuses comparisons, selects and conversions of vectors.
    module = Parser(context, text).parse_module()
    return module.body.block.first_op, signature


def parallel(index, lower, upper, step, body):
    """xDSL reads scf.parallel only in its generic form."""
    return f"""
        "scf.parallel"({lower}, {upper}, {step}) <{{operandSegmentSizes = array<i32: 1, 1, 1, 0>}}> ({{
        ^bb0({index}: index):
          {body}
          scf.reduce
        }}) : (index, index, index) -> ()"""


def kernel_of(func_op, signature, target=None):
    """A callable like those that `Program.compile` gives."""
    native = NativeFunction(object_code(func_op, signature, target or cpu_target("host")), signature)
    binder = Binder(signature)

    def kernel(threads=1, out=None, sizes=None, **arrays):
        call = binder.bind(arrays, out, sizes)
        native(call, threads)
        return call.results()

    return kernel
