"""A system restated in the names that its function has for sizes and tensors."""

from __future__ import annotations

from dataclasses import replace

from xdsl.ir import Operation

from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.model import System, Tensor


def with_sizes(system: System, sizes: dict[str, Affine]) -> System:
    if all(size.name == name for name, size in sizes.items()):
        return system
    fixed = {name: value for name, value in system.parameters.items() if value is not None}
    symbols = dict.fromkeys(sorted({name for size in sizes.values() for name in size.names}))
    typical = {
        new: size for old, size in system.typical.items() if (new := sizes.get(old, Affine.of(old)).name)
    }
    return replace(system.substitute(sizes), parameters={**fixed, **symbols}, typical=typical)


def with_tensor_names(system: System, names: dict[str, str], place: Operation | Location | None) -> System:
    if all(old == new for old, new in names.items()):
        return system
    location = location_of(place) if isinstance(place, Operation) else place
    if system.short is not None:
        for local in system.short.locals:
            names = names | {local.name: fresh_name(local.name, names.values())}
        renamed_locals = tuple(replace(t, name=names[t.name]) for t in system.short.locals)
        system = replace(system, short=replace(system.short, locals=renamed_locals))

    def rename(node: ex.Expr) -> ex.Expr:
        return replace(node, source=names[node.source]) if isinstance(node, ex.Read) else node

    inputs: dict[str, Tensor] = {}
    for tensor in system.inputs:
        renamed = replace(tensor, name=names[tensor.name])
        if inputs.setdefault(renamed.name, renamed).fill is None:
            inputs[renamed.name] = renamed
        elif tensor.fill is not None and repr(inputs[renamed.name].fill) != repr(tensor.fill):
            raise SureError(f"'{renamed.name}' is passed twice, with different fills", location)
    return replace(
        system,
        inputs=tuple(inputs.values()),
        outputs=tuple(replace(t, name=names[t.name]) for t in system.outputs),
        definitions=tuple(
            replace(d, target=names[d.target] if d.is_output else d.target, body=ex.rewrite(d.body, rename))
            for d in system.definitions
        ),
        data={names[name]: values for name, values in system.data.items()},
        storage=tuple(replace(s, tensor=s.tensor and names[s.tensor]) for s in system.storage),
    )
