"""From a lean function to ordered steps and the buffers that they need in HBM."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from sure_ir.analysis.graphs import components
from sure_ir.analysis.intervals import hull, interval
from sure_ir.analysis.sets import bounded
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.targets.trainium.integers import with_exact_integers
from sure_ir.targets.trainium.parts import Part, for_the_engines, parts_for, refusal
from sure_ir.targets.trainium.recurrences import Step, Sweep, kept_turns, ordered, parts_in
from sure_ir.targets.trainium.scans import fused_into_reader
from sure_ir.targets.trainium.splitting import Splitter

_ELEMENTS_MAX = 2**31 - 1
_USE_DTYPE = "pass --dtype f32 or --dtype bf16 (dtype= in Python), or declare `type f32;`"


@dataclass(frozen=True)
class Buffer:
    element: str
    ranges: tuple[range, ...]
    """The subscripts that are kept."""
    shape: tuple[int, ...]


def tile_program(function: Function, target: TrainiumTarget) -> tuple[list[Step], dict[str, Buffer]]:
    _check_mappable(function)
    taken = set(function.tensors)

    def new_variable(wanted: str) -> str:
        taken.add(name := fresh_name(wanted, taken))
        return name

    systems = []
    for system in function.systems:
        with bounded("map to Trainium", system.location):
            systems.append(_parts(system, {name: new_variable(name) for name in system.variables}))
    every = [part for parts in systems for part in parts]
    integers = {part.target for part in every if not ex.is_float(part.body.type)}
    exact = iter(with_exact_integers(every, frozenset(function.inputs)))
    splitter, steps = Splitter(target.partitions, new_variable), []
    for system_parts in systems:
        parts = [for_the_engines(next(exact)) for _ in system_parts]
        steps += _split(_with_scans_fused(ordered(parts), set(function.tensors)), splitter)
    buffers = {name: _tensor_buffer(tensor) for name, tensor in function.tensors.items()}
    parts = list(parts_in(steps))
    for name in dict.fromkeys(part.target for part in parts if part.target not in buffers):
        buffers[name] = replace(
            _variable_buffer(name, steps, parts), element="i32" if name in integers else "f32"
        )
    for name, buffer in buffers.items():
        if not 0 < prod(buffer.shape) <= _ELEMENTS_MAX:
            raise SureError(
                f"'{name}' has {prod(buffer.shape)} elements, but NKI takes from 1 to {_ELEMENTS_MAX}",
                function.systems[0].location,
                "choose other sizes with -D",
            )
    return steps, buffers


def _check_mappable(function: Function) -> None:
    location = function.systems[0].location
    if not function.outputs:
        raise SureError("an NKI kernel must return a tensor, but there is no output", location)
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
        if tensor.element == "i64" and tensor.name in (*function.inputs, *function.outputs):
            raise SureError(f"Trainium has no i64, which is the type of '{tensor.name}'", location, "use i32")
    for definition in (definition for system in function.systems for definition in system.definitions):
        if any(node.type == "f64" for node in ex.walk(definition.body)):
            raise refusal(definition.target, definition.location, "it computes in f64", _USE_DTYPE)


def _parts(system: System, buffer_names: Mapping[str, str]) -> list[Part]:
    """`buffer_names` has one for each variable, which no tensor or variable of another system has."""

    def as_read(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Tap):
            return ex.Read(buffer_names[node.source], node.indices, type=node.type)
        return node

    def in_hbm(definitions: Iterable[Definition]) -> list[Definition]:
        return [replace(definition, body=ex.rewrite(definition.body, as_read)) for definition in definitions]

    needs = {
        name: [tap.source for d in own for tap in ex.taps(d.body)] for name, own in system.variables.items()
    }
    recursive = {name for members in components(needs) for name in members if set(needs[name]) & set(members)}
    parts = []
    for name, definitions in system.variables.items():
        parts += parts_for(buffer_names[name], in_hbm(definitions), may_merge=name not in recursive)
    for tensor in system.outputs:
        faces = (face for face in system.of_kind("output") if face.target == tensor.name)
        parts += parts_for(tensor.name, in_hbm(faces), may_merge=True)
    return parts


def _with_scans_fused(steps: list[Step], tensors: set[str]) -> list[Step]:
    for scan in [step for step in steps if isinstance(step, Part) and step.target not in tensors]:
        if fusion := fused_into_reader(scan, list(parts_in(steps))):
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
    return Buffer(
        {"u8": "ui8", "i64": "i32"}.get(tensor.element, tensor.element), tuple(map(range, shape)), shape
    )


def _variable_buffer(name: str, steps: Sequence[Step], parts: Sequence[Part]) -> Buffer:
    """The box around all that is written. Along a sweep only the turns that are still needed are kept."""
    written = (
        [interval(form, part.ranges) for form in part.subscripts] for part in parts if part.target == name
    )
    ranges = tuple(map(hull, zip(*written, strict=True)))
    shape = [len(values) for values in ranges]
    for sweep in steps:
        if isinstance(sweep, Sweep) and name in sweep.positions:
            position = sweep.positions[name]
            shape[position] = min(shape[position], kept_turns(sweep, name, parts) or shape[position])
    return Buffer("f32", ranges, tuple(shape))
