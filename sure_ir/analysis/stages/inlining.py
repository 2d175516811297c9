"""Computes a producer where it is read, if that costs less than keeping it in a buffer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sure_ir.analysis.sets import Forms
from sure_ir.analysis.stages.forming import independent_stage, with_steps
from sure_ir.analysis.stages.structure import reductions_in
from sure_ir.analysis.stages.workload import Use, Workload, slots, typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram

_KEEPING_SLOTS = 3
"""What it costs to store an element and keep it in the cache, in additions."""
_TRANSPOSED_SLOTS = 4
_LARGEST_BODY = 120
"""Nodes. Larger bodies spill registers, and compile slowly."""


def inline_producers(
    program: StagedProgram, pays: Callable[[Stage, Sequence[Stage], bool], bool] = lambda *given: given[-1]
) -> StagedProgram:
    """For a program without groups. A stage whose method is chosen stays as it is.

    `pays` has the last word. It takes a producer, its consumers, and whether inlining would pay on a CPU.
    """
    stages: dict[int, Stage] = dict(enumerate(program.stages))
    writers: dict[str, list[int]] = defaultdict(list)
    readers: dict[str, list[int]] = defaultdict(list)
    for position, stage in stages.items():
        for table, names in ((writers, stage.writes), (readers, stage.reads)):
            for name in names:
                table[name].append(position)
    buffers, sizes = Buffers(program.symbols, program.tensors.values()), typical_sizes(program)
    internal = {tensor.name for tensor in program.buffers}
    for position in list(stages):
        producer, name = stages[position], stages[position].writes[0]
        consumers = [stages[n] for n in readers[name] if n > position]
        if (
            name in internal
            and writers[name] == [position]
            and len(consumers) == len(readers[name])
            and all(stage.is_independent and stage.choice is None for stage in (producer, *consumers))
            and all(n < position for source in producer.reads for n in writers[source])
            and _point_of(producer.definition, producer.definition.subscripts) is not None
            and pays(producer, consumers, _pays(producer.definition, consumers, sizes))
        ):
            for n in readers[name]:
                stages[n] = independent_stage(buffers, _inlined(producer.definition, stages[n].definition))
            del stages[position]
    return with_steps(program, stages.values())


def _point_of(producer: Definition, element: Forms) -> dict[str, Affine] | None:
    """The point that writes `element`, if each index is one subscript, give or take a shift."""
    point: dict[str, Affine] = {}
    for own, subscript in zip(producer.subscripts, element, strict=True):
        names = [name for name in producer.indices if name in own.names]
        if len(names) == 1 and own.is_linear and abs(sign := own.coefficient(names[0])) == 1:
            point[names[0]] = (subscript - own.substitute({names[0]: Affine()})) * sign
    return point if len(point) == len(producer.indices) else None


def _inlined(producer: Definition, consumer: Definition) -> Definition:
    def computed(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Read) or node.source != producer.target:
            return node
        return ex.substitute(producer.body, _point_of(producer, node.indices) or {})

    return replace(consumer, body=ex.rewrite(consumer.body, computed))


def _pays(producer: Definition, consumers: Sequence[Stage], sizes: Mapping[str, int]) -> bool:
    nodes, uses = list(ex.walk(producer.body)), []
    for consumer in consumers:
        own = [use for use in Workload(consumer.definition, sizes).uses if use.read.source == producer.target]
        if len(own) * len(nodes) + len(list(ex.walk(consumer.definition.body))) > _LARGEST_BODY:
            return False
        uses += own
    repeats = sum(use.times for use in uses) / Workload(producer, sizes).points
    if not all(form.is_linear for use in uses for form in use.read.indices):
        return False
    if reductions_in(producer.body):
        return len(uses) == 1 and repeats <= 1 and _is_epilogue(consumers[0].definition, uses[0])
    is_regular = all(
        not isinstance(node, ex.If | ex.Lookup)
        and all(form.is_linear for form in getattr(node, "indices", ()))
        for node in nodes
    )
    if any(isinstance(part, ex.Lookup) or not is_regular for use in uses for part in use.around):
        return False
    is_packed = all(consumer.structure.kind == "contraction" for consumer in consumers)
    return (repeats - 1) * _slots_of_a_point(producer, is_packed) - repeats <= _KEEPING_SLOTS


def _is_epilogue(consumer: Definition, use: Use) -> bool:
    """Whether the consumer is a map that takes each result once, so that the reduction keeps its shape."""
    names = [(form - form.constant).name for form in use.read.indices if not form.is_constant]
    return (
        not use.around
        and not reductions_in(consumer.body)
        and None not in names
        and len(set(names)) == len(names)
        and set(names) >= set(consumer.indices)
        and all(form.is_linear for form in consumer.subscripts)
    )


def _slots_of_a_point(producer: Definition, is_packed: bool) -> int:
    """What stays the same along a row is computed once for it. A contraction packs any layout alike."""
    row = producer.subscripts[-1].names.intersection(producer.indices) if producer.subscripts else frozenset()
    total = 0
    for node in (node for node in ex.walk(producer.body) if not row or not row.isdisjoint(node.names)):
        if isinstance(node, ex.Read):
            is_transposed = any(not row.isdisjoint(form.names) for form in node.indices[:-1])
            total += _TRANSPOSED_SLOTS if is_transposed and not is_packed else 1
        total += slots(node)
    return total
