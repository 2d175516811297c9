"""From the text of a program, in either format, to systems that have passed their checks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sure_ir.diagnostics import Source, SureError, UsageError, suggest
from sure_ir.lang.files import function_name

if TYPE_CHECKING:
    from xdsl.context import Context
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

    from sure_ir.dialects.model import Function, System

FORMATS = ("sure", "mlir")


@dataclass(frozen=True)
class Reading:
    """How to read a text. `name` names the function of a `.sure` file, and picks one of an MLIR module."""

    format: str
    name: str | None = None
    params: Mapping[str, float] = field(default_factory=dict)
    dtype: str | None = None
    symbolic: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise UsageError(f"unknown format {self.format!r}", hint="use " + " or ".join(FORMATS))
        if self.format == "mlir" and (self.params or self.dtype or self.symbolic):
            raise UsageError(
                "parameters, an element type and symbolic sizes can be given only for a .sure program",
                hint="MLIR input has its sizes and types written in",
            )


def load_module(source: Source, reading: Reading, context: Context) -> ModuleOp:
    from sure_ir.dialects.sure import build_module, read_system
    from sure_ir.dialects.text import parse_mlir
    from sure_ir.passes.base import system_ops

    if reading.format == "sure":
        return build_module(load_function(source, reading))
    module = parse_mlir(source, context)
    check_systems(map(read_system, system_ops(module)))
    return module


def load_function(source: Source, reading: Reading) -> Function:
    if reading.format == "sure":
        from sure_ir.lang.elaborate import elaborate

        name = reading.name or function_name(source)
        function = elaborate(source, name, reading.params, reading.dtype, reading.symbolic)
        check_systems(function.systems)
        return function

    from sure_ir.dialects.sure import read_function
    from sure_ir.dialects.text import new_context

    return read_function(program_in(load_module(source, reading, new_context()), reading.name))


def check_systems(systems: Iterable[System]) -> None:
    for system in systems:
        from sure_ir.analysis.checks import check_system, warn_about

        check_system(system)
        warn_about(system)


def program_in(module: ModuleOp, name: str | None) -> FuncOp:
    """The function called `name`, or else the only one that holds a system."""
    from xdsl.dialects.func import FuncOp

    from sure_ir.dialects.builtin import location_of
    from sure_ir.passes.base import system_ops

    functions = {op.sym_name.data: op for op in module.walk() if isinstance(op, FuncOp) and system_ops(op)}
    if not functions:
        has_linalg = any(op.name.startswith("linalg.") for op in module.walk())
        hint = "apply --raise-linalg first" if has_linalg else "give the IR as it was before it was lowered"
        raise SureError("no function here holds a sure.system", location_of(module), hint)
    if name is None and len(functions) == 1:
        return next(iter(functions.values()))
    if name is None or name not in functions:
        listed = f"choose one by name: {', '.join(functions)}"
        problem = "several functions hold systems" if name is None else f"no function '{name}' holds a system"
        raise UsageError(problem, location_of(module), (name and suggest(name, functions)) or listed)
    return functions[name]
