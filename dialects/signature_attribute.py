"""A kernel's `Signature`: found from its systems, and kept on its function once they are lowered."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from xdsl.dialects import func
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, IndexType, MemRefType, StringAttr
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.builtin import Scope, element_of, location_of, strings
from sure_ir.dialects.model import Function, System, Tensor
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.dialects.sure import read_function
from sure_ir.dialects.sure.functions import has_plain_arguments

ATTRIBUTE = "sure.signature"


def signature_for(
    function: Function, writes_all: Callable[[System, Tensor], bool] = lambda system, tensor: False
) -> Signature:
    """`writes_all` may prove that a system leaves no element of an output that is not zeroed as it was."""

    def is_updated(name: str) -> bool:
        first = next(system for system in function.systems if name in system.tensors)
        tensor = first.tensors[name]
        nodes = (node for definition in first.definitions for node in ex.walk(definition.body))
        is_read = not first.is_short and any(
            isinstance(node, ex.Read) and node.source == name for node in nodes
        )
        return is_read or tensor not in first.outputs or not (tensor.zeroed or writes_all(first, tensor))

    def specs(names: tuple[str, ...]) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(n, function.tensors[n].element, function.tensors[n].extents) for n in names)

    updated = tuple(filter(is_updated, function.outputs))
    return Signature(
        function.name, specs(function.inputs), specs(function.outputs), function.symbols, updated
    )


def record_signature(op: func.FuncOp, signature: Signature | None = None) -> None:
    """Keep the signature as an attribute, unless there is one. A function that is no kernel gets none."""
    if ATTRIBUTE in op.attributes:
        return
    with suppress(SureError):
        signature = signature or signature_of(op)
    if signature is None:
        return
    scope = Scope((), signature.sizes)
    op.attributes[ATTRIBUTE] = DictionaryAttr(
        {
            "inputs": strings(tensor.name for tensor in signature.inputs),
            "outputs": strings(tensor.name for tensor in signature.outputs),
            "sizes": strings(signature.sizes),
            "updated": strings(signature.updated),
            "extents": ArrayAttr([scope.to_map(tensor.extents) for tensor in signature.tensors]),
        }
    )


def signature_of(op: func.FuncOp) -> Signature:
    """The recorded signature, or else that of the function's systems."""
    if ATTRIBUTE in op.attributes:
        try:
            return _recorded(op, op.attributes[ATTRIBUTE])
        except VerifyException as error:
            raise SureError(
                f"the {ATTRIBUTE} of '{op.sym_name.data}' is malformed: {error}", location_of(op)
            ) from None
    function = read_function(op)
    if not has_plain_arguments(op, function):
        raise SureError(
            f"'{op.sym_name.data}' is not a kernel as it stands",
            location_of(op),
            "a kernel takes memrefs, inputs before outputs, and then its sizes; it returns nothing",
        )
    return signature_for(function)


def _recorded(op: func.FuncOp, record: Attribute) -> Signature:
    fields = record.data if isinstance(record, DictionaryAttr) else {}

    def names(key: str) -> tuple[str, ...]:
        listed = fields.get(key)
        if not isa(listed, ArrayAttr[StringAttr]):
            raise VerifyException(f"'{key}' must be a list of names")
        return tuple(name.data for name in listed)

    inputs, outputs, sizes = names("inputs"), names("outputs"), names("sizes")
    count, types, maps = len(inputs + outputs), op.function_type.inputs.data, fields.get("extents")
    if not isa(maps, ArrayAttr[AffineMapAttr]) or len(maps) != count:
        raise VerifyException("'extents' must hold a map for each tensor")
    if len(types) < count or types[count:] != (IndexType(),) * len(sizes):
        raise VerifyException("it does not list the function's arguments")
    tensors = []
    for name, argument, extents in zip(inputs + outputs, types, maps, strict=False):
        if not isa(argument, MemRefType) or argument.get_num_dims() != len(extents.data.results):
            raise VerifyException(f"'{name}' is not a memref of its rank")
        tensors.append(
            TensorSpec(name, element_of(argument.element_type), Scope((), sizes).from_map(extents))
        )
    split = len(inputs)
    return Signature(
        op.sym_name.data, tuple(tensors[:split]), tuple(tensors[split:]), sizes, names("updated")
    )
