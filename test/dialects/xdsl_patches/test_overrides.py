"""For each override of xDSL, a text that xDSL alone gets wrong. Once that is mended, the override can go."""

import inspect
from io import StringIO

import pytest
from xdsl.parser import Parser
from xdsl.printer import Printer

from support.linalg import after
from sure_ir.diagnostics import Source, SureError
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.dialects.xdsl_patches import missing_syntax
from sure_ir.dialects.xdsl_patches.mlir_parser import MlirParser
from sure_ir.dialects.xdsl_patches.mlir_printer import MlirPrinter

T, M = "tensor<2xf32>", "memref<2xf32>"
MAP = "affine_map<(i) -> (i)>"
RESOURCE = """"mine.hold"() {c = dense_resource<w> : tensor<1xi8>} : () -> ()
{-# dialect_resources: {builtin: {w: "0x0100000007"}} #-}"""


def inside(op):
    arguments = f"%t: {T}, %m: {M}, %s: tensor<f32>, %q: tensor<2x2xf32>, %x: f32, %n: i8, %v: vector<2xf32>"
    return f"func.func @f({arguments}) {{\n{op}\nreturn\n}}"


def holding(attribute):
    return f'"mine.hold"() {{c = {attribute}}} : () -> ()'


SYNTAX = {
    **{f"math.{test}": f"%r = math.{test} %x : f32" for test in ("isnan", "isinf", "isfinite", "isnormal")},
    "math.erfc": "%r = math.erfc %x : f32",
    "arith.remf": "%r = arith.remf %x, %x : f32",
    "arith.index_castui": "%r = arith.index_castui %n : i8 to index",
    "linalg.map": f"%r = linalg.map {{ math.exp }} ins(%t : {T}) outs(%t : {T})",
    "linalg.reduce": f"%r = linalg.reduce {{ arith.addf }} ins(%t : {T}) outs(%s : tensor<f32>) "
    "dimensions = [0]",
    "linalg.softmax": f"%r = linalg.softmax dimension(0) ins(%t : {T}) outs(%t : {T}) -> {T}",
    "linalg.dot": f"%r = linalg.dot ins(%t, %t : {T}, {T}) outs(%s : tensor<f32>) -> tensor<f32>",
    "tm_tensor.yield": f"""%r:2 = tm_tensor.scan dimension(0) inclusive(true)
        ins(%t : {T}) outs(%t, %s : {T}, tensor<f32>) {{
        ^bb0(%a: f32, %b: f32): tm_tensor.yield %a : f32 }} -> {T}, tensor<f32>""",
    "memref.global": f'memref.global "private" constant @w : {M} = dense<1.0>',
    "memref.copy": f"memref.copy %m, %m : {M} to {M}",
    "tensor.generate": f"%r = tensor.generate {{ ^bb0(%i: index): tensor.yield %x : f32 }} : {T}",
}
TWO_RESULTS = f"""%r:2 = linalg.generic {{indexing_maps = [{MAP}, {MAP}], iterator_types = ["parallel"]}}
    outs(%t, %t : {T}, {T}) {{ ^bb0(%a: f32, %b: f32): linalg.yield %a, %b : f32, f32 }} -> ({T}, {T})"""
ON_VECTORS = '%r = "arith.fptosi"(%v) : (vector<2xf32>) -> vector<2xi32>'
OTHER_PROPERTY = '%r = "arith.negf"(%x) <{novel = 1}> : (f32) -> f32'
MARKED_LOAD = '%r = "affine.load"(%m) <{map = affine_map<() -> (0)>}> {mine.mark} : (memref<2xf32>) -> f32'
CASES = [
    *(("_get_op_by_name", inside(text), name) for name, text in SYNTAX.items()),
    ("parse_operation _parse_op_result_list", holding("1"), 'loc("input.mlir":1:1)'),
    ("parse_comma_separated_list", inside(TWO_RESULTS), "linalg.generic"),
    ("_parse_generic_operation", inside(ON_VECTORS), "arith.fptosi"),
    ("_parse_generic_operation", inside(OTHER_PROPERTY), "novel = 1"),
    ("parse_dense_int_or_fp_elements_attr", holding('dense<"0x05"> : tensor<3xi1>'), "[true, false, true]"),
    ("print_attribute", holding(f"dense<[0.0, -0.0]> : {T}"), "-0.0"),
    ("_parse_builtin_densearray_attr parse_float", holding("array<f32: 0x7F800000>"), "0x7f800000"),
    ("_parse_location _parse_alias_def", holding("1") + ' loc(#a)\n#a = loc("far":7:8)', '"far":7:8'),
    ("_parse_location", holding("1") + ' loc("far":7:8 to :9)', '"far":7:8'),
    ("_lex_string_literal", holding("1") + r' loc("\C3\A9":7:8)', ":7:8"),
    ("_parse_dialect_resource_handle", RESOURCE, "0x0100000007"),
    ("print_op", inside(MARKED_LOAD), "mine.mark"),
]


def through_xdsl(text):
    """What it prints, or what it has to say. Some faults show only in a second module."""
    stream = StringIO()
    try:
        for _ in range(2):
            module = Parser(context := new_context(), text, "input.mlir").parse_module()
        module.verify()
        printer = Printer(stream=stream, print_debuginfo=True)
        printer.print_op(module)
        printer.print_metadata(context.loaded_dialects)
    except Exception as error:
        return error
    return stream.getvalue()


@pytest.mark.parametrize(("overrides", "text", "wanted"), CASES, ids=[case[2] for case in CASES])
def test_an_override_is_still_needed(overrides, text, wanted):
    context = new_context()
    modules = [parse_mlir(Source("input.mlir", text), context) for _ in range(2)]
    assert wanted in print_mlir(modules[1], context, locations=True)
    theirs = through_xdsl(text)
    assert isinstance(theirs, Exception) or wanted not in theirs, f"xDSL no longer needs {overrides} for this"


def test_resolve_operand_is_still_needed():
    text = '"mine.use"(%missing) : (f32) -> ()\n' + holding("1")
    with pytest.raises(SureError, match=r"input.mlir:1:12: .*'%missing' is not defined"):
        after(text)
    assert through_xdsl(text).span.start != text.index("%missing")


def test_every_override_has_a_case():
    tested = {"__init__", "resolve_operand", *(name for names, *_ in CASES for name in names.split())}
    for ours, theirs in ((MlirParser, Parser), (MlirPrinter, Printer)):
        methods = (name for name, member in vars(ours).items() if inspect.isfunction(member))
        assert {name for name in methods if hasattr(theirs, name)} <= tested
    assert missing_syntax._SYNTAX.keys() <= SYNTAX.keys()
