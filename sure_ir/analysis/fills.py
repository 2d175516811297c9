"""A tensor's fill, as an explicit choice around a read."""

from __future__ import annotations

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Tensor


def guarded_read(tensor: Tensor, read: ex.Access, value: ex.Expr) -> ex.Expr:
    """`value` where `read` lies inside `tensor`, and elsewhere the tensor's fill, if it has one."""
    if tensor.fill is None:
        return value
    return ex.choose(_inside(read.indices, tensor.extents), value, ex.convert(fill_value(tensor), value.type))


def fill_value(tensor: Tensor) -> ex.Const:
    """As the tensor would hold it, in the type in which that is computed."""
    assert tensor.fill is not None
    return ex.constant(as_stored(tensor.fill, tensor.element), ex.computed_as(tensor.element))


def _inside(subscripts: tuple[Affine, ...], extents: tuple[Affine, ...]) -> Domain:
    constraints = list(Domain.box(subscripts, extents).constraints())
    if not all(c.holds({}) for c in constraints if c.value.is_constant):
        return Domain(())
    return Domain.where(*(c for c in constraints if not c.value.is_constant))


def as_stored(value: float, element: str) -> float:
    if element not in ex.HALVES:
        return value
    import numpy as np

    from sure_ir.arguments import numpy_dtype

    with np.errstate(over="ignore"):
        return float(np.array(value).astype(np.float32).astype(numpy_dtype(element)))
