"""Every way from a program to its numbers. Each takes a function and its inputs."""

from support import parse_function
from support.upstream import lowered, run_upstream
from sure_ir.api import Program, parse
from sure_ir.lang.printer import print_function
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.reference import evaluate

ROADS = {
    "reference": evaluate,
    "printed": lambda function, inputs: evaluate(parse_function(print_function(function)), inputs),
    "custom IR": lambda function, inputs: evaluate(parse(lowered(function), format="mlir").function, inputs),
    "generic IR": lambda function, inputs: evaluate(
        parse(lowered(function, generic=True), format="mlir").function, inputs
    ),
    "affine": lambda function, inputs: run_upstream(function, inputs, LowerToAffine()),
    "scf": lambda function, inputs: run_upstream(function, inputs, LowerToScf()),
    "native": lambda function, inputs: Program(function).compile()(inputs),
}
