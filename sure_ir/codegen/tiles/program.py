"""From a lean function to ordered steps and the buffers that they need in HBM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.codegen.tiles.intervals import hull, interval
from sure_ir.codegen.tiles.recurrences import Step, Sweep, kept_turns, ordered, stages_in
from sure_ir.codegen.tiles.scans import fused_into_reader
from sure_ir.codegen.tiles.splitting import Splitter
from sure_ir.codegen.tiles.stages import Stage, refusal, stages_for, written_points
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.targets import TrainiumTarget

_ELEMENTS_MAX = 2**31 - 1
_USE_DTYPE = "pass --dtype f32 or --dtype bf16 (dtype= in Python), or declare `type f32;`"


@dataclass(frozen=True)
class Buffer:
    element: str
    ranges: tuple[range, ...]
    """The subscripts that are kept."""
    shape: tuple[int, ...]


def tile_program(function: Function, target: TrainiumTarget) -> tuple[list[Step], dict[str, Buffer]]:
    _check_types(function)
    names, steps = _Names(function), []
    splitter = Splitter(target.partitions, names.new_variable)
    for system in function.systems:
        with bounded("map to Trainium", system.location):
            stages = _stages(system, names)
        steps += _split(_with_scans_fused(ordered(stages), set(names.tensors)), splitter)
    buffers = {name: _tensor_buffer(tensor) for name, tensor in names.tensors.items()}
    stages = list(stages_in(steps))
    for name in dict.fromkeys(stage.target for stage in stages if stage.target not in buffers):
        buffers[name] = _variable_buffer(name, steps, stages)
    for name, buffer in buffers.items():
        if not 0 < prod(buffer.shape) <= _ELEMENTS_MAX:
            raise SureError(
                f"'{name}' has {prod(buffer.shape)} elements, but NKI takes from 1 to {_ELEMENTS_MAX}",
                function.systems[0].location,
                "choose other sizes with -D",
            )
    return steps, buffers


def _check_types(function: Function) -> None:
    location = function.systems[0].location
    if function.symbols:
        raise SureError(
            f"an NKI kernel needs fixed sizes, but '{function.symbols[0]}' is symbolic",
            location,
            f"give it a value with -D {function.symbols[0]}=...",
        )
    for tensor in function.tensors.values():
        if tensor.element == "f64":
            raise SureError(
                f"Trainium has no f64, which is the type of '{tensor.name}'", location, _USE_DTYPE
            )
    for definition in (definition for system in function.systems for definition in system.definitions):
        nodes = list(ex.walk(definition.body))
        if any(node.type == "f64" for node in nodes):
            raise refusal(definition.target, definition.location, "it computes in f64", _USE_DTYPE)
        # An i32 input may be read as a real number.
        computed = (
            node for node in nodes if not isinstance(node, ex.Read | ex.Const | ex.If | ex.IndexValue)
        )
        if definition.body.type == "i32" or any(node.type == "i32" for node in computed):
            reason = "it computes in i32, which the engines would round to f32"
            raise refusal(definition.target, definition.location, reason, _USE_DTYPE)


@dataclass
class _Names:
    """Gives every variable, and every state of a tensor that several systems write, a buffer of its own."""

    function: Function
    tensors: dict[str, Tensor] = field(default_factory=dict)
    current: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._taken = set(self.function.tensors)
        self.tensors = {name: self.function.tensors[name] for name in self.function.inputs}
        self.current = {name: name for name in self.tensors}

    def new_variable(self, wanted: str) -> str:
        self._taken.add(name := fresh_name(wanted, self._taken))
        return name

    def new_state(self, tensor: Tensor, system: System) -> str:
        last = next(
            s for s in reversed(self.function.systems) if any(t.name == tensor.name for t in s.outputs)
        )
        name = tensor.name if system is last else self.new_variable(tensor.name)
        self.tensors[name] = self.function.tensors[tensor.name]
        return name


def _stages(system: System, names: _Names) -> list[Stage]:
    kept = {name: names.new_variable(name) for name in system.variables}

    def in_hbm(definition: Definition) -> Definition:
        def rule(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.Read) and node.source not in names.current:
                reason = f"it needs what '{node.source}' held before, and a kernel's results start empty"
                raise refusal(definition.target, definition.location, reason, "pass those values as an input")
            if isinstance(node, ex.Access):
                source = (kept if isinstance(node, ex.Tap) else names.current)[node.source]
                return ex.Read(source, node.indices, type=node.type)
            return node

        return replace(definition, body=ex.rewrite(definition.body, rule))

    needs = {
        name: [tap.source for d in own for tap in ex.taps(d.body)] for name, own in system.variables.items()
    }
    recursive = {name for members in components(needs) for name in members if set(needs[name]) & set(members)}
    stages = []
    for name, definitions in system.variables.items():
        stages += stages_for(kept[name], [*map(in_hbm, definitions)], may_merge=name not in recursive)
    states = {tensor.name: names.new_state(tensor, system) for tensor in system.outputs}
    for tensor in system.outputs:
        definitions = [d for d in system.of_kind("output") if d.target == tensor.name]
        definitions += _unwritten(names.function.tensors[tensor.name], definitions, system)
        stages += stages_for(states[tensor.name], [*map(in_hbm, definitions)], may_merge=True)
    names.current |= states
    return stages


def _unwritten(tensor: Tensor, definitions: Sequence[Definition], system: System) -> list[Definition]:
    """A definition that keeps the elements which `definitions` leave alone, if there are any."""
    polyhedra, indices = Polyhedra(), tuple(f"e{n}" for n in range(len(tensor.extents)))
    element = variables(indices)
    rest = polyhedra.set(indices, Domain.box(element, tensor.extents))
    for definition in definitions:
        rest = rest.subtract(written_points(definition).range())
    if rest.is_empty():
        return []
    before, domain = ex.Read(tensor.name, element, type=tensor.element), polyhedra.domain(rest, indices)
    return [Definition("output", tensor.name, indices, domain, before, element, location=system.location)]


def _with_scans_fused(steps: list[Step], tensors: set[str]) -> list[Step]:
    for scan in [step for step in steps if isinstance(step, Stage) and step.target not in tensors]:
        if fusion := fused_into_reader(scan, list(stages_in(steps))):
            reader, fused = fusion
            others = (step for step in steps if isinstance(step, Sweep) or step.target != scan.target)
            steps = [fused if step is reader else step for step in others]
    return steps


def _split(steps: Sequence[Step], splitter: Splitter) -> list[Step]:
    parts: list[Step] = []
    for step in steps:
        if isinstance(step, Sweep):
            parts.append(replace(step, steps=tuple(_split(step.steps, splitter))))
        else:
            parts += splitter.split(step)
    return parts


def _tensor_buffer(tensor: Tensor) -> Buffer:
    shape = tuple(extent.constant for extent in tensor.extents)
    return Buffer(tensor.element, tuple(map(range, shape)), shape)


def _variable_buffer(name: str, steps: Sequence[Step], stages: Sequence[Stage]) -> Buffer:
    """The box around all that is written. Along a sweep only the turns that are still needed are kept."""
    written = (
        [interval(form, stage.ranges) for form in stage.subscripts]
        for stage in stages
        if stage.target == name
    )
    ranges = tuple(map(hull, zip(*written, strict=True)))
    shape = [len(values) for values in ranges]
    for sweep in steps:
        if isinstance(sweep, Sweep) and name in sweep.positions:
            position = sweep.positions[name]
            shape[position] = min(shape[position], kept_turns(sweep, name, stages) or shape[position])
    return Buffer("f32", ranges, tuple(shape))
