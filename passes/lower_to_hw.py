"""`--lower-to-hw`."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

from xdsl.context import Context
from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, ModuleOp
from xdsl.rewriter import Rewriter

from sure_ir.dialects.array.translation import design_ops, read_design
from sure_ir.dialects.sure import SystemOp
from sure_ir.passes.assign_schedule import design_of
from sure_ir.passes.base import system_ops
from sure_ir.passes.map_to_array import MapToArray, map_system
from sure_ir.passes.uniformize import uniformize_short_forms
from sure_ir.targets.hardware.assembly import Assembly
from sure_ir.targets.hardware.core_dialects import hw_modules


@dataclass(frozen=True)
class LowerToHw(MapToArray):
    """Turn each `array.design` into modules of CIRCT's `hw`, `comb` and `seq` dialects.

    There is one module for each kind of cell, and a top module with the links, the buffers, the control and
    a valid/ready stream for each port. They take the place of the designs and of their functions.

    A system without a design first gets one, from the options of `--map-to-array`, which this pass takes too.
    Without a `size` it has a cell for each processor. A float operator that has no unit is refused.
    """

    name = "lower-to-hw"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.design(op)
        modules = [m for design in design_ops(op) for m in hw_modules(Assembly(read_design(design)).circuits)]
        for lowered in [*design_ops(op), *(function for function in op.ops if system_ops(function))]:
            Rewriter.erase_op(lowered)
        op.body.block.add_ops(modules)

    def design(self, module: ModuleOp) -> None:
        """Give each system a design. One that it has stays, unless an option asks for another."""
        uniformize_short_forms(module)
        has_options = any(
            getattr(self, field.name) != field.default for field in fields(self) if field.name != "name"
        )
        for op, request in self.requests(module):
            if has_options or design_of(op) is None:
                projection = request.projection or _recorded(op, "projection")
                size = request.size or _recorded(op, "size")
                map_system(module, op, replace(request, projection=projection, size=size), is_fixed=True)


def _recorded(op: SystemOp, key: str) -> tuple[int, ...] | None:
    report = op.attributes.get("array")
    numbers = report.data.get(key) if isinstance(report, DictionaryAttr) else None
    return tuple(numbers.get_values()) if isinstance(numbers, DenseArrayBase) else None
