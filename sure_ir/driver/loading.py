"""From the text of a program, in either format, to systems that have passed their checks."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sure_ir.diagnostics import Location, Source, SureError, UsageError
from sure_ir.lang.files import function_name

if TYPE_CHECKING:
    from xdsl.context import Context
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

    from sure_ir.dialects.model import Function, System
    from sure_ir.dialects.signature import Signature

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
        if self.name is not None:
            check_name(self.name)
        if self.format == "mlir" and (self.params or self.dtype or self.symbolic):
            raise UsageError(
                "parameters, an element type and symbolic sizes can be given only for a .sure program",
                hint="MLIR input has its sizes and types written in",
            )


def load_module(source: Source, reading: Reading, context: Context) -> ModuleOp:
    from sure_ir.analysis.checks import warn_about
    from sure_ir.dialects.sure import build_module
    from sure_ir.dialects.text import parse_mlir

    if reading.format == "sure":
        return build_module(checked(read_program(source, reading)))
    module = parse_mlir(source, context)
    for system in check_systems(module):
        warn_about(system)
    return module


def check_systems(module: ModuleOp) -> list[System]:
    from sure_ir.analysis.checks import check_system
    from sure_ir.dialects.sure import read_system
    from sure_ir.passes.base import system_ops

    systems = [read_system(op) for op in system_ops(module)]
    for system in systems:
        check_system(system)
    return systems


def read_program(source: Source, reading: Reading) -> Function:
    """The one function of a text, before its checks."""
    if reading.format == "sure":
        from sure_ir.lang.elaborate import elaborate

        if re.search(r'^[ \t]*"?(builtin\.module|func\.func)\b', source.text, re.MULTILINE):
            hint = "name the file .mlir, or give -f mlir (format= in Python)"
            raise SureError(
                "this is MLIR, but it is being read as a .sure program", Location(source.name, 1, 1), hint
            )
        name = reading.name or function_name(source)
        return elaborate(source, name, reading.params, reading.dtype, reading.symbolic)

    from sure_ir.dialects.text import new_context, parse_mlir
    from sure_ir.driver.staged import read_any_function

    return read_any_function(program_in(parse_mlir(source, new_context()), reading.name))


def checked(function: Function) -> Function:
    from sure_ir.analysis.checks import check_function, warn_about

    check_function(function)
    for system in function.systems:
        warn_about(system)
    return function


def exact_signature(function: Function) -> Signature:
    """An output counts as updated only if some of its initial contents are really read or kept."""
    from sure_ir.analysis.checks.tensors import writes_all
    from sure_ir.dialects.signature_attribute import signature_for
    from sure_ir.driver.staged import StagedFunction

    return function.signature if isinstance(function, StagedFunction) else signature_for(function, writes_all)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise UsageError(f"the name of a function must be printable text, not {name!r}")


def program_in(module: ModuleOp, name: str | None) -> FuncOp:
    """The function called `name`, or else the only one that holds a system."""
    from xdsl.dialects.func import FuncOp

    from sure_ir.passes.staging import unlowered

    candidates = [op for op in module.walk() if isinstance(op, FuncOp) and unlowered(op)]
    chosen = choose_function(module, candidates, name)
    _refuse_linalg(chosen)
    return chosen


def _refuse_linalg(root: FuncOp | ModuleOp) -> None:
    from sure_ir.dialects.builtin import name_of

    if any(name_of(op).startswith(("linalg.", "tm_tensor.")) for op in root.walk()):
        from sure_ir.passes.raise_linalg import require_raised

        require_raised(root)


def choose_function(module: ModuleOp, candidates: Sequence[FuncOp], name: str | None) -> FuncOp:
    from sure_ir.dialects.builtin import location_of

    functions = {op.sym_name.data: op for op in candidates}
    if not functions:
        _refuse_linalg(module)
        hint = "give the IR as it was before it was lowered"
        raise SureError(
            "there is no program here: no function is made of sure.system ops", location_of(module), hint
        )
    if name is None and len(functions) == 1:
        return candidates[0]
    if name is None or name not in functions:
        problem = "there are several programs here" if name is None else f"there is no program '{name}' here"
        raise UsageError(problem, location_of(module), f"choose one by its name: {', '.join(functions)}")
    return functions[name]
