"""The `arith` ops that MLIR allows on vectors and xDSL 0.75 verifies only on scalars.

These stand-ins have the same names and generic form, so MLIR reads them as the real ones.
"""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, VectorType
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def, result_def, var_operand_def


def _stand_in(op_name: str) -> type[Operation]:
    @irdl_op_definition
    class OnVectors(IRDLOperation):
        name = op_name

        values = var_operand_def(VectorType)
        result = result_def(VectorType)
        predicate = opt_prop_def(IntegerAttr)
        fastmath = opt_prop_def(arith.FastMathFlagsAttr)

    return OnVectors


_STAND_INS = {
    op.name: _stand_in(op.name)
    for op in (
        arith.CmpfOp,
        arith.CmpiOp,
        arith.SelectOp,
        arith.SIToFPOp,
        arith.FPToSIOp,
        arith.UIToFPOp,
        arith.FPToUIOp,
        arith.ExtSIOp,
        arith.ExtUIOp,
        arith.TruncIOp,
    )
}


def on_vectors(op: Operation) -> Operation:
    """`op`, which is in no block yet, or a stand-in if it needs one."""
    if op.name not in _STAND_INS or not all(isinstance(value.type, VectorType) for value in op.operands):
        return op
    stand_in = _STAND_INS[op.name].create(
        operands=op.operands, result_types=op.result_types, properties=op.properties, attributes=op.attributes
    )
    stand_in.location = op.location
    op.drop_all_references()
    return stand_in
