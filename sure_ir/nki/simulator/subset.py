"""The part of Python that the NKI compiler accepts, checked on the functions that a kernel can reach."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from sure_ir.diagnostics import Location, SureError, warn

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_REJECTED = {
    ast.AsyncFunctionDef: "`async`",
    ast.Global: "`global`: a kernel must depend on its arguments alone",
}
_DOUBTFUL = {
    ast.ListComp: "a comprehension",
    ast.DictComp: "a comprehension",
    ast.SetComp: "a comprehension",
    ast.GeneratorExp: "a generator",
    ast.Yield: "a generator",
    ast.YieldFrom: "a generator",
    ast.Lambda: "`lambda`",
    ast.Try: "`try`",
    ast.Raise: "`raise`",
}
_CLASS_BASES = ("NKIObject", "Enum", "IntEnum")


def check_subset(module: ast.Module, entry: str, file: str) -> None:
    """Refuse what the compiler is known to reject, and warn once of each thing that it may not take."""
    numpy_names = {
        alias.asname or alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name == "numpy"
    }
    doubts: dict[str, Location] = {}
    for definition in _reachable(module, entry):
        for node in ast.walk(definition):
            if not isinstance(node, ast.stmt | ast.expr):
                continue
            location = Location(file, node.lineno, node.col_offset + 1)
            if fault := _fault(node):
                raise SureError(f"the NKI compiler does not accept {fault}", location)
            if doubt := _doubt(node, numpy_names, entry):
                doubts.setdefault(doubt, location)
    for doubt, location in doubts.items():
        warn(f"the NKI compiler may not accept {doubt}", location)


def declare_fields(module: ast.Module) -> None:
    """To NKI, `size = None` in an `NKIObject` is a field. Python's `dataclass` wants it annotated."""
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef) and "NKIObject" in map(_last_name, node.bases):
            for position, statement in enumerate(node.body):
                match statement:
                    case ast.Assign(targets=[ast.Name() as target], value=value):
                        field = ast.AnnAssign(target, ast.Name("object", ast.Load()), value, simple=1)
                        node.body[position] = ast.fix_missing_locations(ast.copy_location(field, statement))


def _reachable(module: ast.Module, entry: str) -> Iterator[_Definition]:
    """A file may also hold host code, such as a NumPy reference, which is free to use all of Python."""
    unseen = {node.name: node for node in module.body if isinstance(node, _Definition)}
    names = [entry]
    while names:
        if definition := unseen.pop(names.pop(), None):
            yield definition
            names += [node.id for node in ast.walk(definition) if isinstance(node, ast.Name)]


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]


def _fault(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(args=ast.arguments(vararg=None, kwonlyargs=[_, *_])):
            return "a bare `*` in a signature"
        case ast.Call(func=ast.Name(id="tuple"), args=[ast.Call(func=ast.Name(id="range"))]):
            return "`tuple(range(...))`; append to a list in a loop"
        case ast.ClassDef(bases=bases) if len(bases) != 1 or _last_name(bases[0]) not in _CLASS_BASES:
            return "a class unless it is an enum or derives from nl.NKIObject alone"
        case ast.Constant(value=int(value)) if value >= 2**32:
            return "an integer of more than 32 bits"
        case ast.Set():
            return "a set; use a tuple"
        case ast.Dict(keys=keys) if any(
            isinstance(k, ast.Constant) and not isinstance(k.value, str) for k in keys
        ):
            return "a dict whose keys are not strings"
    return _REJECTED.get(type(node))


def _doubt(node: ast.AST, numpy_names: set[str], entry: str) -> str | None:
    match node:
        case ast.Compare(ops=ops) if any(isinstance(op, ast.Is | ast.IsNot) for op in ops):
            return "`is`; use `==`"
        case ast.For(target=ast.Tuple()):
            return "a tuple as the target of `for`"
        case ast.FunctionDef(args=ast.arguments(kwarg=ast.arg())):
            return "`**kwargs`"
        case ast.FunctionDef(name=name, decorator_list=marks) if name != entry and "jit" in map(
            _last_name, marks
        ):
            return "@nki.jit on a function that the kernel calls"
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name))) if name in numpy_names:
            return "a call of NumPy"
    return _DOUBTFUL.get(type(node))
