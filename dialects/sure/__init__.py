"""The `sure` dialect. `read_system` and `replace_system` go between an op and its plain data."""

from sure_ir.dialects.sure.body_ops import IfOp, IndexOp, LookupOp, ReadOp, ReduceOp, TapOp, YieldOp
from sure_ir.dialects.sure.definition_ops import DefinitionOp, EquationOp, InputOp, OutputOp, StorageOp
from sure_ir.dialects.sure.functions import read_function
from sure_ir.dialects.sure.reader import read_system
from sure_ir.dialects.sure.short_ops import DefineOp, LocalOp, ReductionOp
from sure_ir.dialects.sure.system_op import Sure, SystemOp
from sure_ir.dialects.sure.verification import Readable
from sure_ir.dialects.sure.writer import build_module, build_system, replace_system

# The reader imports the op, so the op cannot name its own verifier.
SystemOp.traits.add_trait(Readable())

__all__ = [
    "DefineOp",
    "DefinitionOp",
    "EquationOp",
    "IfOp",
    "IndexOp",
    "InputOp",
    "LocalOp",
    "LookupOp",
    "OutputOp",
    "ReadOp",
    "ReduceOp",
    "ReductionOp",
    "StorageOp",
    "Sure",
    "SystemOp",
    "TapOp",
    "YieldOp",
    "build_module",
    "build_system",
    "read_function",
    "read_system",
    "replace_system",
]
