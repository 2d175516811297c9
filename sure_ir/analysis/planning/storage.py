"""Gives each variable of an ordered system its storage: a scalar, an output tensor, or a folded buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sure_ir.analysis.dependences import Dataflow, Dependence, effort
from sure_ir.analysis.planning.folding import cell_count, folded
from sure_ir.analysis.planning.memory import Buffer, Memory
from sure_ir.analysis.planning.timeline import Timeline
from sure_ir.analysis.planning.verification import buffer_faults
from sure_ir.analysis.sets import EffortError, Forms, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition, Storage, System


def fold_storage(ordered: System, flow: Dataflow | None = None) -> System:
    """The system with storage that is safe under its orders, their parallel positions included.

    The orders must keep every dependence. `flow` saves time if the caller has it for these definitions.
    """
    with effort("fold into buffers", ordered):
        timeline = Timeline(flow or Dataflow(ordered), ordered)
        memory = Memory(replace(ordered, storage=tuple(folded(timeline, name) for name in ordered.variables)))
        for own in sorted(memory.storage.values(), key=lambda storage: -cell_count(storage.extents)):
            if own.extents:
                _move_into_output(timeline, memory, own)
        return replace(ordered, storage=tuple(memory.storage.values()))


def _move_into_output(timeline: Timeline, memory: Memory, own: Storage) -> None:
    """Give up the variable's `own` buffer, if some place in an output can be proved safe."""
    with suppress(EffortError), bounded("place in an output"):
        for home in homes(timeline.flow, own.variable):
            memory.storage[own.variable] = home
            if not any(buffer_faults(timeline, memory, Buffer(str(home.tensor), is_tensor=True))):
                return
    memory.storage[own.variable] = own


def footprint(system: System) -> int:
    """About how many cells a planned system allocates."""
    return sum(cell_count(storage.extents) for storage in system.storage if storage.extents)


def homes(flow: Dataflow, variable: str) -> Iterator[Storage]:
    """Ways to lay a variable over the written elements of an output, whatever the order."""
    writers = flow.equations[variable]
    main = flow.definitions[writers[-1]]
    outputs = [d for d in flow.definitions if d.is_output and d.body.type == main.body.type]
    # A tap that moves with the axis of a reduction is at no one point for the element.
    taps = (
        (d, tap)
        for d in outputs
        for tap in ex.taps(d.body)
        if tap.names <= {*d.indices, *flow.system.symbols}
    )
    tapping = [(d, tap.indices) for d, tap in taps if tap.source == variable]
    alike = [(d, variables(main.indices)) for d in outputs]
    layouts = ((d.target, _element_at(d, point, main.indices)) for d, point in tapping + alike)
    for tensor, cell in dict.fromkeys(layouts):
        if cell is None:
            continue
        storage = Storage(variable, main.indices, cell, tensor=tensor)
        cells = (
            flow.image(w, storage.cell_at(variables(flow.definitions[w].indices))).range() for w in writers
        )
        written = flow.written(flow.outputs[tensor][0]).range()
        for output in flow.outputs[tensor][1:]:
            written = written.union(flow.written(output).range())
        if all(used.is_subset(written) for used in cells):
            yield storage


def _element_at(output: Definition, point: Forms, indices: Sequence[str]) -> Forms | None:
    """The element that `output` writes when it taps `point`, in terms of the variable's `indices`."""
    solved: dict[str, Affine] = {}
    for index, form in zip(indices, point, strict=True):
        names = [name for name in output.indices if name in form.names]
        if len(names) == 1 and form.is_linear and abs(sign := form.coefficient(names[0])) == 1:
            value = (Affine.of(index) - (form - Affine.of(names[0]) * sign)) * sign
            if names[0] not in solved or names[0] == index:
                solved[names[0]] = value
    if any(
        name in form.names and name not in solved for form in output.subscripts for name in output.indices
    ):
        return None
    return tuple(form.substitute(solved) for form in output.subscripts)


def vacating(flow: Dataflow, home: Storage) -> list[Dependence]:
    """What an order must keep so that a variable has left each element before the result is put there."""
    assert home.tensor is not None
    memory = Memory(replace(flow.system, storage=(home,)))
    found = []
    for reader, sites in enumerate(flow.sites):
        for site in sites:
            if isinstance(site.access, ex.Tap) and site.access.source == home.variable:
                elements = site.relation.apply_range(flow.polyhedra.map(home.indices, home.cell))
                found += flow.before_outputs(reader, elements, home.tensor, site.access)
    return [edge for edge in found if not memory.is_idle(flow.polyhedra, flow.definitions[edge.sink])]
