"""xDSL's printer, made to leave nothing out."""

from __future__ import annotations

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineExpr
from xdsl.printer import Printer

from sure_ir.dialects.named_linalg import contraction_maps
from sure_ir.dialects.xdsl_patches.dense_constants import is_number, print_dense

AFFINE_ACCESSES = ("affine.load", "affine.store", "affine.vector_load", "affine.vector_store")


class MlirPrinter(Printer):
    def print_op(self, op: Operation) -> None:
        """Takes the generic form for an op whose custom syntax in xDSL would leave something out."""
        outer = self.print_generic_format
        self.print_generic_format = outer or _has_lossy_syntax(op)
        super().print_op(op)
        self.print_generic_format = outer

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, builtin.DenseIntOrFPElementsAttr) and is_number(
            attribute.get_element_type()
        ):
            print_dense(self, attribute)
        else:
            super().print_attribute(attribute)


def _has_lossy_syntax(op: Operation) -> bool:
    if op.name == "linalg.matmul":
        return op.properties.get("indexing_maps") != builtin.ArrayAttr(contraction_maps("matmul"))
    return op.name in AFFINE_ACCESSES and bool(op.attributes)


def turn_symbols_into_dims(op: Operation) -> None:
    """xDSL reads each index of an affine access as a symbol, which MLIR refuses, and misprints real ones."""
    attribute = op.properties["map"]
    assert isinstance(attribute, builtin.AffineMapAttr)
    access = attribute.data
    dims = [AffineExpr.dimension(position) for position in range(access.num_dims + access.num_symbols)]
    plain = access.replace_dims_and_symbols(dims[: access.num_dims], dims[access.num_dims :], len(dims), 0)
    op.properties["map"] = builtin.AffineMapAttr(plain)
